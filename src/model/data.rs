//! The data that work reads and writes, and where it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AdText, DatasetName, MiB, SiteName};

/// Stands for the site of a physical machine. No site can have this name.
pub const MACHINES: &str = "(machines)";
const MOST_DATASETS: usize = 32;
/// Rucio allows 25 characters of scope and 250 of name.
const LONGEST_NAME: usize = 1000;

/// What a job or a request says of its data.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Needs {
    pub datasets: BTreeSet<DatasetName>,
    pub locality: Locality,
    /// How much it will write, in MiB.
    pub output: u64,
}

/// Whether work must run where all of its datasets are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Locality {
    #[default]
    Prefer,
    Require,
}

impl Needs {
    /// From what a person has typed. Commas or spaces part the datasets.
    pub fn parse(datasets: &str, locality: Option<&str>, output: Option<&str>) -> Result<Self, String> {
        let names = datasets.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
        let datasets: BTreeSet<_> = names.map(dataset_name).collect::<Result<_, _>>()?;
        if datasets.len() > MOST_DATASETS {
            return Err(format!("name at most {MOST_DATASETS} datasets; a container or a directory can hold more"));
        }
        let locality = match locality.map(|word| word.trim().to_lowercase()).as_deref() {
            None | Some("prefer" | "preferred") => Locality::Prefer,
            Some("require" | "required") => Locality::Require,
            Some(other) => return Err(format!("the locality is `prefer` or `require`, not `{other:.40}`")),
        };
        Ok(Self { datasets, locality, output: output.map_or(Ok(MiB(0)), str::parse)?.0 })
    }

    pub fn is_empty(&self) -> bool {
        self.datasets.is_empty() && self.output == 0
    }
}

/// Nothing in such a name is syntax to a ClassAd, a command or one of Gfarm's patterns.
pub fn dataset_name(text: &str) -> Result<DatasetName, String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_.:/+=#@-".contains(c));
    (is_plain && (1..=LONGEST_NAME).contains(&text.len()))
        .then(|| text.into())
        .ok_or_else(|| format!("`{text:.60}` is not a dataset's name; use a-z, A-Z, 0-9 and _ . : / + = # @ -"))
}

/// Of a class whose jobs name datasets or an output.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobData {
    pub needs: Result<Needs, String>,
    /// The sites that the broker has cleared them for. They match nowhere else.
    pub cleared: BTreeSet<SiteName>,
}

impl JobData {
    pub fn only_site(&self) -> Option<&SiteName> {
        let mut sites = self.cleared.iter().filter(|site| &***site != MACHINES);
        sites.next().filter(|_| sites.next().is_none())
    }
}

/// One of which every file has a replica somewhere.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dataset {
    pub bytes: u64,
    /// How many of those each site has.
    pub at: BTreeMap<SiteName, u64>,
}

impl Dataset {
    /// An empty file counts as a byte, so that a site without it lacks something.
    pub fn add_file<'s>(&mut self, bytes: u64, sites: impl IntoIterator<Item = &'s SiteName>) {
        self.bytes = self.bytes.saturating_add(bytes.max(1));
        for site in sites {
            let there = self.at.entry(site.clone()).or_default();
            *there = there.saturating_add(bytes.max(1));
        }
    }

    pub fn missing_at(&self, site: &SiteName) -> u64 {
        self.bytes - self.at.get(site).copied().unwrap_or(0)
    }
}

/// A schedd's cleared jobs that declare an output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Producers {
    /// In MiB.
    pub booked: BTreeMap<SiteName, u64>,
    pub has_held: bool,
}

/// In MiB.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StorageStatus {
    /// As last measured.
    pub free: u64,
    /// For the whole output of the producers that have been let start.
    pub booked: u64,
    /// For other producers.
    pub available: u64,
}

impl fmt::Display for StorageStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gibibytes = |size: u64| format!("{:.1} GiB", size as f64 / 1024.0);
        let [free, booked, available] = [self.free, self.booked, self.available].map(gibibytes);
        write!(f, "{free} free, {booked} booked, {available} left to book")
    }
}

/// A change to the sites that some jobs may run at.
#[derive(Clone, Debug, PartialEq)]
pub enum Clearance {
    /// For the first `count` idle jobs of a class, or all.
    Class { ad: AdText, first_job: String, count: Option<u64>, sites: BTreeSet<SiteName> },
    /// Held producers give their space back.
    RevokeHeld,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn needs_take_every_usual_spelling_and_name_what_is_wrong() {
        let clean = Needs::parse("a:b,/c", Some("require"), Some("2GiB"));
        assert_eq!(Needs::parse(" /c ,\ta:b, a:b,\r\n", Some(" Required"), Some("2 gb")), clean);
        assert_eq!(clean.map(|needs| (needs.datasets.len(), needs.output)), Ok((2, 2048)));
        let many = String::from_iter((0..33).map(|number| format!("d{number} ")));
        for (needs, words) in [
            (Needs::parse("/a/*", None, None), "is not a dataset's name"),
            (Needs::parse(&many, None, None), "at most 32"),
            (Needs::parse("a", Some("must"), None), "`prefer` or `require`"),
            (Needs::parse("", None, Some("lots")), "is not a size"),
        ] {
            assert!(needs.as_ref().is_err_and(|error| error.contains(words)), "{needs:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn no_accepted_name_holds_syntax(text in r#"([a-z:/, "\\*$]|\PC){0,12}"#) {
            for name in Needs::parse(&text, None, None).into_iter().flat_map(|needs| needs.datasets) {
                prop_assert!(text.contains(&*name) && !name.contains(['"', '\\', '*', '$', ' ', ',']));
            }
        }
    }
}
