//! The rules of Mosquitto's dynamic-security plugin: the first rule that matches decides, in the
//! order of a client's own roles and then those of its groups.

mod file;

pub use file::{AclType, DynsecFile};

use super::decide::is_reserved;
use super::line::{self, AclFilterError};
use super::{AclAction, Decision, Dialect};
use crate::access::api::Permissions;
use ahash::{AHashMap, AHashSet};
use compact_str::CompactString;
use file::{Defaults, Role, RoleName, RoleRule};
use std::cmp::Reverse;
use std::sync::Arc;

/// Indexes into `Roles::roles`, in the order in which the roles are checked.
type Order = Arc<[u32]>;

pub struct Roles {
    /// Each role's rules are in the order in which they are checked.
    roles: Vec<Role>,
    users: AHashMap<CompactString, Order>,
    anonymous: Order,
    defaults: Defaults,
    wildcards_cover_dollar: Option<bool>,
}

/// The roles, applied to one client.
pub struct ClientRoles {
    roles: Arc<Roles>,
    /// `None` for a user that the file does not list, who may do nothing.
    order: Option<Order>,
    client_id: CompactString,
    user: Option<CompactString>,
}

/// Why a dynamic-security file is not valid.
#[derive(Debug, thiserror::Error)]
pub enum RolesError {
    #[error("{redacted}")]
    Json { redacted: String },
    #[error("the {what} {name:?} is there twice; remove one")]
    Duplicate { what: &'static str, name: String },
    #[error("the role {role:?}: {source}")]
    Filter { role: String, source: AclFilterError },
}

impl Roles {
    pub fn new(file: &DynsecFile) -> Result<Self, RolesError> {
        let indexes = unique("role", file.roles.iter().map(|role| &*role.rolename))?;
        let groups = unique("group", file.groups.iter().map(|group| &*group.groupname))?;
        unique("client", file.clients.iter().map(|client| &*client.username))?;
        let ranked = |names: &[RoleName]| {
            let mut names: Vec<_> = names.iter().collect();
            names.sort_by_key(|&name| (Reverse(name.priority), &name.rolename));
            names
                .iter()
                .filter_map(|name| indexes.get(&*name.rolename).copied())
                .collect::<Vec<_>>()
        };
        let of_groups: Vec<_> = file.groups.iter().map(|group| ranked(&group.roles)).collect();
        let mut memberships: AHashMap<&str, Vec<_>> = AHashMap::new();
        for (group, roles) in file.groups.iter().zip(&of_groups) {
            for member in &group.clients {
                let rank = (Reverse(member.priority), &group.groupname, roles);
                memberships.entry(&member.username).or_default().push(rank);
            }
        }
        let users = file.clients.iter().map(|client| {
            let mut groups = memberships.remove(&*client.username).unwrap_or_default();
            groups.sort();
            let inherited = groups.into_iter().flat_map(|(.., roles)| roles).copied();
            (
                client.username.as_str().into(),
                ranked(&client.roles).into_iter().chain(inherited).collect(),
            )
        });
        let anonymous = file.anonymous_group.as_deref().and_then(|name| groups.get(name));
        Ok(Self {
            users: users.collect(),
            anonymous: anonymous.map_or(&[][..], |&at| &of_groups[at as usize]).into(),
            roles: file.roles.iter().cloned().map(in_order).collect::<Result<_, _>>()?,
            defaults: file.defaults,
            wildcards_cover_dollar: file.wildcards_cover_dollar,
        })
    }

    pub fn name(&self, role: u32) -> Option<&str> {
        Some(&self.roles.get(role as usize)?.rolename)
    }
}

fn unique<'a>(
    what: &'static str,
    names: impl Iterator<Item = &'a str>,
) -> Result<AHashMap<&'a str, u32>, RolesError> {
    let mut indexes = AHashMap::new();
    for (name, index) in names.zip(0..) {
        if indexes.insert(name, index).is_some() {
            return Err(RolesError::Duplicate { what, name: name.into() });
        }
    }
    Ok(indexes)
}

fn in_order(mut role: Role) -> Result<Role, RolesError> {
    for rule in &role.acls {
        line::check_filter(&rule.topic)
            .map_err(|source| RolesError::Filter { role: role.rolename.clone(), source })?;
    }
    let mut seen = AHashSet::new();
    role.acls.retain(|rule| seen.insert((rule.acltype, rule.topic.clone())));
    // A literal goes before every pattern, whatever its priority.
    role.acls
        .sort_by_key(|rule| (rule.acltype != AclType::SubscribeLiteral, Reverse(rule.priority)));
    Ok(role)
}

impl ClientRoles {
    pub fn new(roles: Arc<Roles>, client_id: &str, user: Option<&str>) -> Self {
        let order = user.map_or(Some(&roles.anonymous), |user| roles.users.get(user)).cloned();
        Self { roles, order, client_id: client_id.into(), user: user.map(CompactString::from) }
    }

    /// Decides on a topic or a filter. A filter includes its `$share/NAME/` prefix.
    pub fn decide(&self, action: AclAction, topic: &str) -> Decision {
        if action != AclAction::Subscribe && is_reserved(Dialect::DynamicSecurity, action, topic) {
            return Decision::Reserved;
        }
        let Some(order) = &self.order else { return Decision::Unmatched };
        for &index in order.iter() {
            let role = &self.roles.roles[index as usize];
            let is_barred = role.allowwildcardsubs == Some(false) && topic.contains(['+', '#']);
            if is_barred {
                return Decision::ByRole { allowed: false, role: Some(index) };
            }
            if let Some(rule) = role.acls.iter().find(|rule| self.applies(rule, action, topic)) {
                let allowed = rule.allow;
                return Decision::ByRole { allowed, role: Some(index) };
            }
        }
        let allowed = match action {
            _ if topic.starts_with("$CONTROL") => false,
            AclAction::Publish => self.roles.defaults.publish_client_send,
            AclAction::Receive => self.roles.defaults.publish_client_receive,
            AclAction::Subscribe => self.roles.defaults.subscribe,
        };
        Decision::ByRole { allowed, role: None }
    }

    fn applies(&self, rule: &RoleRule, action: AclAction, topic: &str) -> bool {
        let hidden = topic.starts_with('$') && !rule.topic.starts_with('$');
        match (rule.acltype, action) {
            (AclType::SubscribeLiteral, AclAction::Subscribe) => rule.topic == topic,
            (AclType::SubscribePattern, AclAction::Subscribe) => {
                (!hidden || self.roles.wildcards_cover_dollar.unwrap_or(!rule.allow))
                    && self.covers(&rule.topic, topic)
            }
            (AclType::PublishClientSend, AclAction::Publish)
            | (AclType::PublishClientReceive, AclAction::Receive) => {
                !hidden && self.covers(&rule.topic, topic)
            }
            _ => false,
        }
    }

    /// Returns whether the rule matches everything that `topic`, which may be a filter, matches.
    fn covers(&self, rule: &str, topic: &str) -> bool {
        let mut levels = topic.split('/');
        let names = |name: Option<&str>, level| name == Some(level) && !matches!(level, "" | "+");
        for wanted in rule.split('/') {
            let matches = match (wanted, levels.next()) {
                ("#", _) => return true,
                (_, None | Some("#")) => false,
                ("+", _) => true,
                ("%c", Some(level)) => names(Some(&self.client_id), level),
                ("%u", Some(level)) => names(self.user.as_deref(), level),
                (_, Some(level)) => wanted == level,
            };
            if !matches {
                return false;
            }
        }
        levels.next().is_none()
    }
}

impl Permissions for ClientRoles {
    fn may_publish(&self, topic: &str) -> bool {
        self.decide(AclAction::Publish, topic).allows()
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        self.decide(AclAction::Subscribe, filter).allows()
    }

    fn may_share(&self, name: &str, filter: &str) -> bool {
        self.may_subscribe(&format!("$share/{name}/{filter}"))
    }

    fn may_receive(&self, topic: &str) -> bool {
        self.decide(AclAction::Receive, topic).allows()
    }
}
