//! Presumes the rights of a session whose client is offline. Without them, messages that its rules
//! forbid would fill its queue. They err towards allowing, since each message is checked again when it
//! is sent.

use super::api::{Identity, Permissions};
use super::{Admission, AuthChain, ClientIdentity, Grants};
use crate::model::{ClientId, LastLogin};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

const NO_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0));

/// What is known of a session without a connection.
pub struct AbsentClient {
    pub client_id: ClientId,
    /// The user that it authenticated as.
    pub owner: Option<Box<str>>,
    /// An imported session has none, nor has one from a log of format 1.
    pub last_login: Option<LastLogin>,
    /// This field and `grants` are not stored, so a restart loses them.
    pub listener: Option<u16>,
    pub grants: Grants,
}

/// The rights of an offline session, derived from the current rules without a new login.
pub struct Presumed {
    pub permissions: Option<Arc<dyn Permissions>>,
    pub reads_system: bool,
}

/// Returns the rights to apply to an offline session. `auth_chains` are those of all listeners, in
/// order.
pub fn presume(auth_chains: &[Arc<AuthChain>], client: &AbsentClient) -> Presumed {
    let own = client.listener.and_then(|listener| auth_chains.get(usize::from(listener)));
    let each = match own.and_then(|auth_chain| review(auth_chain, client)) {
        Some(admission) => Some(vec![admission]),
        None => {
            let each = auth_chains.iter().map(|auth_chain| admissions(auth_chain, client));
            each.collect::<Option<Vec<_>>>().map(|each| each.into_iter().flatten().collect())
        }
    };
    let Some(each) = each.filter(|each| !each.is_empty()) else {
        return Presumed { permissions: None, reads_system: true };
    };
    let reads_system = each.iter().any(|admission| admission.reads_system);
    let rules: Option<Vec<_>> = each.into_iter().map(|admission| admission.permissions).collect();
    let permissions = rules.and_then(|mut rules| match rules.len() {
        1 => rules.pop(),
        _ => Some(Arc::new(AnyOf(rules)) as _),
    });
    Presumed { permissions, reads_system }
}

impl AbsentClient {
    fn name(&self) -> Option<&str> {
        self.owner.as_deref().or_else(|| self.last_login.as_ref()?.claimed_name.as_deref())
    }

    /// Returns whether it could read `$SYS`. This substitutes for being local, which is not stored.
    fn read_system(&self) -> bool {
        self.last_login.as_ref().is_none_or(|login| login.reads_system)
    }
}

/// Returns what its last login would get now, if that would still be admitted.
fn review(auth_chain: &AuthChain, client: &AbsentClient) -> Option<Admission> {
    let identity = ClientIdentity {
        client_id: client.client_id.clone(),
        username: client.name().map(Box::from),
        address: NO_ADDRESS,
        is_local: client.read_system(),
        is_foreign_page: false,
        grants: client.grants.clone(),
    };
    auth_chain.review(identity).ok()
}

/// Returns what a new login through this chain could get, or `None` if that is unknown.
fn admissions(auth_chain: &AuthChain, client: &AbsentClient) -> Option<Vec<Admission>> {
    let client_id = client.client_id.as_str();
    let compute_rights = |user, grants: &[_]| {
        let identity = Identity { client_id, user, address: NO_ADDRESS };
        auth_chain.compute_rights(&identity, client.read_system(), grants, &[])
    };
    let Some(user) = client.owner.as_deref() else {
        let name = client.last_login.as_ref()?.claimed_name.as_deref();
        let mut each = vec![compute_rights(name, &[])];
        if name.is_some() && !auth_chain.trusts_names {
            each.push(compute_rights(None, &[]));
        }
        return Some(each);
    };
    // The authenticated name is stored, but not which of several links authenticated it.
    let links = auth_chain.revocable.iter();
    let with_list = links.clone().filter(|link| link.lists(client_id, user).is_some());
    let mut listing = links.filter(|link| link.lists(client_id, user) == Some(true));
    let link = listing.next().filter(|_| with_list.count() == auth_chain.links.len());
    let grant = link.and_then(|link| link.grant(client_id, user));
    (!auth_chain.trusts_names).then(|| vec![compute_rights(Some(user), grant.as_slice())])
}

struct AnyOf(Vec<Arc<dyn Permissions>>);

impl Permissions for AnyOf {
    fn may_publish(&self, topic: &str) -> bool {
        self.0.iter().any(|each| each.may_publish(topic))
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        self.0.iter().any(|each| each.may_subscribe(filter))
    }

    fn may_share(&self, name: &str, filter: &str) -> bool {
        self.0.iter().any(|each| each.may_share(name, filter))
    }

    fn may_receive(&self, topic: &str) -> bool {
        self.0.iter().any(|each| each.may_receive(topic))
    }
}
