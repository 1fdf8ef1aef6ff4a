//! Between a job and the attributes that RSL and GT4's XML share, which have RSL's names.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::{GFARM, Loss, NewJob, own};
use crate::model::{MiB, is_variable_name, parse_duration};

pub type Attributes = Vec<(String, Vec<Item>)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Text(String),
    List(Vec<String>),
}

/// These steer only Globus's job manager, or choose a place that here is the planner's to choose.
const HARMLESS: &str = "queue project grammyjob savestate twophase gasscache proxytimeout filecleanup scratchdir \
    remoteiourl resourcemanagercontact factoryendpoint jobcredentialendpoint stagingcredentialendpoint \
    subjobcommstype subjobstarttype loglevel logpattern expiration savejobdescription";
/// The keys of updraft's own file that neither format has. They are written under the same names.
const TEXTS: [&str; 9] = ["group", "name", "array", "time", "outputs_to", "locality", "writes", "reservation", "start"];
const NUMBERS: [&str; 3] = ["gpus", "retries", "priority"];
const LISTS: [&str; 6] = ["after", "after_any", "inputs_from", "outputs", "sites", "datasets"];

/// GRAM ignores case and underscores in a name.
pub fn canonical(name: &str) -> String {
    name.to_lowercase().replace('_', "")
}

/// Stands in a text for a variable that only the task's own shell knows. No file can hold a NUL.
pub fn variable(name: &str) -> String {
    format!("\0{name}\0")
}

/// Each with whether it is such a variable's name.
fn parts(text: &str) -> impl Iterator<Item = (bool, &str)> {
    text.split('\0').enumerate().map(|(place, part)| (place % 2 == 1, part))
}

/// As one word of shell, in which those are expanded.
fn shell_word(text: &str) -> Result<String> {
    parts(text)
        .filter(|(_, part)| !part.is_empty() || text.is_empty())
        .map(|(is_variable, part)| {
            Ok(if is_variable { format!("\"${part}\"") } else { shlex::try_quote(part)?.into() })
        })
        .collect()
}

impl Item {
    fn text(&self, of: &str) -> Result<&str> {
        let Self::Text(text) = self else { bail!("`{of}` takes no list in parentheses") };
        Ok(text)
    }

    pub fn pair(&self, of: &str) -> Result<(&str, &str)> {
        match self {
            Self::List(texts) if let [first, second] = &texts[..] => Ok((first, second)),
            _ => bail!("`{of}` takes pairs, each in parentheses"),
        }
    }
}

/// The attributes that have not been used yet, each with its name as it was written.
struct Unused(BTreeMap<String, (String, Vec<Item>)>);

impl Unused {
    fn items(&mut self, name: &str) -> Vec<Item> {
        self.0.remove(&canonical(name)).map(|(_, items)| items).unwrap_or_default()
    }

    fn texts(&mut self, name: &str) -> Result<Vec<String>> {
        self.items(name).iter().map(|item| item.text(name).map(Into::into)).collect()
    }

    fn pairs(&mut self, name: &str) -> Result<Vec<(String, String)>> {
        self.items(name).iter().map(|item| item.pair(name).map(|(a, b)| (a.into(), b.into()))).collect()
    }

    fn text(&mut self, name: &str) -> Result<Option<String>> {
        let mut texts = self.texts(name)?;
        ensure!(texts.len() <= 1, "`{name}` takes one value");
        Ok(texts.pop())
    }

    fn positive(&mut self, name: &str) -> Result<Option<u64>> {
        let checked =
            |it: i32| it.try_into().ok().filter(|&it| it > 0).with_context(|| format!("`{name}` must be at least 1"));
        self.number(name)?.map(checked).transpose()
    }

    fn number(&mut self, name: &str) -> Result<Option<i32>> {
        let number = |text: String| {
            text.trim().parse().with_context(|| format!("`{name}` takes a whole number, not `{text:.40}`"))
        };
        self.text(name)?.map(number).transpose()
    }
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn to_job(attributes: Attributes, losses: &mut Vec<Loss>) -> Result<NewJob> {
    let mut unused = Unused(BTreeMap::new());
    for (name, items) in attributes {
        unused.0.entry(canonical(&name)).or_insert((name, Vec::new())).1.extend(items);
    }
    let mut lose = |what: String, is_harmless| {
        losses.push(Loss {
            what: String::from_iter(
                parts(&what).map(|(is_variable, part)| if is_variable { format!("$({part})") } else { part.into() }),
            ),
            is_harmless,
        })
    };
    let mut job = extensions(&mut unused)?;
    job.name = job.name.or(unused.text("label")?);
    let minutes =
        unused.positive("max_wall_time")?.or(unused.positive("max_time")?).or(unused.positive("max_cpu_time")?);
    job.time = job.time.or(minutes.map(|minutes| format!("{minutes}m")));
    job.memory = unused.positive("max_memory")?.max(unused.positive("min_memory")?).map(|size| format!("{size}MiB"));
    let (count, hosts) = (unused.positive("count")?, unused.positive("host_count")?);
    match unused.text("job_type")?.map(|kind| kind.to_lowercase()).as_deref() {
        Some("single") if hosts > Some(1) => lose("one task on several hosts".into(), false),
        Some("single") => job.cpus = count,
        None | Some("multiple") if job.array.is_none() => {
            job.array = count.filter(|&it| it != 1).map(|count| format!("1-{count}"))
        }
        None | Some("multiple") => ensure!(count.is_none(), "give either `count` or `array`"),
        Some(other) => lose(format!("`job_type = {other:.40}`"), false),
    }
    for (from, to) in [unused.pairs("file_stage_in")?, unused.pairs("file_stage_in_shared")?].concat() {
        let own = from.strip_prefix("file://").or((from.starts_with(GFARM) || !from.contains("://")).then_some(&from));
        match own.filter(|own| last_name(own) == to.trim_start_matches("./")) {
            Some(own) => job.inputs.push(own.into()),
            None => lose(format!("staging {from:.100} in as {to:.100}"), false),
        }
    }
    for (from, to) in unused.pairs("file_stage_out")? {
        if from.starts_with('/') || from.contains("://") || from.contains('\0') {
            lose(format!("staging {from:.100} out, as it is outside the task's directory"), false);
        } else {
            lose(format!("sending {from:.100} to {to:.100}; it is kept for `job output`"), true);
            job.outputs.push(from);
        }
    }
    if unused.text("dry_run")?.is_some_and(|it| !it.eq_ignore_ascii_case("no")) {
        lose("`dry_run`".into(), false);
    }
    set_command(&mut job, &mut unused, &mut lose)?;
    for (key, (name, _)) in unused.0 {
        lose(format!("`{name:.60}`"), HARMLESS.split_whitespace().any(|harmless| harmless == key));
    }
    for path in job.inputs.extract_if(.., |path| path.contains('\0')) {
        lose(format!("staging {path:.100} in, as the account's home is not yours"), false);
    }
    Ok(job)
}

fn extensions(unused: &mut Unused) -> Result<NewJob> {
    let mut keys = toml::Table::new();
    for key in TEXTS {
        keys.extend(unused.text(key)?.map(|text| (key.into(), text.into())));
    }
    for key in NUMBERS {
        keys.extend(unused.number(key)?.map(|number| (key.into(), number.into())));
    }
    for key in LISTS {
        keys.insert(key.into(), unused.texts(key)?.into());
    }
    let parts = unused
        .pairs("on")?
        .into_iter()
        .map(|(site, cpus)| Ok((site, cpus.parse().context("`on` takes sites and their CPUs")?)));
    Ok(NewJob { on: parts.collect::<Result<_>>()?, ..keys.try_into()? })
}

/// What a command alone cannot say becomes a script.
fn set_command(job: &mut NewJob, unused: &mut Unused, lose: &mut impl FnMut(String, bool)) -> Result<()> {
    let mut staged = |path: String| match path.strip_prefix("file://") {
        Some(own) => {
            job.inputs.push(own.into());
            format!("./{}", last_name(own))
        }
        None => path,
    };
    let program = staged(unused.text("executable")?.context("it has no `executable`")?);
    let (stdin, directory) = (unused.text("stdin")?.map(staged), unused.text("directory")?);
    // GRAM does not search the PATH.
    let is_beside = directory.is_some() || job.inputs.iter().any(|path| last_name(path) == program);
    let program = if is_beside && !program.contains(['/', '\0']) { format!("./{program}") } else { program };
    if directory.is_some() && job.inputs.len() + job.outputs.len() > 0 {
        lose("staging to or from a `directory` of its own".into(), false);
    }
    let mut redirections = Vec::from_iter(stdin.map(|path| ("<", path)));
    for (name, operator) in [("stdout", ">>"), ("stderr", "2>>")] {
        let mut path = unused.text(name)?;
        if let Some(own) = path.take_if(|path| path.starts_with("file://")).filter(|it| !it.starts_with("file:///dev/"))
        {
            lose(format!("sending its {name} to {own:.100}; it is kept for `job output`"), true);
        }
        let is_own =
            |path: &String| directory.is_none() && !path.starts_with(['/', '\0']) && !job.outputs.contains(path);
        job.outputs.extend(path.clone().filter(is_own));
        redirections.extend(path.map(|path| (operator, path)));
    }
    let paths = redirections.iter().map(|(_, path)| path).chain([&program]);
    paths.filter(|path| path.contains("://")).for_each(|url| lose(format!("the URL {url:.100}"), false));

    let (command, mut environment) =
        ([vec![program], unused.texts("arguments")?].concat(), BTreeMap::from_iter(unused.pairs("environment")?));
    let mut libraries = unused.texts("library_path")?;
    libraries.extend(environment.remove("LD_LIBRARY_PATH"));
    environment.extend((!libraries.is_empty()).then(|| ("LD_LIBRARY_PATH".into(), libraries.join(":"))));
    let late = Vec::from_iter(environment.extract_if(.., |name, value| value.contains('\0') && is_variable_name(name)));
    job.environment = environment;
    if late.is_empty()
        && redirections.is_empty()
        && directory.is_none()
        && !command.iter().any(|word| word.contains('\0'))
    {
        job.command = command;
        return Ok(());
    }
    let mut script = String::new();
    for (name, value) in late {
        script += &*format!("export {name}={}\n", shell_word(&value)?);
    }
    // GRAM starts a job at home.
    script.extend(directory.map(|path| shell_word(&path)).transpose()?.map(|path| format!("cd\ncd -- {path}\n")));
    let words = command.iter().map(|word| shell_word(word));
    let words = words.chain(redirections.iter().map(|(operator, path)| Ok(format!("{operator}{}", shell_word(path)?))));
    job.script = Some(format!("{script}exec {}\n", words.collect::<Result<Vec<_>>>()?.join(" ")));
    Ok(())
}

pub fn is_extension(name: &str) -> bool {
    name == "on" || TEXTS.iter().chain(&NUMBERS).chain(&LISTS).any(|key| *key == name)
}

pub fn of_job(job: &NewJob, losses: &mut Vec<Loss>) -> Result<Attributes> {
    let mut all = Attributes::new();
    let mut add = |name: &str, items: Vec<Item>| all.extend((!items.is_empty()).then(|| (name.to_owned(), items)));
    let (text, pair) = (|text: String| vec![Item::Text(text)], |a: &str, b: &str| Item::List(vec![a.into(), b.into()]));
    let command = job.program_and_arguments().map_err(anyhow::Error::msg)?;
    add("executable", text(command[0].clone()));
    add("arguments", command[1..].iter().cloned().map(Item::Text).collect());
    add("environment", job.environment.iter().map(|(name, value)| pair(name, value)).collect());
    let mut keys = own::keys(job)?;
    let copies = job.array.as_deref().and_then(|array| array.strip_prefix("1-")?.parse().ok()).filter(|&it| it > 1);
    if job.cpus.is_none() && copies.is_some() {
        keys.remove("array");
    }
    job.cpus.or(copies).iter().for_each(|count| add("count", text(count.to_string())));
    let limit = job.time.as_deref().map(parse_duration).transpose().map_err(anyhow::Error::msg)?;
    if let Some(limit) = limit.filter(|limit| limit.as_secs() % 60 == 0) {
        keys.remove("time");
        add("max_wall_time", text((limit.as_secs() / 60).to_string()));
    }
    let memory = job.memory.as_deref().map(str::parse::<MiB>).transpose().map_err(anyhow::Error::msg)?;
    memory.iter().for_each(|size| add("max_memory", text(size.0.to_string())));
    job.cpus.iter().for_each(|_| add("job_type", text("single".into())));
    add("file_stage_in", job.inputs.iter().map(|path| pair(path, last_name(path))).collect());
    for (key, value) in keys.iter().filter(|(key, _)| is_extension(key)) {
        let plain = |value: &toml::Value| value.as_str().map_or(value.to_string(), Into::into);
        add(
            key,
            match value {
                toml::Value::Array(values) => values.iter().map(|value| Item::Text(plain(value))).collect(),
                toml::Value::Table(pairs) => pairs.iter().map(|(name, value)| pair(name, &plain(value))).collect(),
                value => text(plain(value)),
            },
        );
        losses.push(Loss {
            what: format!("`{key}`, which is written as an extension that only updraft reads"),
            is_harmless: true,
        });
    }
    let dropped = ["uploads", "forwarded_by"].into_iter().filter(|key| keys.contains_key(*key));
    losses.extend(dropped.map(|key| Loss { what: format!("`{key}`"), is_harmless: false }));
    Ok(all)
}
