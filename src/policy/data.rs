//! Where datasets are looked up, and each site's storage.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    Policy, Site,
    error::{Problem, suggest},
    file,
    resolve::refuse,
    values::{Line, Name},
};
use crate::model::{Dataset, DatasetName, MACHINES, MiB, SiteName, dataset_name};

const BANDWIDTH: MiB = MiB(100);

#[derive(Clone, Debug, PartialEq)]
pub struct DataPolicy {
    pub datasets: BTreeMap<DatasetName, Dataset>,
    pub rucio: Option<Rucio>,
    pub gfarm: Option<Gfarm>,
    /// Bytes a second that a job reads from another site.
    pub bandwidth: u64,
    /// The site whose data the pool's physical machines are near, or a name that no site can have.
    pub machines_at: SiteName,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rucio {
    pub url: reqwest::Url,
    pub auth_url: reqwest::Url,
    pub cacert: Option<PathBuf>,
    pub login: RucioLogin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RucioLogin {
    Password {
        account: String,
        username: String,
        file: PathBuf,
    },
    /// Something else keeps it fresh.
    Token(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gfarm {
    pub config: Option<PathBuf>,
}

/// The catalog that a dataset's name belongs to.
pub enum Home<'p> {
    Listed(&'p Dataset),
    Rucio,
    Gfarm,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Storage {
    pub place: StoragePlace,
    /// In MiB.
    pub keep_free: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StoragePlace {
    Path(PathBuf),
    Rse(String),
    GfarmHosts(BTreeSet<String>),
}

impl DataPolicy {
    pub(super) fn new(data: file::Data, sites: &BTreeMap<SiteName, Site>, directory: &Path) -> Result<Self, Problem> {
        let site = |key: &str, Name(name): Name| {
            let known = sites.keys().find(|site| ***site == name).cloned();
            let choices = || suggest(&name, sites.keys().map(|name| &**name));
            known.ok_or_else(|| Problem::at(key, format!("there is no site `{name}`; {}", choices())))
        };
        let mut datasets = BTreeMap::new();
        for (name, listed) in data.datasets {
            let (key, mut dataset) = (format!("data.datasets.{name}"), Dataset::default());
            let holders = listed.sites.into_iter().map(|name| site(&key, name)).collect::<Result<BTreeSet<_>, _>>()?;
            dataset.add_file(listed.size.0 << 20, &holders);
            datasets.insert(dataset_name(&name).map_err(|error| Problem::at(key, error))?, dataset);
        }
        refuse("data", &[("bandwidth", data.bandwidth == Some(MiB(0)))], "must be at least 1 MiB")?;
        for (name, site) in sites {
            let (table, place) = (format!("site.{name}"), site.storage.as_ref().map(|storage| &storage.place));
            let of_rucio = [("rses", !site.rses.is_empty()), ("storage", matches!(place, Some(StoragePlace::Rse(_))))];
            let of_gfarm = [
                ("gfarm_hosts", !site.gfarm_hosts.is_empty()),
                ("storage", matches!(place, Some(StoragePlace::GfarmHosts(_)))),
            ];
            refuse(&table, if data.rucio.is_none() { &of_rucio } else { &[] }, "add the table [data.rucio]")?;
            refuse(&table, if data.gfarm.is_none() { &of_gfarm } else { &[] }, "add the table [data.gfarm]")?;
        }
        Ok(Self {
            datasets,
            rucio: data.rucio.map(|written| rucio(written, directory)).transpose()?,
            gfarm: data.gfarm.map(|gfarm| Gfarm { config: gfarm.config.map(|path| directory.join(path)) }),
            bandwidth: data.bandwidth.unwrap_or(BANDWIDTH).0 << 20,
            machines_at: data.machines_at.map_or(Ok(MACHINES.into()), |name| site("data.machines_at", name))?,
        })
    }

    pub fn home(&self, name: &DatasetName) -> Result<Home<'_>, String> {
        match self.datasets.get(name) {
            Some(dataset) => Ok(Home::Listed(dataset)),
            None if self.gfarm.is_some() && name.starts_with('/') => Ok(Home::Gfarm),
            None if self.rucio.is_some() && name.contains(':') && !name.starts_with('/') => Ok(Home::Rucio),
            None => Err(format!("{name} is not in [data.datasets], and no configured catalog has such names")),
        }
    }
}

fn rucio(written: file::Rucio, directory: &Path) -> Result<Rucio, Problem> {
    let url = |key: &str, Line(text): &Line| {
        let url = text.parse().ok().filter(crate::http::is_private);
        url.ok_or_else(|| Problem::at(format!("data.rucio.{key}"), "must be https, unless it is on this host"))
    };
    let login = match (written.account, written.username, written.password_file, written.token_file) {
        (Some(Line(account)), Some(Line(username)), Some(file), None) => {
            RucioLogin::Password { account, username, file: directory.join(file) }
        }
        (None, None, None, Some(file)) => RucioLogin::Token(directory.join(file)),
        _ => return Err(Problem::at("data.rucio", "give `account`, `username` and `password_file`, or `token_file`")),
    };
    Ok(Rucio {
        url: url("url", &written.url)?,
        auth_url: url("auth_url", written.auth_url.as_ref().unwrap_or(&written.url))?,
        cacert: written.cacert.map(|path| directory.join(path)),
        login,
    })
}

pub(super) fn names(written: Vec<Line>) -> BTreeSet<String> {
    written.into_iter().map(|Line(name)| name).collect()
}

impl Storage {
    pub(super) fn new(table: &str, written: file::Storage, directory: &Path) -> Result<Self, Problem> {
        let place = match (written.path, written.rse, written.gfarm_hosts) {
            (Some(path), None, None) => StoragePlace::Path(directory.join(path)),
            (None, Some(Line(rse)), None) => StoragePlace::Rse(rse),
            (None, None, Some(hosts)) if !hosts.is_empty() => StoragePlace::GfarmHosts(names(hosts)),
            _ => return Err(Problem::at(format!("{table}.storage"), "give one of `path`, `rse` and `gfarm_hosts`")),
        };
        Ok(Self { place, keep_free: written.keep_free.unwrap_or_default().0 })
    }
}

impl Policy {
    /// Otherwise what jobs say of their data is ignored.
    pub fn minds_data(&self) -> bool {
        !self.data.datasets.is_empty() || self.data.rucio.is_some() || self.data.gfarm.is_some() || self.has_storage()
    }

    pub fn has_storage(&self) -> bool {
        self.sites.values().any(|site| site.storage.is_some())
    }

    /// The first site with the same storage, which stands for all that share it.
    pub fn storage_of(&self, site: &SiteName) -> Option<&SiteName> {
        let own = &self.sites.get(site)?.storage.as_ref()?.place;
        let shares_it = |site: &Site| site.storage.as_ref().is_some_and(|storage| storage.place == *own);
        self.sites.iter().find(|(_, site)| shares_it(site)).map(|(name, _)| name)
    }
}
