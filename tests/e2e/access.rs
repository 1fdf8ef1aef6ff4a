//! Nobody acts outside their rights, and the API keeps to its document.

use std::{collections::BTreeSet, fs, time::SystemTime};

use axum::{Json, Router, routing::get};
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use updraft::model::RequestStatus;

use crate::harness::*;

fn token(world: &World, name: &str, options: &str) -> String {
    world.cli(ROOT, &format!("token create {name} {options}"), 0).trim().into()
}

/// With a request of juno's that has its worker, and a job of alice's that runs. Returns their names.
fn busy_world(api: &str) -> (World, String, String, String) {
    let mut world = World::for_clusters_beside(&local_site(SMALL, 2));
    world.serve_sites(&format!("[api]\n{api}\n{}{}", local_site(SMALL, 2), world.cluster("slurm", 1)));
    let job = world.job("", "exec sleep 600");
    world.wait_for_tasks(&job, &[(updraft::model::TaskState::Running, 1)]);
    wait_until("the flavors", || world.cli(ROOT, "site list", 0).contains("small"));
    let id = world.json::<RequestStatus>(ROOT, "request add --group juno --cpus 2 --for 1h").request.id;
    let worker = wait_for("the worker", || world.ready_workers().pop());
    (world, id.to_string(), worker, job)
}

#[test]
fn every_route_is_open_to_its_roles_and_to_no_other() {
    let (world, request, worker, job) = busy_world("");
    world.cli(ROOT, "pause deletes", 0);
    world.submit(ALICE, "hold = true\nqueue");
    // Each has the rights over juno of those before it.
    let callers = [
        ("nobody", 0, String::new()),
        ("a forger", 0, "updraft_forged".into()),
        ("a viewer", 1, token(&world, "viewer", "--role viewer")),
        ("dyw's member", 1, token(&world, "other-member", "--role member --group dyw")),
        ("dyw's manager", 1, token(&world, "other-manager", "--role manager --group dyw")),
        ("a member", 2, token(&world, "member", "--role member --group juno")),
        ("a manager", 3, token(&world, "manager", "--role manager --group juno")),
        ("an admin", 4, token(&world, "admin", "--role admin")),
    ];
    let (hour, none) = (json!({ "duration": "1h" }), json!({}));
    let reads = "status plan sites usage requests requests/{id} jobs jobs/{id} workers workers/{name} events events/stream whoami";
    let mut routes: Vec<_> = reads.split(' ').map(|path| ("get", path, 1, none.clone())).collect();
    routes.extend([
        ("delete", "sign-in", 1, none.clone()),
        // No token may, whatever its role.
        ("post", "sign-in", 5, none.clone()),
        ("get", "why/{subject}", 2, none.clone()),
        ("post", "requests", 3, json!({ "group": "juno", "cpus": 1, "duration": "1h" })),
        ("post", "requests/{id}/extend", 3, hour.clone()),
        ("delete", "requests/{id}", 3, none.clone()),
        ("post", "jobs", 2, json!({ "jobs": [{ "group": "juno", "command": ["true"] }] })),
        ("get", "jobs/{id}/output", 3, none.clone()),
        ("post", "jobs/{id}/pause", 3, none.clone()),
        ("post", "jobs/{id}/resume", 3, none.clone()),
        ("post", "jobs/{id}/rerun", 3, none.clone()),
        ("post", "jobs/{id}/withdraw", 3, json!({ "tasks": "2" })),
        ("delete", "jobs/{id}", 3, none.clone()),
        // A member of any group may give one, and this is none.
        ("post", "proxy", 0, json!({ "pem": "" })),
        ("delete", "proxy", 1, none.clone()),
        ("post", "workers/{name}/drain", 3, none.clone()),
        ("post", "workers/{name}/keep", 4, hour),
        ("delete", "workers/{name}", 4, none.clone()),
        ("post", "pause", 4, none.clone()),
        ("post", "resume", 4, none.clone()),
        ("post", "reload", 4, none.clone()),
        ("get", "tokens", 4, none.clone()),
        ("post", "tokens", 4, json!({ "name": "spare", "role": "admin", "duration": "1h" })),
        ("delete", "tokens/{name}", 4, none),
    ]);
    let document: Value = serde_json::from_str(&world.get("/api/v1/openapi.json")).unwrap();
    let documented = document["paths"].as_object().unwrap().iter();
    let documented = documented
        .flat_map(|(path, item)| item.as_object().unwrap().keys().map(move |method| format!("{method} {path}")));
    let tried = routes.iter().map(|(method, path, ..)| format!("{method} /api/v1/{path}"));
    assert_eq!(BTreeSet::from_iter(tried), BTreeSet::from_iter(documented));

    let http = nova::http();
    for (method, path, least, body) in routes {
        let name = if path.starts_with("tokens") { "spare" } else { &worker };
        let id = if path.starts_with("jobs") { &job } else { &request };
        let path = path.replace("{id}", id).replace("{name}", name).replace("{subject}", "1.0");
        for (who, rank, token) in &callers {
            let call =
                http.request(method.to_uppercase().parse().unwrap(), world.url(&format!("/api/v1/{path}"))).json(&body);
            let reply = if token.is_empty() { call } else { call.bearer_auth(token) }.send().unwrap();
            let expected = match *rank {
                0 => 401..=401,
                _ if least == 0 && *who == "a viewer" => 403..=403,
                _ if least == 0 => 422..=422,
                rank if rank < least => 403..=403,
                _ => 200..=204,
            };
            assert!(expected.contains(&reply.status().as_u16()), "{who}: {method} {path}: {:?}", reply.text());
            assert!(reply.status().is_success() || reply.headers()["content-type"] == "application/problem+json");
        }
    }
    let events = world.cli(ROOT, "events -n 1000 --json", 0);
    let authors: BTreeSet<_> = events
        .lines()
        .filter(|line| !line.contains("their proxy"))
        .filter_map(|line| Some(line.parse::<Value>().unwrap()["by"].as_str()?.to_owned()))
        .collect();
    assert_eq!(Vec::from_iter(authors), ["root", "token admin", "token manager", "token member", ALICE]);

    let stored = ["updraft.db", "updraft.db-wal"].map(|name| fs::read(world.path(name)).unwrap()).concat();
    assert!(!attempt(world.as_user(ALICE, "cat").arg(world.path("updraft.db-wal")), "").status.success());
    let open = world.get("/metrics") + &*world.get("/healthz");
    assert!(!open.contains(ALICE) && !open.contains("root"), "{open}");
    let everything = format!("{}{}{open}{events}", String::from_utf8_lossy(&stored), world.log());
    assert!(callers[2..].iter().all(|(.., token)| !everything.contains(token)));
}

#[test]
fn from_elsewhere_it_takes_tls_and_its_own_or_an_issuers_tokens_within_limits() {
    let mut world = World::new(GROUPS, "");
    proxy::make_certificates(&world.path(""));
    let [key, other_key] = ["lab.key", "ca.key"]
        .map(|name| EncodingKey::from_ec_der(PrivateKeyDer::from_pem_file(world.path(name)).unwrap().secret_der()));
    let (runtime, listener, port) = proxy::listen();
    let issuer = format!("http://127.0.0.1:{port}");
    let routes = Router::new()
        .route(
            "/.well-known/openid-configuration",
            get(Json(json!({ "issuer": issuer, "jwks_uri": format!("{issuer}/keys") }))),
        )
        .route("/keys", get(Json(json!({ "keys": [Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap()] }))));
    runtime.spawn(axum::serve(listener, routes).into_future());
    world.configure(&format!(
        "[api]\ntls_cert = 'lab.pem'\ntls_key = 'lab.key'\nrequests_per_second = 2\n[api.issuer.iam]\nurl = '{issuer}'\n\
         audiences = ['updraft']\nmembers = {{ '/dyw' = 'dyw' }}\nmanagers = {{ '/juno/production' = 'juno' }}\n{GROUPS}"
    ));
    world.serve();
    let url = world.url("").replace("http:", "https:");
    let whoami = |token: &str, status| {
        fs::write(world.path("token"), format!("\u{feff}{token}\r\n")).unwrap();
        let [ca, file] = ["ca.pem", "token"].map(|name| world.path(name).display().to_string());
        world.cli(ROOT, &format!("whoami --url {url} --cacert {ca} --token-file {file}"), status)
    };

    let own = token(&world, "robot", "--role manager --group juno");
    assert_says(&whoami(&own, 0), &["token robot is a manager of juno"]);
    world.cli(ROOT, "token revoke robot", 0);
    assert_says(&whoami(&own, 4), &["not known"]);

    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let sign = |changes: &[(&str, Value)], algorithm, key: &EncodingKey| {
        let mut claims = json!({ "iss": issuer, "aud": "updraft", "sub": "u1", "exp": now + 3600, "wlcg.groups": ["/dyw", "/juno/production"] });
        changes.iter().for_each(|(name, value)| claims[name] = value.clone());
        jsonwebtoken::encode(&Header::new(algorithm), &claims, key).unwrap()
    };
    assert_says(&whoami(&sign(&[], Algorithm::ES256, &key), 0), &["u1 of iam", "a member of dyw", "a manager of juno"]);
    for change in [
        ("aud", json!("other")),
        ("exp", json!(now - 600)),
        ("nbf", json!(now + 3000)),
        ("iss", json!("https://other")),
    ] {
        whoami(&sign(&[change], Algorithm::ES256, &key), 4);
    }
    whoami(&sign(&[], Algorithm::ES256, &other_key), 4);
    whoami(&sign(&[], Algorithm::HS256, &EncodingKey::from_secret(b"public").unwrap()), 4);

    let ca = reqwest::Certificate::from_pem(&fs::read(world.path("ca.pem")).unwrap()).unwrap();
    let http = reqwest::blocking::Client::builder().no_proxy().add_root_certificate(ca).build().unwrap();
    let admin = token(&world, "admin", "--role admin");
    let status = |call: reqwest::blocking::RequestBuilder| call.bearer_auth(&admin).send().unwrap().status().as_u16();
    assert_eq!(status(http.post(format!("{url}/api/v1/pause")).json(&json!({ "note": "x".repeat(66_000) }))), 413);
    assert_eq!(status(http.get(format!("{url}/api/v1/workers?limit=1001"))), 422);
    assert!((0..2000).any(|_| status(http.get(format!("{url}/api/v1/whoami"))) == 429));
}

#[test]
fn schemathesis_finds_no_server_error_and_no_mismatch() {
    let (world, request, worker, _) = busy_world("requests_per_second = 100000");
    let real = format!("[parameters]\n'path.id' = '{request}'\n'path.name' = '{worker}'\n'path.subject' = 'juno'\n");
    // First on things that exist, so that successes are checked too.
    for (name, settings) in [("first", &*real), ("second", "")] {
        let header = format!("Authorization: Bearer {}", token(&world, name, "--role admin"));
        fs::write(world.path("schemathesis.toml"), settings).unwrap();
        let options = "--checks not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance \
                       --exclude-path /api/v1/events/stream --seed 1 --max-examples 15 --no-color --suppress-health-check all";
        let mut run = world.command(lab_variable("SCHEMATHESIS"));
        run.current_dir(world.path(""))
            .args(["run", &world.url("/api/v1/openapi.json"), "-H", &header])
            .args(options.split(' '));
        assert_says(&succeed(&mut run, ""), &["Tested: 36"]);
    }
}
