//! What `condor_history -json` or `-jsonl` prints, one job at a time, however large the file.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fmt,
    io::{self, BufReader, Read},
};

use anyhow::{Context, Result};
use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer,
};
use serde_json::Value;

use super::{Numbers, Origin, Workload};
use crate::model::{Stamp, Submitter};

const LARGEST_JOB: usize = 4 << 20;

/// Gives no more bytes than are left for the job that is being read.
struct Rationed<'r, R>(R, &'r Cell<usize>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.set(self.1.get().checked_sub(count).ok_or_else(|| io::Error::other("one job takes more than 4 MiB"))?);
        Ok(count)
    }
}

pub fn read(input: impl Read, workload: &mut Workload) -> Result<()> {
    let left = Cell::new(LARGEST_JOB);
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(Rationed(input, &left)));
    // The outputs of several schedds may follow each other.
    while json.end().is_err() {
        Jobs(workload, &left).deserialize(&mut json)?;
    }
    Ok(())
}

/// A job, or a list of them.
struct Jobs<'w>(&'w mut Workload, &'w Cell<usize>);

impl<'de> DeserializeSeed<'de> for Jobs<'_> {
    type Value = ();
    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Jobs<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("jobs, as `condor_history -json` prints them")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Jobs(self.0, self.1))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, ad: A) -> Result<(), A::Error> {
        let ad = BTreeMap::<String, Value>::deserialize(MapAccessDeserializer::new(ad))?;
        self.1.set(LARGEST_JOB);
        job(&ad, self.0).map_err(|error| de::Error::custom(format!("{error:#}")))
    }
}

fn job(ad: &BTreeMap<String, Value>, workload: &mut Workload) -> Result<()> {
    let get = |name: &str| ad.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value);
    let text = |name| Some(get(name)?.as_str()?.to_owned());
    let number = |name| get(name)?.as_f64().or_else(|| serde_json::from_str(get(name)?.as_str()?).ok());
    let needed = |name| format!("a job has no {name}; give `condor_history -json` no `-attributes`, or more of them");
    let ran = number("CompletionDate").filter(|&end| end > 0.0).or(number("EnteredCurrentStatus"));
    let last_run = ran.zip(number("JobCurrentStartDate")).map(|(end, start)| end - start);
    // A job may have been removed long after it last ran.
    let last_run = last_run.map(|run| run.min(number("RemoteWallClockTime").unwrap_or(run)));
    let takes = last_run.or(number("RemoteWallClockTime")).with_context(|| needed("RemoteWallClockTime"))?;
    // Vanilla, Java and VM jobs run on workers. The clock has whole seconds, and a job that ran took some time.
    let is_on_worker = number("JobUniverse").is_none_or(|universe| [5.0, 10.0, 13.0].contains(&universe));
    let takes = if !is_on_worker {
        0.0
    } else if last_run.is_some() {
        takes.max(1.0)
    } else {
        takes
    };
    let numbers = Numbers {
        submitted: number("QDate").with_context(|| needed("QDate"))?,
        takes,
        asked: 0.0,
        user: -1,
        // A request may be an expression, and then what it was given is the best guide.
        cpus: number("RequestCpus").or(number("CpusProvisioned")).unwrap_or(1.0).max(1.0),
        memory: number("RequestMemory").or(number("MemoryProvisioned")).unwrap_or(0.0),
        gpus: number("RequestGPUs").or(number("GPUsProvisioned")).unwrap_or(0.0),
    };
    let submitter = Submitter {
        owner: text("Owner").with_context(|| needed("Owner"))?,
        domain: text("User").and_then(|user| Some(user.rsplit_once('@')?.1.to_lowercase())).unwrap_or_default(),
        asked: text("AcctGroup"),
        accounting: text("AccountingGroup"),
        stamp: text("UpdraftGroup").map(|group| Stamp { group, allowed: String::new() }),
    };
    workload.add(Origin::Submitted(submitter), numbers)
}
