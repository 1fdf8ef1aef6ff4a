//! Names and fingerprints, each with a type of its own.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(transparent)]
        #[schema(value_type = String)]
        pub struct $name(Arc<str>);

        impl<T: Into<String>> From<T> for $name {
            fn from(name: T) -> Self {
                Self(name.into().into())
            }
        }

        impl Ord for $name {
            fn cmp(&self, other: &Self) -> Ordering {
                if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.cmp(&other.0) }
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $name {
            // Most names that are equal are one allocation, and `Arc<str>` does not look at that.
            fn eq(&self, other: &Self) -> bool {
                Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
            }
        }

        impl Hash for $name {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.0.hash(state);
            }
        }

        impl Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

names! {
    /// Marks this broker's servers and workers' ads. It comes from the configuration.
    BrokerName,
    GroupName,
    SiteName,
    FlavorName,
    ScheddName,
    DatasetName,
    /// Of a request that a person has filed.
    FiledId,
    /// Unique, and chosen before the server exists. It is also the server's name and host name.
    WorkerName,
    /// The site's own id for a server.
    ServerId,
    /// A ClassAd in HTCondor's long form. Only the pool adapter looks inside.
    AdText,
    /// A fingerprint of everything that goes into a worker: image, network, script and settings.
    RecipeId,
}

/// Identical idle jobs on one schedd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassId(pub u64);

/// Slots that accept the same jobs when they are empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KindId(pub u64);

/// A hash that is the same in every release, since some are stored and some name servers.
pub fn fingerprint<S: AsRef<str>>(parts: impl IntoIterator<Item = S>) -> u64 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref());
        hash.update([0]);
    }
    u64::from_be_bytes(*hash.finalize().first_chunk().expect("it has 32 bytes"))
}

/// One flavor at one site for one group: something that can be booted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct OfferKey {
    pub group: GroupName,
    pub site: SiteName,
    pub flavor: FlavorName,
}

impl OfferKey {
    /// No flavor's name can start so.
    const TASK: &str = "(task)";

    /// Room on a cluster for a task of this size.
    pub fn for_tasks(group: &GroupName, site: &SiteName, shape: super::Resources) -> Self {
        Self { group: group.clone(), site: site.clone(), flavor: format!("{} {shape}", Self::TASK).into() }
    }

    pub fn is_for_tasks(&self) -> bool {
        self.flavor.starts_with(Self::TASK)
    }
}
