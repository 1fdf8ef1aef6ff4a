//! No token, password or user-data shows anywhere, whatever fails.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::harness::{
    postgres::Postgres,
    proxy::{Fault, Proxy},
    *,
};

const IN_SCRIPT: &str = "hunter2-of-the-site";

/// Each tool that the broker runs first notes its arguments.
fn spy_on_tools(world: &mut World) {
    let (spies, real) = (world.path("spies"), std::path::Path::new(&lab_variable("CONDOR_PREFIX")).to_owned());
    fs::create_dir(&spies).unwrap();
    for tool in ["bin", "sbin"].iter().flat_map(|directory| fs::read_dir(real.join(directory)).unwrap().flatten()) {
        let script = format!(
            "#!/bin/sh\necho \"$0 $*\" >>{}\nexec {} \"$@\"\n",
            world.path("arguments").display(),
            tool.path().display()
        );
        succeed(std::process::Command::new("install").arg("/dev/stdin").arg(spies.join(tool.file_name())), &script);
    }
    world.environment.push(("PATH".into(), format!("{}:{}", spies.display(), lab_variable("PATH"))));
}

#[test]
fn no_secret_is_in_a_log_an_error_the_api_the_store_or_any_arguments() {
    let mut faults = vec![Fault::Echo(400), Fault::Answer(401, "")];
    let proxy = Proxy::before_nova(move |seen| faults.pop_if(|_| seen.is_create()));
    let postgres = Postgres::start();
    let site = nova::site("'c1'", &format!("clouds_file = 'clouds.yaml'\nscript = 'export PASSWORD={IN_SCRIPT}'"));
    let policy = format!("{site}[defaults]\nidle_grace = '1s'\n{GROUPS}");
    let mut world = World::new(&format!("{}{policy}", postgres.key()), "");
    proxy.write_clouds(&world.path("clouds.yaml"));
    let mut seen = world.cli(ROOT, "check --online", 0);
    let path = world.environment.len();
    spy_on_tools(&mut world);
    world.serve();
    world.environment.truncate(path);

    let token: serde_json::Value = world.json(ROOT, "token create ci --role admin");
    let token = token["secret"].as_str().unwrap().to_owned();
    world.submit(ALICE, "queue");
    world.completed(1);
    world.wait_until_empty();
    let failed = &world.status().failures[0];
    assert_says(failed.fault.as_ref().unwrap(), &["400", "[removed]"]);
    for route in [
        "status",
        "plan",
        "sites",
        "workers",
        &format!("workers/{}", failed.worker),
        "events?limit=1000",
        "tokens",
        "whoami",
    ] {
        let reply = nova::http().get(world.url(&format!("/api/v1/{route}"))).bearer_auth(&token).send().unwrap();
        seen += &reply.error_for_status().unwrap().text().unwrap();
    }
    seen +=
        &nova::http().get(world.url("/api/v1/whoami")).bearer_auth(format!("{token}x")).send().unwrap().text().unwrap();
    seen += &(world.get("/metrics")
        + &*postgres.lab(&["sql", "TABLE events; TABLE failures; TABLE gone_workers; TABLE templates; TABLE tokens"]));
    seen += &String::from_utf8_lossy(&fs::read(format!("/proc/{}/cmdline", world.pid())).unwrap());
    postgres.lab(&["crash"]);
    seen += &(world.cli(ROOT, "events", 1) + &*world.cli(ROOT, "status", 0) + &*world.cli(ROOT, "check --online", 1));
    world.kill();
    seen += &(world.cli(ROOT, "serve", 1) + &*world.cli(ROOT, "database backup /dev/null/b", 1));
    world.configure(&format!("{}{policy}", postgres.key().replace("@127", "/@[127")));
    seen += &world.cli(ROOT, "check", 1);
    let arguments = fs::read_to_string(world.path("arguments")).unwrap();
    assert_says(&arguments, &["condor_token_create", "condor_drain"]);
    seen += &(arguments + &*world.log());

    let credential = nova::cloud_entry("cloud-a")["auth"]["application_credential_secret"].as_str().unwrap().to_owned();
    let mut secrets = vec![token, credential, postgres.password(), IN_SCRIPT.into()];
    for call in proxy.seen() {
        secrets.extend(call.token);
        if let Some(data) = call.body["server"]["user_data"].as_str() {
            let script = String::from_utf8(STANDARD.decode(data).unwrap()).unwrap();
            let pool_token = script.split(['\'', '\n']).find(|word| word.starts_with("eyJ")).unwrap();
            secrets.extend([&data[100..140], pool_token.rsplit('.').next().unwrap()].map(str::to_owned));
        }
    }
    for secret in secrets {
        assert!(
            secret.len() >= 16 && !seen.contains(&secret),
            "{secret} shows in: {:?}",
            seen.lines().find(|line| line.contains(&secret))
        );
    }
}
