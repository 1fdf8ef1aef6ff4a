//! Who is asking, and what they may do.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{GroupName, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Member,
    Manager,
    Admin,
}

/// Whoever has signed in is at least a viewer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Principal {
    pub name: String,
    pub is_admin: bool,
    /// It has come with a link to the web page, and must not be able to outlast that.
    #[serde(skip)]
    pub is_by_link: bool,
    pub manages: BTreeSet<GroupName>,
    pub member_of: BTreeSet<GroupName>,
}

impl Principal {
    /// With no group, only an admin is more than a viewer.
    pub fn role(&self, group: Option<&GroupName>) -> Role {
        match group {
            _ if self.is_admin => Role::Admin,
            Some(group) if self.manages.contains(group) => Role::Manager,
            Some(group) if self.member_of.contains(group) => Role::Member,
            _ => Role::Viewer,
        }
    }

    /// Whether they may see a job's command and outputs, and pause or cancel it.
    pub fn controls(&self, group: &GroupName, submitter: &str) -> bool {
        self.role(Some(group)) >= if self.name == submitter { Role::Member } else { Role::Manager }
    }
}

/// An API token, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub groups: BTreeSet<GroupName>,
    /// Set for a sign-in to the web page, which has whatever roles the account with this uid has at the time.
    pub account: Option<u32>,
    pub by: String,
    pub created: Timestamp,
    pub expires: Timestamp,
}

impl Token {
    /// The name that whoever holds it goes by.
    pub fn holder(name: &str) -> String {
        format!("token {name}")
    }
}

impl From<Token> for Principal {
    fn from(Token { name, role, groups, .. }: Token) -> Self {
        let groups = |wanted| if role == wanted { groups.clone() } else { BTreeSet::new() };
        Self {
            name: Token::holder(&name),
            is_admin: role == Role::Admin,
            is_by_link: false,
            manages: groups(Role::Manager),
            member_of: groups(Role::Member),
        }
    }
}
