//! Headless Chromium, through its WebDriver.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use nix::{sys::signal, unistd::Pid};
use serde_json::{Value, json};

use super::*;

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";
pub const ESCAPE: &str = "\u{e00c}";

pub struct Browser {
    driver: Child,
    session: String,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (port, profile) = (free_port(), tempfile::tempdir().unwrap());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", profile.path()).stdout(Stdio::null()).process_group(0);
        let mut browser =
            Self { driver: command.spawn().unwrap(), session: format!("http://127.0.0.1:{port}"), _profile: profile };
        wait_until("chromedriver", || nova::http().get(format!("{}/status", browser.session)).send().is_ok());
        let options = "headless no-sandbox disable-gpu disable-quic no-first-run no-proxy-server disable-sync \
                       disable-background-networking disable-component-update disable-dev-shm-usage window-size=1280,900";
        let mut options = Vec::from_iter(options.split_whitespace());
        options.push("host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        let wanted =
            json!({ "goog:chromeOptions": { "args": options }, "goog:loggingPrefs": { "browser": "WARNING" } });
        let id = browser.send("session", json!({ "capabilities": { "alwaysMatch": wanted } }))["sessionId"].take();
        browser.session += &format!("/session/{}", id.as_str().unwrap());
        browser
    }

    #[track_caller]
    fn send(&self, path: &str, body: Value) -> Value {
        let reply = nova::http().post(format!("{}/{path}", self.session)).json(&body).send().unwrap();
        let (status, mut answer) = (reply.status(), reply.json::<Value>().unwrap());
        assert!(status.is_success(), "{path} {body}: {}", answer["value"]["message"]);
        answer["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.send("url", json!({ "url": url }));
    }

    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.send("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// What is to be seen of all that the selector matches.
    pub fn text(&self, selector: &str) -> String {
        let shown = format!("[...document.querySelectorAll({selector:?})].filter((it) => it.checkVisibility())");
        self.eval(&format!("{shown}.map((it) => it.innerText).join('\\n')")).as_str().unwrap().into()
    }

    #[track_caller]
    pub fn wait_to_see(&self, selector: &str, words: &str) {
        wait_until(&format!("{words:?} in {selector}"), || self.text(selector).contains(words));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        let found = self.send("element", json!({ "using": "css selector", "value": selector }));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.eval(&format!("document.querySelector({selector:?}).scrollIntoView({{ block: 'center' }})"));
        self.send(&format!("element/{id}/click"), json!({}));
    }

    /// To whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({ "type": way, "value": key })));
        self.send(
            "actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }),
        );
    }

    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        let is_there = |_| {
            self.press(TAB);
            self.eval(&format!("document.activeElement.matches({selector:?})")) == true
        };
        assert!((0..200).any(is_there), "the tab key does not reach {selector}");
    }

    /// A command of Chromium's own protocol.
    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.send("goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    /// Scripts' errors and refusals of the content security policy, but not the API's own refusals.
    pub fn complaints(&self) -> Vec<Value> {
        let entries = self.send("se/log", json!({ "type": "browser" }));
        entries.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        nova::http().delete(&self.session).send().ok();
        signal::killpg(Pid::from_raw(self.driver.id() as i32), signal::SIGKILL).ok();
        self.driver.wait().ok();
    }
}
