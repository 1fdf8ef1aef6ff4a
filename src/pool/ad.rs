//! ClassAds in the tools' long form, one `Name = expression` a line. Expressions stay text.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::LazyLock,
};

use regex::Regex;

use crate::{model::Resources, policy::Attribute};

/// Names are kept in lower case, as ClassAds ignore case.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ad(BTreeMap<String, String>);

impl Ad {
    pub fn parse(text: &str) -> Self {
        let pairs = text.split('\n').filter_map(|line| line.split_once(" = "));
        Self(pairs.map(|(name, value)| (name.to_ascii_lowercase(), value.to_owned())).collect())
    }

    pub fn parse_all(text: &str) -> impl Iterator<Item = Self> {
        text.split("\n\n").map(Self::parse).filter(|ad| !ad.0.is_empty())
    }

    pub fn expression(&self, name: &str) -> Option<&str> {
        self.0.get(&name.to_ascii_lowercase()).map(String::as_str)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn set(&mut self, name: &str, expression: impl ToString) {
        self.0.insert(name.to_ascii_lowercase(), expression.to_string());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(&name.to_ascii_lowercase());
    }

    /// A string literal's text. In this form the only escape is `\"`.
    pub fn text(&self, name: &str) -> Option<String> {
        let inner = self.expression(name)?.strip_prefix('"')?.strip_suffix('"')?;
        (!inner.replace("\\\"", "").contains('"')).then(|| inner.replace("\\\"", "\""))
    }

    /// A literal number, rounded down and never negative.
    pub fn count(&self, name: &str) -> Option<u64> {
        self.expression(name)?.parse::<f64>().ok().map(|number| number as u64)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.expression(name) == Some("true")
    }

    /// A slot's `Cpus`, `Memory`, `Disk` and `GPUs`, each after `prefix`.
    pub fn resources(&self, prefix: &str) -> Resources {
        let [cpus, memory, disk_kib, gpus] =
            SLOT_RESOURCES.map(|name| self.count(&format!("{prefix}{name}")).unwrap_or(0));
        Resources { cpus, memory, disk: disk_kib / 1024, gpus }
    }

    pub fn set_resources(&mut self, prefix: &str, size: Resources) {
        for (name, amount) in SLOT_RESOURCES.iter().zip([size.cpus, size.memory, size.disk * 1024, size.gpus]) {
            self.set(&format!("{prefix}{name}"), amount);
        }
    }

    /// The attributes that `root` depends on, however indirectly: this ad's own, then the other ad's.
    pub fn dependencies(&self, root: &str) -> (BTreeSet<String>, BTreeSet<String>) {
        let (mut own, mut other) = (BTreeSet::new(), BTreeSet::new());
        let mut unvisited = vec![root.to_owned()];
        while let Some(name) = unvisited.pop() {
            for Reference { name, is_target } in references(self.expression(&name).unwrap_or_default()) {
                if is_target || !self.0.contains_key(&name) {
                    other.insert(name);
                } else if own.insert(name.clone()) {
                    unvisited.push(name);
                }
            }
        }
        (own, other)
    }
}

const SLOT_RESOURCES: [&str; 4] = ["Cpus", "Memory", "Disk", "GPUs"];

/// Ends with the blank line that separates ads.
impl fmt::Display for Ad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| writeln!(f, "{name} = {value}"))?;
        writeln!(f)
    }
}

/// A string literal. Characters that this form cannot hold become `?`.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace(|c: char| c == '\\' || c.is_control(), "?").replace('"', "\\\""))
}

pub fn literal(value: &Attribute) -> String {
    match value {
        Attribute::Bool(value) => value.to_string(),
        Attribute::Integer(value) => value.to_string(),
        Attribute::Real(value) => format!("{value:?}"),
        Attribute::Text(text) => quote(text),
    }
}

pub struct Reference {
    pub name: String,
    pub is_target: bool,
}

/// The attributes that an expression names. A name too many only widens a query.
pub fn references(expression: &str) -> impl Iterator<Item = Reference> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)"(?:\\"|(?u:[^"]))*"|\b(?:(my|target)\.)?([a-z_]\w{0,63})\b(\s*\()?"#).expect("it is valid")
    });
    TOKEN.captures_iter(expression).filter(|token| token.get(3).is_none()).filter_map(|token| {
        let name = token.get(2)?.as_str().to_ascii_lowercase();
        let is_target = token.get(1).is_some_and(|scope| scope.as_str().eq_ignore_ascii_case("target"));
        let is_keyword = ["true", "false", "undefined", "error", "is", "isnt"].contains(&name.as_str());
        (!is_keyword).then_some(Reference { name, is_target })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn dependencies_follow_own_attributes_and_skip_strings_and_functions() {
        let ad = Ad::parse(
            "Requirements = Ok && regexp(\"a \\\" Hidden\", TARGET.Site) && Os isnt undefined\nOk = MY.N > 1e3 && Ok\nN = 2\nSite = 1",
        );
        let (own, other) = ad.dependencies("Requirements");
        assert_eq!(Vec::from_iter(own), ["n", "ok"]);
        assert_eq!(Vec::from_iter(other), ["os", "site"]);
    }

    #[test]
    fn only_a_literal_is_text() {
        let ad = Ad::parse("A = \"x = \\\"y\\\"\"\nB = \"x\" == \"y\"\nC = 5");
        assert_eq!((ad.text("a"), ad.text("B"), ad.text("C")), (Some("x = \"y\"".into()), None, None));
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn any_text_parses_and_survives_a_round_trip(text in r#"([a-zA-Zé"\\.(= \r\n]|\n\n| = |TARGET\.|\PC){0,60}"#) {
            for ad in Ad::parse_all(&text) {
                ad.entries().for_each(|(name, _)| drop((ad.dependencies(name), ad.text(name), ad.count(name))));
                prop_assert_eq!(Ad::parse(&ad.to_string()), ad);
            }
        }

        #[test]
        fn quoted_text_stays_one_string(text in any::<String>()) {
            let ad = Ad::parse(&format!("A = {}", quote(&text)));
            prop_assert_eq!(ad.entries().count(), 1);
            prop_assert_eq!(ad.text("A"), Some(text.replace(|c: char| c == '\\' || c.is_control(), "?")));
            prop_assert_eq!(references(&quote(&text)).count(), 0);
        }
    }
}
