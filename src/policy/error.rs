//! Turns a problem with the configuration into a message with its file, line, key and a suggestion.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use toml::de::{DeTable, DeValue};

#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    pub file: PathBuf,
    pub line: usize,
    pub key: String,
    pub message: String,
}

// The line itself is not quoted, as an inline script may hold a secret.
impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: ", self.file.display(), self.line)?;
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        f.write_str(&self.message)
    }
}

/// A problem that has not been given its line yet.
pub struct Problem {
    key: String,
    offset: Option<usize>,
    message: String,
}

impl Problem {
    pub fn at(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { key: key.into(), offset: None, message: message.into() }
    }

    pub fn from_toml(key: String, error: &toml::de::Error) -> Self {
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        let message = match quoted.next() {
            Some(given) if error.message().starts_with("unknown field") => {
                format!("unknown key; {}", suggest(given, quoted))
            }
            Some(given) if error.message().starts_with("unknown variant") => {
                format!("`{given}` is not known; {}", suggest(given, quoted))
            }
            Some(missing) if error.message().starts_with("missing field") => format!("add the key `{missing}`"),
            _ => error.message().to_owned(),
        };
        Self { key, offset: error.span().map(|span| span.start), message }
    }

    pub fn locate(self, file: &Path, text: &str) -> ConfigError {
        let offset = self.offset.or_else(|| offset_of(&self.key, text)).unwrap_or(0);
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        // A syntax error comes with no path, but its line usually starts with the key.
        let assigned = text.lines().nth(line - 1).and_then(|line| line.split_once('='));
        let key = match assigned {
            Some((key, _)) if self.key.is_empty() && key.len() < 60 => key.trim().to_owned(),
            _ => self.key,
        };
        ConfigError { file: file.to_owned(), line, key, message: self.message }
    }
}

/// Where the dotted key stands, or else the nearest table above it.
fn offset_of(key: &str, text: &str) -> Option<usize> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let (mut value, mut offset) = (&root, None);
    for step in key.split('.') {
        let Some(inner) = value.get(step) else { break };
        (value, offset) = (inner.get_ref(), Some(inner.span().start));
    }
    offset
}

pub fn suggest<'a>(given: &str, choices: impl Iterator<Item = &'a str>) -> String {
    let choices: Vec<_> = choices.collect();
    let likeness = |choice: &str| strsim::jaro_winkler(&given.to_lowercase(), &choice.to_lowercase());
    match choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(best) > 0.85 => format!("did you mean `{best}`?"),
        _ => format!("use one of: {}", choices.join(", ")),
    }
}
