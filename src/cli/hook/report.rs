//! What a hook command says: lines as they come, or one JSON object at the end.

use std::{fmt::Display, process::ExitCode};

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::{audit::Finding, cli::print};

pub struct Report {
    is_json: bool,
    findings: Vec<Finding>,
    fields: Map<String, Value>,
}

impl Report {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, findings: Vec::new(), fields: Map::new() }
    }

    pub fn say(&self, line: impl Display) {
        if !self.is_json {
            print(line);
        }
    }

    /// A line that JSON has too, in the list of this name.
    pub fn list(&mut self, name: &str, line: impl Display) {
        self.say(&line);
        if let Value::Array(lines) = self.fields.entry(name).or_insert(json!([])) {
            lines.push(line.to_string().into());
        }
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.fields.insert(name.to_owned(), value);
    }

    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            self.say(&finding);
            self.findings.push(finding);
        }
    }

    /// For findings that are no failure of this command.
    pub fn mention(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.add(findings.into_iter().map(|finding| Finding { is_gap: false, ..finding }));
    }

    pub fn gaps(&self) -> usize {
        self.findings.iter().filter(|finding| finding.is_gap).count()
    }

    pub fn finish(mut self, result: Result<()>) -> ExitCode {
        let is_ok = result.is_ok() && self.gaps() == 0;
        if let Err(error) = result {
            eprintln!("updraft: {error:#}");
            self.set("error", format!("{error:#}").into());
        }
        if self.is_json {
            self.set("ok", is_ok.into());
            self.set("findings", json!(self.findings));
            print(Value::Object(self.fields));
        }
        if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
