//! The web page, in a real browser.

use std::fs;

use axum::{Router, response::Html, routing::get};
use serde_json::json;
use updraft::model::{RequestState, RequestStatus, Resources};

use crate::harness::{browser::*, stand_in::StandIn, *};

fn sign_in(world: &World, browser: &Browser, user: &str) -> String {
    let link = world.cli(user, "web", 0).trim().to_owned();
    browser.open(&link);
    browser.wait_to_see("#who", user);
    link
}

#[test]
fn a_manager_watches_asks_files_cancels_and_drains_from_the_keyboard() {
    let juno = "[group.juno]\nmembers = ['updraft-alice']\nmanagers = ['updraft-alice']\nguarantee = { cpus = 2 }\nlimit = { cpus = 2 }";
    let mut world = World::new(&format!("{}[defaults]\nidle_grace = '1h'\n{juno}", local_site(SMALL, 4)), "");
    world.serve();
    let browser = Browser::start();
    sign_in(&world, &browser, ALICE);
    assert_eq!(browser.eval("location.href"), world.url("/"), "the token leaves the address bar");

    browser.tab_to("#new-request");
    world.submit_gated(ALICE, "request_cpus = 2\nqueue 3");
    browser.wait_to_see("#queues", "one more would pass juno's limit of 2 CPUs");
    browser.wait_to_see("#workers tbody", "ready");
    assert_says(&browser.text("#groups .card"), &["2 CPUs", "guarantee\n2", "limit\n2", "waiting"]);
    assert_says(&browser.text("#sites"), &["healthy", "2 of 4 CPUs", "1 ready"]);
    assert_eq!(browser.eval("document.activeElement.id"), "new-request", "updates leave the focus alone");

    browser.press(&format!("{ENTER}{TAB}soon{TAB}2{ENTER}"));
    browser.wait_to_see("#filing .error", "soon");
    browser.tab_to("[name=duration]");
    browser.press(&format!("2h{ENTER}"));
    browser.wait_to_see("#requests tbody", "2 CPUs");
    let filed = world.json::<Vec<RequestStatus>>(ROOT, "request list").remove(0).request;
    assert_eq!((&*filed.by, filed.filing.seconds), (ALICE, 7200));

    browser.press(&format!("/1.2{ENTER}"));
    browser.wait_to_see("#answer", "job 1.2 on cm.lab is idle");
    browser.press(ESCAPE);
    for button in ["#requests [data-method]", "#workers [data-method]"] {
        browser.tab_to(button);
        browser.press(&format!("{ENTER}{TAB}{ENTER}"));
        wait_until("the order to be taken", || browser.text("dialog").is_empty());
    }
    browser.wait_to_see("#workers tbody", "drained on request");
    assert_eq!(world.json::<RequestStatus>(ROOT, &format!("request show {}", filed.id)).state, RequestState::Cancelled);

    // The chart still has a worker that has gone, also after a restart.
    world.cli(ROOT, "pause boots --note <img/src=x>&amp;", 0);
    browser.wait_to_see("#warnings", "<img/src=x>&amp;");
    wait_until("a step of the chart", || {
        browser.eval("/h(\\d\\d|[2-9])$/.test(document.querySelector('.edge').getAttribute('d'))") == true
    });
    world.open_gate();
    browser.wait_to_see("#workers", "There is no such worker");
    world.kill();
    browser.wait_to_see("#offline", "Cannot update");
    world.serve();
    wait_until("the page to recover", || browser.text("#offline").is_empty());
    browser.wait_to_see("#groups .figure", "0 CPUs");
    browser.wait_to_see("#groups .axis", "peak 2");

    let outside =
        "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(location.origin)).length";
    assert_eq!((browser.eval(outside), browser.complaints()), (json!(0), vec![]));
}

#[test]
fn signing_in_gives_only_ones_own_roles_and_nothing_to_another_site() {
    let mut world = World::new(&format!("{}{GROUPS}", local_site(SMALL, 2)), "");
    world.serve();
    let browser = Browser::start();
    browser.open(&world.url("/"));
    browser.click("#sign-in input");
    browser.press(&format!("updraft_wrong{ENTER}"));
    browser.wait_to_see("#sign-in .error", "not known");
    assert_eq!(browser.text("main"), "");
    browser.press(&format!("{}{ENTER}", world.cli(ROOT, "token create wall", 0).trim()));
    browser.wait_to_see("#who", "token wall");

    let link = sign_in(&world, &browser, BOB);
    wait_until("the flavors", || world.cli(ROOT, "site list", 0).contains("small"));
    world.cli(ROOT, "request add --group juno --cpus 2 --for 1h", 0);
    browser.wait_to_see("#workers tbody", "juno");
    assert_eq!(browser.text("#new-request, [data-method]"), "");
    world.configure(&format!("{}{GROUPS}managers = ['{BOB}']\n", local_site(SMALL, 2)));
    world.cli(ROOT, "reload", 0);
    browser.wait_to_see("#new-request", "File a request");
    assert_eq!(browser.text("[data-method]"), "", "juno's are not his");

    let token = link.split_once("#token=").unwrap().1;
    let status = |call: reqwest::blocking::RequestBuilder| call.bearer_auth(token).send().unwrap().status().as_u16();
    assert_eq!(status(nova::http().post(world.url("/api/v1/sign-in"))), 403, "a link does not renew itself");
    browser.click("#sign-out");
    browser.wait_to_see("#sign-in", "Sign in");
    assert_eq!(status(nova::http().get(world.url("/web/view"))), 401);

    let link = sign_in(&world, &browser, ROOT);
    let lasting = nova::http()
        .post(world.url("/api/v1/tokens"))
        .json(&json!({ "name": "mine", "role": "admin", "duration": "1y" }));
    assert_eq!(lasting.bearer_auth(link.split_once("#token=").unwrap().1).send().unwrap().status(), 403);
    let (runtime, listener, port) = proxy::listen();
    let worker = wait_for("the worker", || world.ready_workers().pop());
    let page = format!(
        "<form method=post action={}><button>Go</button>",
        world.url(&format!("/api/v1/workers/{worker}/drain"))
    );
    runtime.spawn(axum::serve(listener, Router::new().route("/", get(Html(page)))).into_future());
    browser.open(&format!("http://127.0.0.1:{port}/"));
    browser.click("button");
    browser.wait_to_see("body", "send a bearer token");
    assert_eq!(browser.devtools("Storage.getCookies", json!({}))["cookies"], json!([]));
    assert_eq!(world.ready_workers(), [worker]);
    assert!(!world.log().contains(token));
}

#[test]
fn ten_thousand_workers_come_in_pages_that_fit_a_phone_in_the_dark() {
    let (runtime, mut world) = (tokio::runtime::Runtime::new().unwrap(), World::new(GROUPS, ""));
    let cloud = runtime.block_on(StandIn::start());
    for number in 0..10_000 {
        let group = ["juno", "dyw"][number % 2];
        let metadata = json!({
            "updraft:worker": format!("updraft-{group}-{number:012}"), "updraft:group": group, "updraft:site": "big", "updraft:flavor": "c1",
            "updraft:recipe": "r", "updraft:size": json!(Resources { cpus: 1, ..Resources::NONE }).to_string(), "updraft:created": "0",
        });
        cloud.state().add(&json!({ "tags": [format!("updraft:{}", world.name)], "metadata": metadata }));
    }
    fs::write(world.path("clouds.yaml"), cloud.clouds_yaml()).unwrap();
    world.configure(&format!("{}{GROUPS}", stand_in::site("big", "'c1'")));
    world.start(world.updraft(&["serve", "--dry-run", "--log", "warn"]));
    let browser = Browser::start();
    // A dry run keeps no token.
    assert_says(&world.cli(ROOT, "web", 1), &["dry run"]);
    world.kill();
    world.start(world.updraft(&["serve", "--log", "warn"]));
    browser.devtools(
        "Emulation.setDeviceMetricsOverride",
        json!({ "width": 360, "height": 740, "deviceScaleFactor": 2, "mobile": false }),
    );
    wait_until("the adoption", || world.cli(ROOT, "events -n 1", 0).contains("booting"));
    sign_in(&world, &browser, ROOT);

    browser.wait_to_see(".pages", "page 1 of 400, 10,000 workers");
    browser.click("#next");
    browser.wait_to_see(".pages", "page 2 of 400");
    browser.tab_to("#choose-group");
    browser.press("j");
    browser.wait_to_see(".pages", "page 1 of 200, 5,000 workers");
    assert!(browser.eval("document.querySelectorAll('*').length").as_u64() < Some(1500));
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);
    browser.click("#choose-name");
    browser.press("9998");
    wait_until("the one worker", || browser.text("#workers tbody .why") == "updraft-juno-000000009998");

    let backgrounds = ["light", "dark"].map(|scheme| {
        browser.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
        browser.eval(
            "getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number).every((part) => part < 50)",
        )
    });
    assert_eq!((backgrounds, browser.complaints()), ([json!(false), json!(true)], vec![]));
}
