//! The syntax of Globus's Resource Specification Language 1.0.
//!
//! It reads what Globus's own parser does. That one also stops without a word at a character that it does not know,
//! and this one says so.

use std::fmt;

use anyhow::{Result, anyhow};

const DEEPEST: usize = 32;
const OPERATORS: [&str; 6] = ["!=", "<=", ">=", "=", "<", ">"];
const SPACE: [char; 3] = [' ', '\t', '\n'];

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// `&` for all, `|` for any, and `+` for several jobs.
    Combined(char, Vec<Request>),
    Relation(String, &'static str, Vec<Value>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Text(String),
    List(Vec<Value>),
    /// Its name, and perhaps a default.
    Variable(Vec<Value>),
    Joined(Vec<Value>),
}

fn is_bare(c: char) -> bool {
    !SPACE.contains(&c) && !"=!<>()\"'^*$#?~\0".contains(c)
}

fn starts_bare(c: char) -> bool {
    is_bare(c) && !"+&|".contains(c)
}

pub fn parse(text: &str) -> Result<Request> {
    let mut parser = Parser { text, rest: text };
    let request = parser.request(0)?;
    if parser.peek()?.is_some() { Err(parser.expected("the end")) } else { Ok(request) }
}

struct Parser<'t> {
    text: &'t str,
    rest: &'t str,
}

impl Parser<'_> {
    fn expected(&self, what: &str) -> anyhow::Error {
        let line = self.text[..self.text.len() - self.rest.len()].matches('\n').count() + 1;
        let found = self.rest.lines().next().map_or("the end".into(), |rest| format!("`{rest:.20}`"));
        anyhow!("line {line}: expected {what}, not {found}")
    }

    /// Passes spaces and comments.
    fn peek(&mut self) -> Result<Option<char>> {
        loop {
            self.rest = self.rest.trim_start_matches(SPACE);
            let Some(comment) = self.rest.strip_prefix("(*") else { return Ok(self.rest.chars().next()) };
            self.rest = comment.split_once("*)").ok_or_else(|| self.expected("a comment that ends"))?.1;
        }
    }

    fn eat(&mut self, token: &str) -> Result<bool> {
        self.peek()?;
        Ok(self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some())
    }

    fn enclosed<T>(&mut self, depth: usize, inner: impl FnOnce(&mut Self, usize) -> Result<T>) -> Result<T> {
        if depth >= DEEPEST {
            return Err(self.expected(&format!("at most {DEEPEST} levels of parentheses")));
        } else if !self.eat("(")? {
            return Err(self.expected("`(`"));
        }
        let content = inner(self, depth + 1)?;
        if self.eat(")")? {
            Ok(content)
        } else {
            Err(self.expected("`)`; quote a value that has one of * ? ~ ! = < >"))
        }
    }

    fn request(&mut self, depth: usize) -> Result<Request> {
        if let Some(operator @ ('&' | '|' | '+')) = self.peek()? {
            self.rest = &self.rest[1..];
            let mut parts = vec![self.enclosed(depth, Self::request)?];
            while self.peek()? == Some('(') {
                parts.push(self.enclosed(depth, Self::request)?);
            }
            return Ok(Request::Combined(operator, parts));
        }
        let (name, _) = self.literal(if depth == 0 {
            "`&` before a job, or `+` before several"
        } else {
            "an attribute, or one of & | +"
        })?;
        self.peek()?;
        let operator =
            OPERATORS.into_iter().find(|it| self.rest.starts_with(it)).ok_or_else(|| self.expected("`=`"))?;
        self.rest = &self.rest[operator.len()..];
        Ok(Request::Relation(name, operator, self.values(depth)?))
    }

    fn values(&mut self, depth: usize) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        loop {
            values.push(match self.peek()? {
                Some('(') => Value::List(self.enclosed(depth, Self::values)?),
                Some(c) if starts_bare(c) || "\"'^$".contains(c) => self.joined(depth)?,
                _ if values.is_empty() => return Err(self.expected("a value")),
                _ => return Ok(values),
            });
        }
    }

    /// `#` joins any two, and a variable also joins bare text or a variable that touches it.
    fn joined(&mut self, depth: usize) -> Result<Value> {
        let mut parts = Vec::new();
        loop {
            let touches = if self.eat("$")? {
                parts.push(Value::Variable(self.enclosed(depth, Self::values)?));
                self.rest.starts_with(|c| c == '$' || starts_bare(c))
            } else {
                let (text, is_bare) = self.literal("a value")?;
                parts.push(Value::Text(text));
                is_bare && self.rest.starts_with('$')
            };
            if !touches && !self.eat("#")? {
                return Ok(if parts.len() == 1 { parts.remove(0) } else { Value::Joined(parts) });
            }
        }
    }

    /// With whether it is bare. In quotes the delimiter is written twice, and `^` makes the next character one.
    fn literal(&mut self, wanted: &str) -> Result<(String, bool)> {
        let first = self.peek()?;
        let mut chars = self.rest.chars();
        let delimiter = match first {
            Some('"' | '\'') => chars.next(),
            Some('^') => chars.nth(1),
            Some(c) if starts_bare(c) => {
                let text;
                (text, self.rest) = self.rest.split_at(self.rest.find(|c| !is_bare(c)).unwrap_or(self.rest.len()));
                return Ok((text.into(), true));
            }
            _ => None,
        };
        let (delimiter, mut rest, mut text) =
            (delimiter.ok_or_else(|| self.expected(wanted))?, chars.as_str(), String::new());
        loop {
            let (part, after) = rest.split_once(delimiter).ok_or_else(|| self.expected("a quote that ends"))?;
            text.push_str(part);
            let Some(more) = after.strip_prefix(delimiter) else {
                self.rest = after;
                return Ok((text, false));
            };
            text.push(delimiter);
            rest = more;
        }
    }
}

fn write_all(f: &mut fmt::Formatter<'_>, values: &[Value], between: &str) -> fmt::Result {
    values
        .iter()
        .enumerate()
        .try_for_each(|(place, value)| write!(f, "{}{value}", if place > 0 { between } else { "" }))
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text)
                if text.starts_with(starts_bare) && text.chars().all(|c| is_bare(c) && !c.is_control()) =>
            {
                f.write_str(text)
            }
            Self::Text(text) => write!(f, "\"{}\"", text.replace('"', "\"\"")),
            Self::Joined(parts) => write_all(f, parts, " # "),
            Self::List(values) | Self::Variable(values) => {
                f.write_str(if matches!(self, Self::List(_)) { "(" } else { "$(" })?;
                write_all(f, values, " ").and_then(|()| f.write_str(")"))
            }
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Relation(name, operator, values) => {
                write!(f, "{} {operator} ", Value::Text(name.clone())).and_then(|()| write_all(f, values, " "))
            }
            Self::Combined(operator, parts) => {
                write!(f, "{operator}").and_then(|()| parts.iter().try_for_each(|part| write!(f, "\n({part})")))
            }
        }
    }
}
