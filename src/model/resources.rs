//! What a job needs or a slot has ([`Resources`]), and what limits count ([`Usage`]).

use std::{
    fmt,
    iter::Sum,
    ops::{Add, AddAssign, Sub},
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{MiB, counted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Workers,
    Cpus,
    Memory,
    Disk,
    Gpus,
}

impl Dimension {
    /// An amount with its unit, such as `8 CPUs`.
    pub fn amount(self, count: u64) -> String {
        match self {
            Self::Workers => counted(count, "worker"),
            Self::Cpus => counted(count, "CPU"),
            Self::Memory => format!("{} of memory", MiB(count)),
            Self::Disk => format!("{} of disk", MiB(count)),
            Self::Gpus => counted(count, "GPU"),
        }
    }
}

/// Declares four amounts, with arithmetic that acts on each and never wraps.
macro_rules! amounts {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $dimension:ident),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        pub struct $name { $(pub $field: u64),* }

        impl $name {
            pub const NONE: Self = Self { $($field: 0),* };
            pub const UNLIMITED: Self = Self { $($field: u64::MAX),* };

            pub fn amounts(self) -> [(Dimension, u64); 4] {
                [$((Dimension::$dimension, self.$field)),*]
            }

            /// Zero for a dimension that this type does not have.
            pub fn get(self, dimension: Dimension) -> u64 {
                match dimension {
                    $(Dimension::$dimension => self.$field,)*
                    _ => 0,
                }
            }

            pub fn combine(self, other: Self, rule: impl Fn(u64, u64) -> u64) -> Self {
                Self { $($field: rule(self.$field, other.$field)),* }
            }

            pub fn times(self, count: u64) -> Self {
                Self { $($field: self.$field.saturating_mul(count)),* }
            }

            /// The first dimension in which this is more than `bound`: this amount, then the bound.
            pub fn excess_over(self, bound: Self) -> Option<(Dimension, u64, u64)> {
                $(if self.$field > bound.$field {
                    return Some((Dimension::$dimension, self.$field, bound.$field));
                })*
                None
            }

            pub fn fits_in(self, bound: Self) -> bool {
                self.excess_over(bound).is_none()
            }
        }

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                self.combine(other, u64::saturating_add)
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                self.combine(other, u64::saturating_sub)
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
                parts.fold(Self::default(), Add::add)
            }
        }
    };
}

amounts! {
    /// Memory and disk are in MiB.
    Resources { cpus: Cpus, memory: Memory, disk: Disk, gpus: Gpus }
}

amounts! {
    /// Memory is in MiB. As a limit, `u64::MAX` leaves a dimension unbounded.
    Usage { cpus: Cpus, memory: Memory, gpus: Gpus, workers: Workers }
}

impl Usage {
    /// What one worker of this flavor size is charged.
    pub fn of_worker(size: Resources) -> Self {
        Self { workers: 1, cpus: size.cpus, memory: size.memory, gpus: size.gpus }
    }

    pub fn of_task(shape: Resources) -> Self {
        Self { workers: 0, ..Self::of_worker(shape) }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.amounts().into_iter().filter(|&(_, count)| count > 0);
        f.write_str(&named.map(|(dimension, count)| dimension.amount(count)).collect::<Vec<_>>().join(", "))
    }
}

/// A limit as JSON shows it: `null` where there is none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Bounds {
    pub cpus: Option<u64>,
    pub memory: Option<u64>,
    pub gpus: Option<u64>,
    pub workers: Option<u64>,
}

impl Bounds {
    pub fn get(self, dimension: Dimension) -> Option<u64> {
        match dimension {
            Dimension::Cpus => self.cpus,
            Dimension::Memory => self.memory,
            Dimension::Gpus => self.gpus,
            Dimension::Workers => self.workers,
            Dimension::Disk => None,
        }
    }
}

impl From<Usage> for Bounds {
    fn from(limit: Usage) -> Self {
        let [cpus, memory, gpus, workers] = limit.amounts().map(|(_, n)| (n < u64::MAX).then_some(n));
        Self { cpus, memory, gpus, workers }
    }
}

impl From<Bounds> for Usage {
    fn from(Bounds { cpus, memory, gpus, workers }: Bounds) -> Self {
        let [cpus, memory, gpus, workers] = [cpus, memory, gpus, workers].map(|most| most.unwrap_or(u64::MAX));
        Self { cpus, memory, gpus, workers }
    }
}
