//! Credentials, quota and the options of a server, on real OpenStack.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{nova::Nova, proxy::Proxy, *};

#[test]
fn boots_stay_within_what_the_quota_leaves_and_servers_get_every_option() {
    let (_alone, nova) = (nova::CLOUD_B.lock(), Nova::sign_in("cloud-b"));
    let foreign = [nova.create_foreign("4", "other"), nova.create_foreign("4", "other")];
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAB";
    nova.call(Method::POST, 1, "/v2.1/os-keypairs", json!({ "keypair": { "name": "admin key", "public_key": key } }));
    nova.call(Method::POST, 4, "/v2.0/security-groups", json!({ "security_group": { "name": "workers" } }));
    let network = nova.get(4, "/v2.0/networks?name=private")["networks"][0]["id"].clone();
    let keys = format!(
        "cloud = 'cloud-b-password'\nimage = '{}'\nnetwork = {network}\nsecurity_groups = ['workers']\n\
         key_pair = 'admin key'\navailability_zone = 'nova'\nconfig_drive = true",
        nova.image_id()
    );
    let mut world = World::new(&format!("{}[defaults]\nidle_grace = '1s'\n{GROUPS}", nova::site("'2'", &keys)), "");
    succeed(&mut world.updraft(&["check", "--online"]), "");
    world.submit_gated(ALICE, "queue 10");
    world.serve();
    wait_until("four jobs to run", || world.running().len() == 4);
    world.wait_for_reasons(&[("quota", 6)]);

    let servers = nova.servers_of(&world.name);
    assert_eq!((servers.len(), world.boots()), (2, 2));
    let shown = |pointer| servers[0].pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let options = [
        "/flavor/original_name",
        "/key_name",
        "/security_groups/0/name",
        "/OS-EXT-AZ:availability_zone",
        "/config_drive",
    ];
    assert_eq!(options.map(shown), ["c2", "admin key", "workers", "nova", "True"]);

    world.open_gate();
    world.completed(10);
    world.wait_until_empty();
    assert_eq!(world.status().failures, []);
    foreign.iter().for_each(|id| assert_eq!(nova.server(id)["status"], "ACTIVE"));
}

#[test]
fn credentials_come_from_the_environment_and_a_site_ca_is_trusted_only_when_named() {
    let site = |keys: &str| format!("{}{GROUPS}", nova::site("'c1'", keys).replace("cloud = 'cloud-a'\n", ""));
    let mut world = World::new(&site(""), "");
    let tls = Proxy::tls_before_keystone(&world.path(""));
    let auth = nova::cloud_entry("cloud-a")["auth"].clone();
    let variable =
        |(key, value): (&String, &Value)| (format!("OS_{}", key.to_uppercase()), value.as_str().unwrap().to_owned());
    world.environment = auth.as_object().unwrap().iter().map(variable).collect();
    world.environment.push(("OS_AUTH_URL".into(), format!("https://127.0.0.1:{}/v3", tls.port)));

    let refused = attempt(&mut world.updraft(&["check", "--online"]), "");
    assert!(!refused.status.success() && all_text(&refused).contains("cacert"), "{}", all_text(&refused));
    assert!(!all_text(&refused).contains(auth["application_credential_secret"].as_str().unwrap()));
    world.configure(&site("cacert = 'ca.pem'"));
    assert!(
        succeed(&mut world.updraft(&["check", "--online"]), "").contains("c1 (1 CPU, 2 GiB of memory, 10 GiB of disk)")
    );
}

/// The lab has no Cinder. Nova checks the request's form first, and only then looks for that service.
#[test]
fn a_boot_volume_is_asked_for_in_a_form_that_nova_accepts_and_goes_with_its_server() {
    let proxy = Proxy::before_nova(|_| None);
    let site = nova::site("'c1'", "clouds_file = 'clouds.yaml'\nvolume = { size = '30G', type = 'fast' }");
    let mut world = World::new(&format!("{site}{GROUPS}min_workers = 1\n"), "");
    proxy.write_clouds(&world.path("clouds.yaml"));
    world.serve();
    wait_until("Nova's answer", || world.log().contains("trouble with creating"));
    assert!(!world.log().contains("Invalid input"), "{}", world.log());

    let server = proxy.seen().into_iter().find(|seen| seen.is_create()).unwrap().body["server"].clone();
    let volume = json!({
        "boot_index": 0, "source_type": "image", "uuid": Nova::sign_in("cloud-a").image_id(), "destination_type": "volume",
        "volume_size": 30, "volume_type": "fast", "delete_on_termination": true,
    });
    assert_eq!((&server["block_device_mapping_v2"], &server["imageRef"]), (&json!([volume]), &Value::Null));
}
