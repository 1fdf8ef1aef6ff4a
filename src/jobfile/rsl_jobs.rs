//! Between RSL's requests and jobs' attributes.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::{
    Loss,
    attributes::{Attributes, Item, canonical, variable},
    rsl::{self, Request, Value},
};

/// Of all values together, as a few substitutions can make any amount.
const LONGEST_EXPANSION: usize = 16 << 20;

struct Reader<'l> {
    variables: BTreeMap<String, String>,
    room: usize,
    losses: &'l mut Vec<Loss>,
}

pub fn read(text: &str, losses: &mut Vec<Loss>) -> Result<Vec<Attributes>> {
    ensure!(!text.contains('\0'), "it holds a NUL character");
    let jobs = match rsl::parse(text)? {
        Request::Combined('+', jobs) => jobs,
        job => vec![job],
    };
    let mut reader = Reader { variables: BTreeMap::new(), room: LONGEST_EXPANSION, losses };
    let attributes = jobs.iter().map(|job| {
        // With that URL a submitter names a file of their own.
        let given =
            [("HOME", variable("HOME")), ("LOGNAME", variable("LOGNAME")), ("GLOBUSRUN_GASS_URL", "file://".into())];
        reader.variables = given.map(|(name, value)| (name.into(), value)).into();
        let mut attributes = Attributes::new();
        reader.add(job, &mut attributes).map(|()| attributes)
    });
    attributes.collect()
}

impl Reader<'_> {
    fn add(&mut self, request: &Request, attributes: &mut Attributes) -> Result<()> {
        let mut lose = |what: String| self.losses.push(Loss { what, is_harmless: false });
        match request {
            Request::Combined('&', parts) => {
                // They hold for the whole job, wherever they stand.
                let defines =
                    |it: &&Request| matches!(it, Request::Relation(name, ..) if canonical(name) == "rslsubstitution");
                let (first, rest): (Vec<_>, Vec<_>) = parts.iter().partition(defines);
                return first.into_iter().chain(rest).try_for_each(|part| self.add(part, attributes));
            }
            Request::Combined(operator, _) => lose(format!("`{operator}` within a job")),
            Request::Relation(name, "=", pairs) if canonical(name) == "rslsubstitution" => {
                for pair in pairs {
                    let (name, value) = self.item(pair)?.pair(name).map(|(name, value)| (name.into(), value.into()))?;
                    self.variables.insert(name, value);
                }
            }
            Request::Relation(name, "=", values) => {
                attributes.push((name.clone(), values.iter().map(|value| self.item(value)).collect::<Result<_>>()?))
            }
            Request::Relation(name, operator, _) => lose(format!("`{name:.60} {operator}`")),
        }
        Ok(())
    }

    fn item(&mut self, value: &Value) -> Result<Item> {
        Ok(match value {
            Value::List(values) => Item::List(values.iter().map(|value| self.text(value)).collect::<Result<_>>()?),
            value => Item::Text(self.text(value)?),
        })
    }

    fn text(&mut self, value: &Value) -> Result<String> {
        let text = match value {
            Value::Text(text) => text.clone(),
            Value::Joined(parts) => parts.iter().map(|part| self.text(part)).collect::<Result<_>>()?,
            Value::List(_) => bail!("`{:.60}` is a list where text belongs", value.to_string()),
            Value::Variable(parts) => {
                let name = self.text(&parts[0])?;
                match (self.variables.get(&name), parts.get(1)) {
                    (Some(value), _) => value.clone(),
                    (None, Some(default)) => self.text(default)?,
                    (None, None) => {
                        self.losses.push(Loss { what: format!("the variable $({name:.60})"), is_harmless: false });
                        String::new()
                    }
                }
            }
        };
        ensure!(text.len() <= self.room, "its variables make more than {} MiB of text", LONGEST_EXPANSION >> 20);
        self.room -= text.len();
        Ok(text)
    }
}

pub fn write(jobs: Vec<Attributes>) -> String {
    let value = |item| match item {
        Item::Text(text) => Value::Text(text),
        Item::List(texts) => Value::List(texts.into_iter().map(Value::Text).collect()),
    };
    let relation =
        |(name, items): (String, Vec<Item>)| Request::Relation(name, "=", items.into_iter().map(value).collect());
    let mut jobs =
        Vec::from_iter(jobs.into_iter().map(|job| Request::Combined('&', job.into_iter().map(relation).collect())));
    format!("{}\n", if jobs.len() == 1 { jobs.remove(0) } else { Request::Combined('+', jobs) })
}
