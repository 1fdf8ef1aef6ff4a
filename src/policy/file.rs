//! The configuration file as it is written. `docs/configuration.md` describes every key here.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use serde::Deserialize;
use toml::Spanned;

use super::{Attribute, HostPattern, IdleGrace, Member, Preemption, error::Problem, values::*};
use crate::model::{MiB, Period, QueueOrder, Stage};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub name: Option<Name>,
    pub listen: Option<SocketAddr>,
    pub socket: Option<PathBuf>,
    pub database: Option<String>,
    pub policies: Option<PathBuf>,
    #[serde(default)]
    pub data: Data,
    #[serde(default)]
    pub api: Api,
    #[serde(default)]
    pub pool: Pool,
    #[serde(default)]
    pub hook: Hook,
    #[serde(default)]
    pub sharing: Sharing,
    #[serde(default)]
    pub brakes: Brakes,
    #[serde(default)]
    pub retention: Retention,
    #[serde(default)]
    pub site: BTreeMap<Name, Site>,
    #[serde(default)]
    pub defaults: Group,
    #[serde(default)]
    pub group: BTreeMap<Name, Spanned<Group>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {
    pub url: Option<Line>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub behind_proxy: Option<bool>,
    pub requests_per_second: Option<Count>,
    pub admins: Option<Vec<Member>>,
    #[serde(default)]
    pub issuer: BTreeMap<Name, Issuer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    pub url: Line,
    pub audiences: Vec<Line>,
    pub groups_claim: Option<Line>,
    pub cacert: Option<PathBuf>,
    #[serde(default)]
    pub members: BTreeMap<String, Name>,
    #[serde(default)]
    pub managers: BTreeMap<String, Name>,
    #[serde(default)]
    pub admins: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { core_hours = 10000, per = \"month\" }")]
pub struct Budget {
    pub core_hours: Count,
    pub per: Caseless<Period>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub collector: Option<Line>,
    pub uid_domain: Option<Line>,
    pub filesystem_domain: Option<Line>,
    pub signing_key: Option<Line>,
    pub ccb: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub stage: Option<Stage>,
    pub schedds: Option<Vec<HostPattern>>,
    pub machines: Option<Vec<HostPattern>>,
    pub fallback_group: Option<Name>,
    pub accounting_groups: Option<Vec<AccountingName>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sharing {
    pub half_life: Option<Span>,
    pub eviction_budget: Option<Count>,
    pub eviction_interval: Option<Span>,
    pub eviction_grace: Option<Span>,
    pub order: Option<Caseless<QueueOrder>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    pub bandwidth: Option<MiB>,
    pub machines_at: Option<Name>,
    #[serde(default)]
    pub datasets: BTreeMap<String, Dataset>,
    pub rucio: Option<Rucio>,
    pub gfarm: Option<Gfarm>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { size = \"2TiB\", sites = [\"main\"] }")]
pub struct Dataset {
    pub size: MiB,
    pub sites: Vec<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rucio {
    pub url: Line,
    pub auth_url: Option<Line>,
    pub account: Option<Line>,
    pub username: Option<Line>,
    pub password_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub cacert: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gfarm {
    pub config: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { path = \"/data\" }")]
pub struct Storage {
    pub path: Option<PathBuf>,
    pub rse: Option<Line>,
    pub gfarm_hosts: Option<Vec<Line>>,
    pub keep_free: Option<MiB>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Brakes {
    pub removal_budget: Option<Count>,
    pub removal_interval: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    pub events: Option<Span>,
    pub usage: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Site {
    pub kind: Kind,
    #[serde(default)]
    pub flavors: Vec<NameOr<Flavor>>,
    pub limit: Option<Limit>,
    pub groups: Option<Vec<Name>>,
    #[serde(default)]
    pub rses: Vec<Line>,
    #[serde(default)]
    pub gfarm_hosts: Vec<Line>,
    pub storage: Option<Storage>,
    pub max_booting: Option<Count>,
    pub max_creating: Option<Count>,
    pub join_timeout: Option<Span>,
    pub start: Option<Expression>,
    pub ready_check: Option<String>,
    pub script: Option<String>,
    pub condor_config: Option<String>,
    #[serde(default)]
    pub attributes: BTreeMap<AttributeName, Attribute>,
    pub cloud: Option<Line>,
    pub clouds_file: Option<PathBuf>,
    pub cacert: Option<PathBuf>,
    pub image: Option<Line>,
    pub network: Option<Line>,
    pub security_groups: Option<Vec<Line>>,
    pub key_pair: Option<Line>,
    pub availability_zone: Option<Line>,
    pub config_drive: Option<bool>,
    pub volume: Option<Volume>,
    pub close_metadata: Option<bool>,
    pub directory: Option<PathBuf>,
    pub ssh: Option<Line>,
    pub ssh_config: Option<PathBuf>,
    pub run_as: Option<BTreeMap<String, Line>>,
    pub reserve_as: Option<Line>,
    pub environment: Option<BTreeMap<String, String>>,
    pub prologue: Option<String>,
    pub queue: Option<Line>,
    pub parallel_environment: Option<Line>,
    pub submit_options: Option<Vec<Line>>,
    pub max_time: Option<Span>,
    pub contact: Option<Line>,
    pub fork_contact: Option<Line>,
    pub full_proxy: Option<bool>,
    pub url: Option<Line>,
    pub program: Option<Line>,
    pub token_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a flavor's name, or a table with its name")]
pub struct Flavor {
    pub name: Line,
    pub cpus: Option<Count>,
    pub memory: Option<MiB>,
    pub disk: Option<MiB>,
    pub gpus: Option<Count>,
    pub price: Option<Price>,
}

impl From<Line> for Flavor {
    fn from(name: Line) -> Self {
        Self { name, cpus: None, memory: None, disk: None, gpus: None, price: None }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { size = \"100GiB\" }")]
pub struct Volume {
    pub size: MiB,
    pub r#type: Option<Line>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { cpus = 100 }")]
pub struct Limit {
    pub cpus: Option<Count>,
    pub memory: Option<MiB>,
    pub gpus: Option<Count>,
    pub workers: Option<Count>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { cpus = 100 }")]
pub struct Amounts {
    pub cpus: Option<Count>,
    pub memory: Option<MiB>,
    pub gpus: Option<Count>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub members: Option<Vec<Member>>,
    pub managers: Option<Vec<Member>>,
    pub max_request_duration: Option<Span>,
    pub budget: Option<Budget>,
    pub runs_on: Option<Vec<Name>>,
    pub machines: Option<Vec<HostPattern>>,
    pub accounting_groups: Option<Vec<AccountingName>>,
    pub limit: Option<Limit>,
    pub guarantee: Option<Amounts>,
    pub lend: Option<Amounts>,
    pub priority: Option<Priority>,
    pub weight: Option<Weight>,
    pub preemption: Option<Preemption>,
    pub restartable: Option<bool>,
    pub min_runtime: Option<Wait>,
    pub max_work_lost: Option<Span>,
    pub max_evictions: Option<Count>,
    pub guests_make_way: Option<bool>,
    pub idle_grace: Option<IdleGrace>,
    pub min_workers: Option<Count>,
    pub max_lifetime: Option<Span>,
    pub image: Option<Line>,
    pub network: Option<Line>,
    pub start: Option<Expression>,
    pub ready_check: Option<String>,
    pub script: Option<String>,
    pub condor_config: Option<String>,
    #[serde(default)]
    pub attributes: BTreeMap<AttributeName, Attribute>,
}

pub fn read(text: &str) -> Result<File, Problem> {
    let parser = toml::Deserializer::parse(text).map_err(|error| Problem::from_toml(String::new(), &error))?;
    serde_path_to_error::deserialize(parser).map_err(|error| {
        let steps = error.path().iter().map(ToString::to_string);
        // toml's wrapper for positions shows up as a step of its own.
        let key = steps.filter(|step| !step.starts_with(['$', '['])).collect::<Vec<_>>().join(".");
        Problem::from_toml(key, error.inner())
    })
}
