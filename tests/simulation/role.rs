//! The parts that clients play, and the rules that hold for some of them.

use batonmq::Permissions;
use std::sync::Arc;

/// How many retained messages the librarian publishes.
pub const SHELVES: usize = 12;
/// How long the hoarder's messages last.
pub const HOARD_S: u32 = 600;
/// The one topic that the outsider may read.
pub const OUTSIDERS_TOPIC: &str = "data/publisher0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Numbered messages at any QoS on `data/ID`.
    Publisher,
    Subscriber,
    /// A subscriber whose rules forbid everything for a while, now and then.
    Tenant,
    /// A subscriber with a clean session.
    Viewer,
    /// Of the shared group.
    Member,
    /// A member with a clean session.
    Helper,
    /// A member that may read only one of the group's topics.
    Outsider,
    /// Rising retained values on `kept/ID`.
    Keeper,
    /// Subscribes to the keepers' topics again and again, in a clean session.
    Latecomer,
    /// Retains a message on each `shelf/N`, before the others begin.
    Librarian,
    /// Fills the store with retained messages, which expire after the run.
    Hoarder,
    /// Subscribes to the shelves once, in a persistent session.
    Collector,
    /// Shares its client id with others, and keeps a retained status.
    Rival,
    /// Watches the rivals' status and presence events.
    Observer,
    /// Watches presence events in a clean session.
    Watcher,
    /// Reads the retained messages at the end.
    Auditor,
}

impl Role {
    pub fn is_persistent(self) -> bool {
        use Role::*;
        matches!(self, Publisher | Subscriber | Tenant | Member | Outsider | Collector | Observer)
    }

    pub fn is_member(self) -> bool {
        matches!(self, Self::Member | Self::Helper | Self::Outsider)
    }

    /// What it subscribes to when its session is new, and at which QoS.
    pub fn filters(self) -> (&'static [&'static str], u8) {
        match self {
            Self::Subscriber | Self::Tenant => (&["data/#", "data/+"], 2),
            Self::Viewer => (&["data/#"], 2),
            Self::Member | Self::Outsider => (&["$share/group/data/#"], 2),
            // MQTT forbids sending another member what one has been sent at QoS 2.
            Self::Helper => (&["$share/group/data/#"], 1),
            Self::Latecomer => (&["kept/+"], 1),
            Self::Collector => (&["shelf/#"], 1),
            Self::Observer => (&["status/+", "$SYS/brokers/+/clients/+/+"], 1),
            Self::Watcher => (&["$SYS/brokers/+/clients/+/connected"], 0),
            Self::Auditor => (&["status/+", "kept/+"], 0),
            Self::Publisher | Self::Keeper | Self::Librarian | Self::Hoarder | Self::Rival => {
                (&[], 0)
            }
        }
    }
}

/// `has_typo` says whether the rules are wrong for the tenant now.
pub fn permissions(client_id: &str, has_typo: bool) -> Option<Arc<dyn Permissions>> {
    match client_id {
        "outsider0" => Some(Arc::new(Reads(Some(OUTSIDERS_TOPIC)))),
        "tenant0" if has_typo => Some(Arc::new(Reads(None))),
        _ => None,
    }
}

/// With a topic, every SUBSCRIBE is granted, as by Mosquitto.
struct Reads(Option<&'static str>);

impl Permissions for Reads {
    fn may_publish(&self, _: &str) -> bool {
        false
    }

    fn may_subscribe(&self, _: &str) -> bool {
        self.0.is_some()
    }

    fn may_receive(&self, topic: &str) -> bool {
        self.0 == Some(topic)
    }
}
