//! HTCondor's configuration: this host's, and the negotiator's limits and quotas.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;

use super::{Pool, ad::Ad, hook, tool::Tools};
use crate::model::{Daemons, Negotiator, ScheddAd, ScheddName, seconds};

/// What a local worker takes from this host, so that it finds its programs and its network.
const INHERITED: [&str; 13] = [
    "RELEASE_DIR",
    "BIN",
    "SBIN",
    "LIB",
    "LIBEXEC",
    "CONDOR_IDS",
    "NETWORK_INTERFACE",
    "BIND_ALL_INTERFACES",
    "ENABLE_IPV4",
    "ENABLE_IPV6",
    "NO_DNS",
    "DEFAULT_DOMAIN_NAME",
    "TRUST_DOMAIN",
];

/// Values with their macros expanded. Names ignore case.
#[derive(Clone, Debug, Default)]
pub struct Settings(Ad);

impl Settings {
    pub(super) async fn of_host(tools: &Tools) -> Result<Self> {
        Self::read(
            tools,
            &[],
            &format!(
                "^(COLLECTOR_HOST|UID_DOMAIN|FULL_HOSTNAME|SCHEDD_NAME|JOB_QUEUE_LOG|SEC_TOKEN_ISSUER_KEY|{})$",
                INHERITED.join("|")
            ),
        )
        .await
    }

    pub(super) async fn read(tools: &Tools, daemon: &[&str], pattern: &str) -> Result<Self> {
        let dump = tools.run("condor_config_val", &[daemon, &["-dump", pattern, "-expand"]].concat()).await?;
        Ok(Self(Ad::parse(&dump)))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.expression(name).map(str::trim).filter(|value| !value.is_empty())
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &str> {
        self.0.entries().map(|(_, value)| value.trim())
    }

    pub fn inherited(&self) -> impl Iterator<Item = (&str, &str)> {
        INHERITED.into_iter().filter_map(|name| Some((name, self.get(name)?)))
    }

    fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value.starts_with(['t', 'T', '1']))
    }

    /// A limit or quota that is an expression is left out, and so is a dynamic quota, which grows
    /// with the pool. The watch for unmatched jobs covers those.
    fn negotiator(&self) -> Negotiator {
        let numbers = self.0.entries().filter_map(|(name, value)| Some((name, value.trim().parse::<f64>().ok()?)));
        let (mut limits, mut default_limits) = (BTreeMap::new(), BTreeMap::new());
        for (name, number) in numbers {
            if let Some(set) = name.strip_prefix("concurrency_limit_default") {
                default_limits.insert(set.trim_start_matches('_').to_owned(), number);
            } else if let Some(limit) = name.strip_suffix("_limit") {
                limits.insert(limit.to_owned(), number);
            }
        }
        let groups = self.get("GROUP_NAMES").unwrap_or_default().split([',', ' ']);
        let quotas = groups.filter_map(|group| {
            let is_set = |knob: &str| self.flag(&format!("{knob}_{group}")).or(self.flag(knob)).unwrap_or(false);
            let is_firm = !is_set("GROUP_ACCEPT_SURPLUS") && !is_set("GROUP_AUTOREGROUP");
            Some((group.to_lowercase(), self.0.count(&format!("GROUP_QUOTA_{group}")).filter(|_| is_firm)?))
        });
        Negotiator {
            cycle: self.0.count("NEGOTIATOR_INTERVAL").map(seconds),
            limits,
            default_limits,
            quotas: quotas.collect(),
        }
    }
}

impl Pool {
    pub async fn daemons(&self) -> Result<Daemons> {
        let attributes = format!("Name,Machine,MaxJobsRunning,{}", hook::ADVERTISED);
        let ads = self.tools.query("condor_status", &["-schedd"], "true", &attributes).await?;
        let schedd = |ad: &Ad| {
            let schedd = ScheddAd {
                host: ad.text("Machine").unwrap_or_default().to_lowercase(),
                max_running: ad.count("MaxJobsRunning").unwrap_or(u64::MAX),
                hook: hook::state(&self.policy, ad),
            };
            Some((ad.text("Name")?.into(), schedd))
        };
        Ok(Daemons { schedds: ads.iter().filter_map(schedd).collect() })
    }

    /// The schedd that this host would have, and the file that it writes each change of its queue to.
    pub fn own_schedd(&self) -> Option<(ScheddName, &Path)> {
        let host = self.host.get("FULL_HOSTNAME")?;
        let name = match self.host.get("SCHEDD_NAME") {
            None => host.to_owned(),
            Some(name) if name.contains('@') => name.to_owned(),
            Some(name) => format!("{name}@{host}"),
        };
        Some((name.into(), Path::new(self.host.get("JOB_QUEUE_LOG")?)))
    }

    pub async fn negotiator(&self) -> Result<Negotiator> {
        let (settings, ads) = tokio::try_join!(
            Settings::read(&self.tools, &["-negotiator"], "_LIMIT$|^CONCURRENCY_LIMIT_|^GROUP_|^NEGOTIATOR_INTERVAL$"),
            self.tools.query("condor_status", &["-negotiator"], "true", "LastNegotiationCycleDuration0"),
        )?;
        let longest = ads.iter().filter_map(|ad| ad.count("LastNegotiationCycleDuration0")).max().unwrap_or(0);
        let negotiator = settings.negotiator();
        Ok(Negotiator { cycle: negotiator.cycle.map(|interval| interval + seconds(longest)), ..negotiator })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_firm_quotas_and_plain_limits_hold_jobs_back() {
        let dump = "# from the negotiator\nXSW_LIMIT = 3\nODD_LIMIT = 1+2\nCONCURRENCY_LIMIT_DEFAULT = 50\n\
                    CONCURRENCY_LIMIT_DEFAULT_SMALL = 25\nGROUP_NAMES = a, b c.Prod,d\nGROUP_QUOTA_a = 4\n\
                    GROUP_QUOTA_b = 5\nGROUP_ACCEPT_SURPLUS_b = True\nGROUP_QUOTA_c.Prod = 6\nGROUP_QUOTA_DYNAMIC_d = 0.5";
        let negotiator = Settings(Ad::parse(dump)).negotiator();
        assert_eq!(["xsw", "small.x", "other"].map(|name| negotiator.limit(name)), [3.0, 25.0, 50.0].map(Some));
        assert_eq!(Vec::from_iter(negotiator.quotas), [("a".into(), 4), ("c.prod".into(), 6)]);
    }
}
