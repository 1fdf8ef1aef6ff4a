//! A job as people write it, in the API, in a file or as flags.

use std::{collections::BTreeMap, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use utoipa::ToSchema;

use crate::model::*;

/// Of all the jobs that are submitted together.
pub const MOST_UPLOADED: MiB = MiB(32);
/// Of a job's text. Linux takes no single argument or variable that is longer.
const LONGEST_DESCRIPTION: usize = 128 << 10;
const MOST_RETRIES: u32 = 100;
const MOST_OF_ANYTHING: u64 = 1 << 24;
/// A shell on the way would refuse or change them.
const OF_SHELLS: [&str; 16] = [
    "BASHOPTS",
    "BASHPID",
    "EUID",
    "GROUPS",
    "HISTCMD",
    "LINENO",
    "OPTIND",
    "PPID",
    "RANDOM",
    "SECONDS",
    "SHELLOPTS",
    "SHLVL",
    "SRANDOM",
    "UID",
    "EPOCHSECONDS",
    "_",
];
pub const GFARM: &str = "gfarm:";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct NewJob {
    #[arg(long)]
    #[schema(example = "juno")]
    pub group: Option<String>,
    #[arg(long)]
    pub name: Option<String>,
    /// The program and its arguments, which no shell sees
    #[arg(last = true)]
    pub command: Vec<String>,
    /// In place of a command: lines for /bin/sh, which stops at the first that fails
    #[arg(long)]
    pub script: Option<String>,
    #[arg(skip)]
    pub environment: BTreeMap<String, String>,
    /// One task for each index, which it finds in UPDRAFT_TASK_ID: 1-1000, 1,5,9-12 or 0-90:10
    #[arg(long, value_name = "INDICES")]
    pub array: Option<String>,
    /// For each task [default: 1]
    #[arg(long)]
    pub cpus: Option<u64>,
    /// For each task, such as 4GiB
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<String>,
    #[arg(long)]
    pub gpus: Option<u64>,
    /// The time limit of each task [default: 1h]
    #[arg(long, value_name = "DURATION")]
    pub time: Option<String>,
    /// How often a task that has failed is run again [default: 0]
    #[arg(long)]
    pub retries: Option<u32>,
    /// A file for the task's directory: gfarm:/PATH, or for the CLI one of yours
    #[arg(long = "input", value_name = "FILE")]
    pub inputs: Vec<String>,
    #[arg(skip)]
    pub uploads: Vec<Upload>,
    /// A job that must first succeed, and whose outputs it gets in a directory of that job's name
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub inputs_from: Vec<String>,
    /// A file, directory or pattern that each task must leave in its directory, and that is kept
    #[arg(long = "output", value_name = "NAME")]
    pub outputs: Vec<String>,
    /// Also store those in gfarm:/DIRECTORY
    #[arg(long, value_name = "DIRECTORY")]
    pub outputs_to: Option<String>,
    /// Only on these clusters
    #[arg(long = "site", value_name = "SITE", value_delimiter = ',')]
    pub sites: Vec<String>,
    /// Within the group; a higher one goes first
    #[arg(long, allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Jobs or requests that must first succeed
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub after: Vec<String>,
    /// Jobs or requests that must first end, in any way
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub after_any: Vec<String>,
    /// One that it reads, so that it is placed near a replica
    #[arg(long = "dataset", value_name = "NAME", value_delimiter = ',')]
    pub datasets: Vec<String>,
    /// `prefer` or `require` a cluster that has its datasets
    #[arg(long)]
    pub locality: Option<String>,
    /// Book this much of a site's storage for each task
    #[arg(long, value_name = "SIZE")]
    pub writes: Option<String>,
    /// Run it in this reservation on clusters
    #[arg(long, value_name = "ID", conflicts_with = "start")]
    pub reservation: Option<String>,
    /// Start all its tasks then, in reservations of its own
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "text_or_date")]
    pub start: Option<String>,
    /// With `start`: the CPUs to reserve on each cluster
    #[arg(skip)]
    pub on: BTreeMap<String, u64>,
    /// Set by a broker that forwards it
    #[arg(skip)]
    pub forwarded_by: Option<String>,
}

/// TOML has a type of its own for a time that is not in quotes.
fn text_or_date<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match Option::deserialize(from)? {
        None => Ok(None),
        Some(toml::Value::String(text)) => Ok(Some(text)),
        Some(toml::Value::Datetime(time)) => Ok(Some(time.to_string())),
        Some(_) => Err(D::Error::custom("`start` is a time, such as \"2027-03-01T08:00:00Z\"")),
    }
}

fn check(holds: bool, otherwise: impl ToString) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| otherwise.to_string())
}

/// Of a file in a directory.
fn is_plain_name(name: &str) -> bool {
    (1..=200).contains(&name.len()) && !name.contains('/') && ![".", ".."].contains(&name)
}

fn in_gfarm(text: &str) -> Result<String, String> {
    let path = text.strip_prefix(GFARM).filter(|path| path.starts_with('/')).map(|path| path.trim_matches('/'));
    let path = path.filter(|path| path.split('/').all(is_plain_name)).map(|path| format!("/{path}"));
    path.ok_or_else(|| format!("`{text:.100}` is not {GFARM}/PATH; a file of your own goes in `uploads`"))
}

impl NewJob {
    pub fn into_submission(mut self, key: Option<String>, now: Timestamp) -> Result<Submission, String> {
        let uploads = std::mem::take(&mut self.uploads);
        let text = serde_json::to_string(&self).map_err(|error| error.to_string())?;
        check(text.len() <= LONGEST_DESCRIPTION, "its description is over 128 KiB; put long text in an input file")?;
        let description = self.description(&uploads)?;
        let memory = self.memory.as_deref().map_or(Ok(MiB(0)), str::parse)?.0;
        let shape = Resources { cpus: self.cpus.unwrap_or(1), memory, disk: 0, gpus: self.gpus.unwrap_or(0) };
        let is_sane = shape.cpus > 0
            && [shape.cpus, shape.gpus, memory >> 10].iter().chain(self.on.values()).all(|&it| it < MOST_OF_ANYTHING);
        check(is_sane, "a task needs at least 1 CPU, and no more of anything than a cluster could have")?;

        let ask = Ask::Tasks { shape, count: description.tasks().len() };
        let after = [(&self.after, true), (&self.inputs_from, true), (&self.after_any, false)].into_iter();
        let after = after
            .flat_map(|(ids, needs_success)| ids.iter().map(move |id| Dependency { id: id.into(), needs_success }));
        let start = self.start.as_ref().map(|text| parse_time(text, None, now)).transpose()?;
        check(start.is_none() || self.reservation.is_none(), "give either `start` or `reservation`")?;
        let lasts = seconds(description.seconds) + description.margin() * u32::from(start.is_some());
        let filing = Filing {
            priority: self.priority.unwrap_or(0),
            key,
            after: after.collect(),
            start,
            parts: self.on.iter().map(|(site, &cpus)| (site.into(), cpus)).collect(),
            needs: Needs::parse(&self.datasets.join(","), self.locality.as_deref(), self.writes.as_deref())?,
            ..Filing::new(self.group.ok_or("name its group")?.into(), ask, lasts)
        };
        Ok(Submission { filing, description, uploads: uploads.into() })
    }

    pub(super) fn program_and_arguments(&self) -> Result<Vec<String>, String> {
        Ok(match (&self.command[..], &self.script) {
            ([program, ..], None) if !program.is_empty() && !program.starts_with('-') => self.command.clone(),
            ([], Some(script)) => ["/bin/sh", "-ec", "--", script].map(Into::into).into(),
            _ => return Err("give either a `command` that starts with its program, or a `script`".into()),
        })
    }

    fn description(&self, uploads: &[Upload]) -> Result<JobDescription, String> {
        let command = self.program_and_arguments()?;
        let lists = [&command, &self.inputs, &self.outputs].into_iter().flatten().chain(self.environment.values());
        let has_nul =
            lists.chain(&self.outputs_to).chain(uploads.iter().map(|it| &it.name)).any(|it| it.contains('\0'));
        check(!has_nul, "no program can be given a NUL character")?;
        if let Some(name) =
            self.environment.keys().find(|name| !is_variable_name(name) || name.to_uppercase().starts_with("UPDRAFT_"))
        {
            return Err(format!(
                "`{name:.60}` cannot be set: use letters, digits and `_`, and start with no digit or UPDRAFT_"
            ));
        }
        if let Some(name) = self.environment.keys().find(|name| OF_SHELLS.contains(&name.as_str())) {
            return Err(format!("`{name}` cannot be set, as a shell keeps it for itself"));
        }
        let is_name = |name: &String| is_plain_name(name) && !name.contains(char::is_control);
        check(self.name.iter().all(is_name), "a name is up to 200 bytes on one line, with no `/`")?;
        let is_within = |name: &String| {
            !name.is_empty() && Path::new(name).is_relative() && name.split('/').all(|part| part != "..")
        };
        check(self.outputs.iter().all(is_within), "an output lies within the task's directory")?;
        check(self.outputs_to.is_none() || !self.outputs.is_empty(), "`outputs_to` needs `outputs`")?;
        check(self.retries <= Some(MOST_RETRIES), format!("a task is tried again at most {MOST_RETRIES} times"))?;
        let mut sizes = BTreeMap::new();
        for Upload { name, content, .. } in uploads {
            let size = BASE64_STANDARD
                .decode(content)
                .map_err(|error| format!("upload {name:.60} is not base64: {error}"))?
                .len();
            let is_new = sizes.insert(name.clone(), size as u64).is_none();
            check(
                is_new && is_plain_name(name.strip_suffix('/').unwrap_or(name)),
                format!("`{name:.60}` names two uploads, or is not a file's name"),
            )?;
        }
        Ok(JobDescription {
            name: self.name.clone(),
            command,
            environment: self.environment.clone(),
            array: self.array.as_deref().map(str::parse).transpose()?,
            seconds: parse_duration(self.time.as_deref().unwrap_or("1h"))?.as_secs(),
            retries: self.retries.unwrap_or(0),
            uploads: sizes,
            gfarm_inputs: self.inputs.iter().map(|input| in_gfarm(input)).collect::<Result<_, _>>()?,
            inputs_from: self.inputs_from.iter().map(Into::into).collect(),
            outputs: self.outputs.clone(),
            outputs_to: self.outputs_to.as_deref().map(in_gfarm).transpose()?,
            sites: self.sites.iter().map(Into::into).collect(),
            reservation: self.reservation.as_ref().map(Into::into),
            forwarded_by: self.forwarded_by.as_ref().map(Into::into),
        })
    }
}
