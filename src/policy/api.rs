//! The HTTP interface's settings, and who has which role.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    path::{Path, PathBuf},
};

use super::{
    Group, Member, Policy,
    error::Problem,
    file,
    groups::no_such_group,
    resolve::{count, refuse, text},
    socket::socket,
    values::{Line, Name},
};
use crate::{
    http::is_private,
    model::{GroupName, Principal},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Api {
    pub listen: SocketAddr,
    pub socket: PathBuf,
    /// Where browsers reach the web page, if not at `listen`.
    pub url: Option<String>,
    /// The certificate and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub requests_per_second: u64,
    pub admins: Vec<Member>,
    pub issuers: BTreeMap<String, Issuer>,
}

/// Of OIDC or WLCG tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Issuer {
    pub url: String,
    pub audiences: Vec<String>,
    pub groups_claim: String,
    pub cacert: Option<PathBuf>,
    /// From values of the claim.
    pub members: BTreeMap<String, GroupName>,
    pub managers: BTreeMap<String, GroupName>,
    pub admins: Vec<String>,
}

impl Api {
    pub(super) fn new(
        (listen, stated_socket, written): (Option<SocketAddr>, Option<PathBuf>, file::Api),
        directory: &Path,
        database: &Path,
        groups: &BTreeMap<GroupName, Group>,
    ) -> Result<Self, Problem> {
        let listen = listen.unwrap_or(([127, 0, 0, 1], 8470).into());
        let half = [
            ("tls_cert", written.tls_key.is_none() && written.tls_cert.is_some()),
            ("tls_key", written.tls_cert.is_none() && written.tls_key.is_some()),
        ];
        refuse("api", &half, "give both tls_cert and tls_key")?;
        refuse("api", &[("requests_per_second", count(written.requests_per_second) == Some(0))], "must be at least 1")?;
        let tls = written.tls_cert.zip(written.tls_key).map(|(cert, key)| (directory.join(cert), directory.join(key)));
        if !listen.ip().is_loopback() && tls.is_none() && written.behind_proxy != Some(true) {
            let how = "set api.tls_cert and api.tls_key, or api.behind_proxy = true if a proxy ends TLS";
            return Err(Problem::at("listen", format!("plain HTTP off loopback would expose tokens; {how}")));
        }
        let url = text(written.url);
        let is_unsafe = url.as_ref().is_some_and(|url| !url.parse().is_ok_and(|url| is_private(&url)));
        refuse("api", &[("url", is_unsafe)], "expected an https:// URL")?;
        let issuers = written
            .issuer
            .into_iter()
            .map(|(Name(name), issuer)| Ok((name.clone(), Issuer::new(&name, issuer, directory, groups)?)));
        Ok(Self {
            listen,
            socket: socket(stated_socket, directory, database),
            url,
            tls,
            requests_per_second: count(written.requests_per_second).unwrap_or(50),
            admins: written.admins.unwrap_or_default(),
            issuers: issuers.collect::<Result<_, _>>()?,
        })
    }
}

impl Issuer {
    fn new(
        name: &str,
        written: file::Issuer,
        directory: &Path,
        groups: &BTreeMap<GroupName, Group>,
    ) -> Result<Self, Problem> {
        let table = format!("api.issuer.{name}");
        let is_safe = written.url.0.parse().is_ok_and(|url| is_private(&url));
        refuse(&table, &[("url", !is_safe)], "expected an https:// URL, exactly as the tokens' `iss` has it")?;
        refuse(
            &table,
            &[("audiences", written.audiences.is_empty())],
            "name at least one, or any service's token would do",
        )?;
        let mapped = |key: &str, map: BTreeMap<String, Name>| {
            let known = |(value, Name(group)): (String, Name)| match groups.contains_key(&*group) {
                true => Ok((value, group.into())),
                false => Err(Problem::at(format!("{table}.{key}"), no_such_group(&group, groups))),
            };
            map.into_iter().map(known).collect::<Result<_, _>>()
        };
        Ok(Self {
            url: written.url.0,
            audiences: written.audiences.into_iter().map(|Line(audience)| audience).collect(),
            groups_claim: text(written.groups_claim).unwrap_or("wlcg.groups".into()),
            cacert: written.cacert.map(|path| directory.join(path)),
            members: mapped("members", written.members)?,
            managers: mapped("managers", written.managers)?,
            admins: written.admins,
        })
    }

    pub fn principal(&self, name: String, values: &[&str]) -> Principal {
        let groups =
            |map: &BTreeMap<String, GroupName>| values.iter().filter_map(|value| map.get(*value)).cloned().collect();
        let is_admin = self.admins.iter().any(|admin| values.contains(&admin.as_str()));
        Principal {
            name,
            is_admin,
            is_by_link: false,
            manages: groups(&self.managers),
            member_of: groups(&self.members),
        }
    }
}

impl Policy {
    /// An account of this host, whose pool has this domain.
    pub fn principal(&self, name: &str, domain: &str, unix_groups: &BTreeSet<String>) -> Principal {
        let is_in = |members: &[Member]| {
            members.iter().any(|member| match member {
                Member::User(user) => {
                    user.name == name && user.domain.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(domain))
                }
                Member::UnixGroup(group) => unix_groups.contains(group),
            })
        };
        let groups = |list: fn(&Group) -> &[Member]| -> BTreeSet<_> {
            self.groups.iter().filter(|(_, group)| is_in(list(group))).map(|(name, _)| name.clone()).collect()
        };
        let mut member_of = groups(|group| &group.members);
        member_of.extend(self.hook.fallback_group.clone().filter(|_| member_of.is_empty()));
        Principal {
            name: name.into(),
            is_admin: is_in(&self.api.admins),
            is_by_link: false,
            manages: groups(|group| &group.managers),
            member_of,
        }
    }
}
