//! What a login has granted a session, and the checks against it.

use super::Session;
use crate::access::api::Permissions;
use crate::access::{AbsentClient, Admission, ClientLimits, Grants, Presumed};
use crate::model::{Class, LastLogin, MessageRef, Origin, QueueCaps, guarded};
use crate::topic::{TopicFilter, TopicName};
use crate::wal::LogWriter;
use std::sync::Arc;

pub const NOT_ALLOWED: &str = "its rules do not allow it";

/// A longer topic is checked against the rules each time.
const REMEMBERED_TOPIC_BYTES_MAX: usize = 256;

/// A login, or the result of applying new rules to one.
pub struct NewLogin<'a> {
    /// Its permissions and grants move into the session.
    pub admission: &'a mut Admission,
    pub class: Class,
    /// `None` for an embedded connection.
    pub listener: Option<u16>,
    /// As the client gave it.
    pub username: Option<&'a str>,
}

/// Stays with the session while the client is away. Most anonymous clients have none.
#[derive(Default)]
pub(super) struct Rights {
    owner: Option<Box<str>>,
    /// The user name that the client of a persistent session gave, if it proved none.
    claimed_name: Option<Box<str>>,
    caps: QueueCaps,
    grants: Grants,
    /// They are presumed while the client is away, and all that is queued is checked when it is sent.
    permissions: Option<Arc<dyn Permissions>>,
    /// The topics last allowed, so that most messages skip the rules.
    last_published: Vec<u8>,
    last_received: Vec<u8>,
}

/// Where what is known of a session's last login comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LoginSource {
    Listener(u16),
    Embedded,
    Log,
    Unknown,
}

impl Rights {
    pub fn saved(owner: Option<Box<str>>, caps: QueueCaps) -> Option<Box<Self>> {
        Self { owner, caps, ..Self::default() }.boxed_unless_empty()
    }

    fn granted(admission: &mut Admission) -> Option<Box<Self>> {
        let ClientLimits { queue_messages, queue_bytes, .. } = admission.limits;
        let rights = Self {
            owner: admission.user.clone(),
            caps: QueueCaps { messages: queue_messages, bytes: queue_bytes },
            grants: admission.grants.take(),
            permissions: admission.permissions.take(),
            ..Self::default()
        };
        rights.boxed_unless_empty()
    }

    fn boxed_unless_empty(self) -> Option<Box<Self>> {
        let is_empty = self.owner.is_none()
            && self.caps == QueueCaps::default()
            && self.permissions.is_none()
            && self.grants.is_none();
        (!is_empty).then(|| Box::new(self))
    }
}

impl Session {
    /// Returns the user that it belongs to.
    pub fn owner(&self) -> Option<&str> {
        self.rights.as_ref()?.owner.as_deref()
    }

    /// Returns about how much memory its rights take.
    pub(super) fn rights_bytes(&self) -> usize {
        let Some(rights) = &self.rights else { return 0 };
        let names = [&rights.owner, &rights.claimed_name].into_iter().flatten();
        let rules_bytes = usize::from(rights.permissions.is_some()) * REMEMBERED_TOPIC_BYTES_MAX;
        size_of::<Rights>() + rules_bytes + names.map(|name| name.len()).sum::<usize>()
    }

    pub(super) fn claimed_name(&self) -> Option<&str> {
        self.rights.as_ref()?.claimed_name.as_deref()
    }

    #[inline]
    pub fn queue_caps(&self) -> QueueCaps {
        self.rights.as_ref().map(|rights| rights.caps).unwrap_or_default()
    }

    pub fn grants(&self) -> Grants {
        self.rights.as_ref()?.grants.clone()
    }

    pub fn permissions(&self) -> Option<Arc<dyn Permissions>> {
        self.rights.as_ref()?.permissions.clone()
    }

    pub fn reads_system(&self) -> bool {
        self.reads_system
    }

    /// Returns whether it has topic rules.
    #[inline(always)]
    pub fn is_restricted(&self) -> bool {
        self.rights.as_ref().is_some_and(|rights| rights.permissions.is_some())
    }

    #[inline(always)]
    pub fn may_publish(&mut self, topic: TopicName) -> bool {
        self.rights.as_deref_mut().is_none_or(|Rights { permissions, last_published, .. }| {
            check(permissions, last_published, topic, <dyn Permissions>::may_publish)
        })
    }

    #[inline(always)]
    pub fn may_receive(&mut self, message: &MessageRef) -> bool {
        (message.origin == Origin::Client || self.reads_system)
            && self.rights.as_deref_mut().is_none_or(
                |Rights { permissions, last_received, .. }| {
                    check(permissions, last_received, message.topic, <dyn Permissions>::may_receive)
                },
            )
    }

    /// Returns why it may not subscribe to this filter, if it may not.
    pub fn forbids(&self, filter: TopicFilter) -> Option<&'static str> {
        if let Some(rules) = self.rights.as_ref().and_then(|rights| rights.permissions.as_ref()) {
            let is_allowed = match filter.group() {
                Some(name) => ask(|| rules.may_share(name, filter.pattern())),
                None => ask(|| rules.may_subscribe(filter.pattern())),
            };
            if !is_allowed {
                return Some(NOT_ALLOWED);
            }
        }
        // It would get a share of the events, and they would be dropped.
        let shares_system = filter.group().is_some() && filter.pattern().starts_with("$SYS");
        (shares_system && !self.reads_system).then_some("only loopback clients may read $SYS")
    }

    /// Replaces the rights of a connected client, and logs them if what the log holds has changed.
    pub fn renew_login(&mut self, login: NewLogin, wal: &mut LogWriter) {
        let stored = |session: &Self| {
            let names =
                [session.owner(), session.claimed_name()].map(|name| name.map(str::to_owned));
            (session.class, session.reads_system, session.queue_caps(), names)
        };
        let before = stored(self);
        self.apply_login(login);
        if stored(self) != before {
            self.log_settings(wal);
        }
    }

    pub(super) fn apply_login(&mut self, login: NewLogin) {
        self.class = login.class;
        self.reads_system = login.admission.reads_system;
        self.rights = Rights::granted(login.admission);
        self.login_source = login.listener.map_or(LoginSource::Embedded, LoginSource::Listener);
        if self.is_persistent && login.admission.user.is_none() {
            self.set_claimed_name(login.username.map(Box::from));
        }
    }

    /// Takes on what the log has of its last login.
    pub fn restore_login(&mut self, login: LastLogin) {
        self.login_source = LoginSource::Log;
        self.reads_system = login.reads_system;
        self.set_claimed_name(login.claimed_name);
    }

    fn set_claimed_name(&mut self, name: Option<Box<str>>) {
        if name.is_some() {
            self.rights.get_or_insert_default().claimed_name = name;
        }
    }

    /// Returns what the rules need in order to presume its rights while its client is away.
    pub fn as_absent_client(&self) -> AbsentClient {
        let last_login = || LastLogin {
            claimed_name: self.claimed_name().map(Box::from),
            reads_system: self.reads_system,
        };
        AbsentClient {
            client_id: self.client_id.clone(),
            owner: self.owner().map(Box::from),
            last_login: (self.login_source != LoginSource::Unknown).then(last_login),
            listener: match self.login_source {
                LoginSource::Listener(listener) => Some(listener),
                LoginSource::Embedded | LoginSource::Log | LoginSource::Unknown => None,
            },
            grants: self.grants(),
        }
    }

    /// Takes on the rights that its absent client would get. Recovery works them out again, so they
    /// are not logged.
    pub fn presume(&mut self, presumed: Presumed) {
        self.reads_system = presumed.reads_system;
        if presumed.permissions.is_some() || self.rights.is_some() {
            let rights = self.rights.get_or_insert_default();
            rights.permissions = presumed.permissions;
            rights.last_published.clear();
            rights.last_received.clear();
        }
    }
}

#[inline]
fn check(
    permissions: &Option<Arc<dyn Permissions>>,
    last_allowed: &mut Vec<u8>,
    topic: TopicName,
    rule: fn(&dyn Permissions, &str) -> bool,
) -> bool {
    let Some(rules) = permissions else { return true };
    if *last_allowed == topic.as_bytes() {
        return true;
    }
    let is_allowed = ask(|| rule(&**rules, topic.as_str()));
    if is_allowed && topic.as_bytes().len() <= REMEMBERED_TOPIC_BYTES_MAX {
        topic.as_bytes().clone_into(last_allowed);
    }
    is_allowed
}

/// A rule that panics allows nothing.
fn ask(rule: impl FnOnce() -> bool) -> bool {
    guarded(rule).unwrap_or(false)
}
