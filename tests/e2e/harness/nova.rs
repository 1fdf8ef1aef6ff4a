//! The lab's cloud as its user sees it, apart from the broker.

use reqwest::{Method, blocking::Client};
use serde_json::{Value, json};

use super::{lab_file, lab_variable};

/// A test that uses cloud-b holds this, as one counts on all of its quota of 20 cores.
pub static CLOUD_B: std::sync::Mutex<()> = std::sync::Mutex::new(());

pub fn http() -> Client {
    Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(super::DEADLINE).build().unwrap()
}

/// An entry of the lab's clouds.yaml.
pub fn cloud_entry(name: &str) -> Value {
    let file: Value =
        serde_yaml::from_str(&std::fs::read_to_string(lab_variable("OS_CLIENT_CONFIG_FILE")).unwrap()).unwrap();
    file["clouds"][name].clone()
}

/// Keystone is service 0, Nova 1, Glance 3 and Neutron 4.
pub fn port(service: u16) -> u16 {
    lab_variable("OPENSTACK_PORT").parse::<u16>().unwrap() + service
}

/// `keys` may replace the cloud, the image and the network.
pub fn site(flavors: &str, keys: &str) -> String {
    let guest = std::fs::read_to_string(lab_file("guest.conf")).unwrap();
    let defaults = [("cloud", "cloud-a"), ("image", "tiny"), ("network", "private")].into_iter();
    let defaults: String = defaults
        .filter(|(key, _)| !keys.contains(&format!("{key} = ")))
        .map(|(key, value)| format!("{key} = '{value}'\n"))
        .collect();
    format!(
        "[site.lab]\nkind = 'openstack'\nflavors = [{flavors}]\nclose_metadata = false\ncondor_config = '''{guest}'''\n{defaults}{keys}\n"
    )
}

pub struct Nova {
    token: String,
}

impl Nova {
    pub fn sign_in(project: &str) -> Self {
        let password = &cloud_entry("admin")["auth"]["password"];
        let (domain, url) = (json!({ "id": "default" }), format!("http://127.0.0.1:{}/v3/auth/tokens", port(0)));
        let identity = json!({ "methods": ["password"], "password": { "user": { "name": project, "domain": domain, "password": password } } });
        let auth =
            json!({ "auth": { "identity": identity, "scope": { "project": { "name": project, "domain": domain } } } });
        let reply = http().post(url).json(&auth).send().unwrap().error_for_status().unwrap();
        Self { token: reply.headers()["x-subject-token"].to_str().unwrap().to_owned() }
    }

    #[track_caller]
    pub fn call(&self, method: Method, service: u16, path: &str, body: Value) -> Value {
        let mut request = http().request(method, format!("http://127.0.0.1:{}{path}", port(service)));
        request = request.header("x-auth-token", &self.token).header("OpenStack-API-Version", "compute 2.60");
        let reply = if body.is_null() { request } else { request.json(&body) }.send().unwrap();
        let (status, text) = (reply.status(), reply.text().unwrap());
        assert!(status.is_success(), "{path}: {status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    pub fn get(&self, service: u16, path: &str) -> Value {
        self.call(Method::GET, service, path, Value::Null)
    }

    pub fn servers_of(&self, broker: &str) -> Vec<Value> {
        self.get(1, &format!("/v2.1/servers/detail?tags=updraft:{broker}"))["servers"].as_array().unwrap().clone()
    }

    pub fn image_id(&self) -> String {
        self.get(3, "/v2/images?name=tiny")["images"][0]["id"].as_str().unwrap().to_owned()
    }

    /// A server that is not the broker's, though it looks as much like one as it can.
    pub fn create_foreign(&self, flavor_id: &str, tag: &str) -> String {
        let server = json!({ "name": "updraft-juno-000000000000", "flavorRef": flavor_id, "imageRef": self.image_id(), "networks": "none", "tags": [tag] });
        let id = self.call(Method::POST, 1, "/v2.1/servers", json!({ "server": server }))["server"]["id"]
            .as_str()
            .unwrap()
            .to_owned();
        super::wait_until("the foreign server to boot", || self.server(&id)["status"] == "ACTIVE");
        id
    }

    pub fn server(&self, id: &str) -> Value {
        self.get(1, &format!("/v2.1/servers/{id}"))["server"].clone()
    }

    pub fn delete(&self, id: &str) {
        self.call(Method::DELETE, 1, &format!("/v2.1/servers/{id}"), Value::Null);
    }
}
