//! The kinds of value in the configuration file. Each refuses text that could be taken for syntax
//! in a ClassAd, a map file or HTCondor's configuration.

use std::{fmt, marker::PhantomData, str::FromStr, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::{Attribute, HostPattern, IdleGrace, Member, Preemption, User};
use crate::model::{Dialect, MiB, Stage, parse_duration};

/// Reads each type through its `FromStr`, from a string or a number.
macro_rules! from_text {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                match toml::Value::deserialize(input)? {
                    toml::Value::String(text) => text.trim().parse(),
                    toml::Value::Integer(number) => number.to_string().parse(),
                    toml::Value::Float(number) => number.to_string().parse(),
                    other => Err(format!("expected text in quotes or a number, not this {}", other.type_str())),
                }
                .map_err(de::Error::custom)
            }
        }
    )*};
}

from_text!(Name, AttributeName, Line, Expression, Count, Span, Kind, MiB, IdleGrace, Member);
from_text!(Stage, HostPattern, AccountingName, Priority, Weight, Wait, Preemption, Price);

/// Of a broker, site or group. It ends up in host names, tags and token identities.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub String);

impl FromStr for Name {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > 40 || !is_word(text, "-_") {
            return Err(format!("{text:?} is not a name; use up to 40 of a-z, A-Z, 0-9, `-` and `_`"));
        }
        Ok(Self(text.to_owned()))
    }
}

fn is_word(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct AttributeName(pub String);

impl FromStr for AttributeName {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if !is_word(text, "_") || text.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(format!("{text:?} is not a ClassAd attribute; use letters, digits and `_`"));
        }
        if text.to_lowercase().starts_with("updraft") {
            return Err("attributes that start with Updraft are the broker's own".into());
        }
        Ok(Self(text.to_owned()))
    }
}

pub struct Line(pub String);

impl FromStr for Line {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.contains(char::is_control) || text.ends_with('\\') {
            return Err("expected one line of text, not empty and not ending in a backslash".into());
        }
        Ok(Self(text.to_owned()))
    }
}

/// A ClassAd expression, brought onto one line. HTCondor judges its syntax.
pub struct Expression(pub String);

impl FromStr for Expression {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let Line(line) = text.replace(['\n', '\t'], " ").parse()?;
        Ok(Self(line))
    }
}

#[derive(Clone, Copy)]
pub struct Count(pub u64);

impl FromStr for Count {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(count @ ..=1_000_000_000) => Ok(Self(count)),
            _ => Err(format!("`{text}` is not a whole number from 0 to 1000000000")),
        }
    }
}

/// A duration of at least a second.
#[derive(Clone, Copy)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let span = parse_duration(text)?;
        if span.as_secs() == 0 {
            return Err("must be at least one second".into());
        }
        Ok(Self(span))
    }
}

/// A duration that may be zero.
#[derive(Clone, Copy)]
pub struct Wait(pub Duration);

impl FromStr for Wait {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        parse_duration(text).map(Self)
    }
}

#[derive(Clone, Copy)]
pub struct Priority(pub i32);

impl FromStr for Priority {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("`{text}` is not a whole number of up to nine digits"))
    }
}

#[derive(Clone, Copy)]
pub struct Weight(pub f64);

impl FromStr for Weight {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let weight = text.parse().ok().filter(|weight| (0.001..=1e6).contains(weight));
        weight.map(Self).ok_or_else(|| format!("`{text}` is not a number from 0.001 to 1000000"))
    }
}

#[derive(Clone, Copy)]
pub struct Price(pub f64);

impl FromStr for Price {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let price = text.parse().ok().filter(|price| (0.0..=1e9).contains(price));
        price.map(Self).ok_or_else(|| format!("`{text}` is not a price for an hour, such as 0.12"))
    }
}

/// One of some words, in any case.
#[derive(Clone, Copy)]
pub struct Caseless<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Caseless<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        T::deserialize(de::value::StringDeserializer::new(String::deserialize(input)?.trim().to_lowercase())).map(Self)
    }
}

impl FromStr for Preemption {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "evict" => Ok(Self::Evict),
            "fence" => Ok(Self::Fence),
            "report" => Ok(Self::Report),
            _ => Err(format!("unknown variant `{text}`, expected `evict`, `fence` or `report`")),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    OpenStack,
    Local,
    Cluster(Dialect),
}

impl FromStr for Kind {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "openstack" => Ok(Self::OpenStack),
            "local" => Ok(Self::Local),
            other => toml::Value::from(other).try_into().map(Self::Cluster).map_err(|_| {
                let clusters = "`slurm`, `gridengine`, `htcondor`, `pbs`, `lsf`, `gram`, `opal` or `updraft`";
                format!("unknown variant `{text}`, expected `openstack`, `local`, {clusters}")
            }),
        }
    }
}

impl FromStr for IdleGrace {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        parse_duration(text).map(Self::Fixed).map_err(|error| format!("{error}, or \"auto\""))
    }
}

impl FromStr for Member {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = |name| is_word(name, ".-_");
        match text.split_once('@') {
            // Its name goes nowhere but to NSS, where Active Directory's have spaces.
            Some(("", group)) if is_word(group, ".-_@ ") => Ok(Self::UnixGroup(group.to_owned())),
            Some((name, domain)) if is_plain(name) && is_plain(domain) => {
                Ok(Self::User(User { name: name.to_owned(), domain: Some(domain.to_ascii_lowercase()) }))
            }
            None if is_plain(text) => Ok(Self::User(User::anywhere(text))),
            _ => Err(format!("{text:?} is not a user, user@domain or @group; use a-z, A-Z, 0-9, `.`, `-` and `_`")),
        }
    }
}

impl FromStr for Stage {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let stage = [Self::Audit, Self::Stamp, Self::Enforce]
            .into_iter()
            .find(|stage| text.eq_ignore_ascii_case(&stage.to_string()));
        stage.ok_or_else(|| format!("unknown variant `{text}`, expected `audit`, `stamp` or `enforce`"))
    }
}

/// One of the site's accounting groups, such as `group_cms.prod`, in lower case.
pub struct AccountingName(pub String);

impl FromStr for AccountingName {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > 200 || !text.split('.').all(|part| is_word(part, "-_")) {
            return Err(format!(
                "{text:?} is not an accounting group; write it like \"group_cms.prod\", which also covers those below it"
            ));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl<'de> Deserialize<'de> for Attribute {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(input)? {
            toml::Value::Boolean(value) => Ok(Self::Bool(value)),
            toml::Value::Integer(value) => Ok(Self::Integer(value)),
            toml::Value::Float(value) if value.is_finite() => Ok(Self::Real(value)),
            // HTCondor's configuration has no way to escape a backslash.
            toml::Value::String(text) if !text.contains(|c: char| c.is_control() || c == '\\') => Ok(Self::Text(text)),
            _ => Err(de::Error::custom("expected true, false, a number, or one line of text without a backslash")),
        }
    }
}

/// A table, or just the name that is its only required key.
pub struct NameOr<T>(pub T);

impl<'de, T: Deserialize<'de> + From<Line>> Deserialize<'de> for NameOr<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + From<Line>> Visitor<'de> for Either<T> {
            type Value = T;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a name in quotes, or a table with a name")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
                text.trim().parse::<Line>().map(T::from).map_err(E::custom)
            }
            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(table))
            }
        }

        input.deserialize_any(Either(PhantomData)).map(Self)
    }
}
