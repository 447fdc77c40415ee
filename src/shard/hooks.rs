//! Where a shard calls interceptors, and what it tells observers.

use super::deliver::Outgoing;
use super::input::{Client, Handled};
use super::pause::Pause;
use super::{ConnectionKey, Effect, Shard};
use crate::access::bans::Bans;
use crate::access::hooks::{self, Action, Connection, Interceptor};
use crate::access::{Event, Observers};
use crate::codec::{PacketId, QoS, ReasonCode};
use crate::model::{ClientId, DropReason, EndReason, MessageBuf, MessageRef};
use std::sync::Arc;

/// What an embedding program has put into the broker's path.
#[derive(Default)]
pub struct Hooks {
    pub interceptors: Arc<[Arc<dyn Interceptor>]>,
    /// How long they may take, if any of them may block.
    pub intercept_timeout_ms: Option<u64>,
    pub observers: Observers,
    pub bans: Bans,
    pub users: crate::access::Users,
    /// Without them, the sessions of bridges and webhooks are left as they are.
    pub connectors: Option<super::ConnectorSettings>,
}

/// A message for interceptors that may block.
pub struct Interception {
    chain: Arc<[Arc<dyn Interceptor>]>,
    client: Connection,
    message: crate::model::Message,
    pub timeout_ms: u64,
}

/// The PUBLISH that a connection is parked for.
#[derive(Clone, Copy)]
pub struct Intercepted {
    qos: QoS,
    id: Option<PacketId>,
    pub due_ms: u64,
}

/// Which of the hooks there are, kept by each shard for its fast path.
#[derive(Clone, Copy)]
pub struct Hooked {
    pub intercepts: bool,
    pub lifecycle: bool,
    pub messages: bool,
}

impl Hooks {
    pub(super) fn summary(&self) -> Hooked {
        let (intercepts, lifecycle) = (!self.interceptors.is_empty(), !self.observers.is_empty());
        Hooked { intercepts, lifecycle, messages: self.observers.wants_messages() }
    }
}

impl Interception {
    /// `None` if an interceptor panics.
    pub fn run(self) -> Option<Action> {
        hooks::intercept(&self.chain, &self.client, self.message)
    }
}

impl Shard {
    /// Queues an event about a session's client, unless that is the embedding program itself.
    pub(super) fn observe(&mut self, session: u32, event: impl FnOnce(ClientId) -> Event) {
        let session = &self.sessions[session];
        if self.hooked.lifecycle && !session.embedded {
            self.events.push(event(session.client_id.clone()));
        }
    }

    pub(super) fn observe_message(
        &mut self,
        session: u32,
        message: MessageBuf,
        event: fn(ClientId, crate::model::Message) -> Event,
    ) {
        if self.hooked.messages {
            let message = crate::model::Message(self.for_hooks(message));
            self.observe(session, |id| event(id, message));
        }
    }

    /// Whether its messages go through the pool one at a time, so that ending it now would lose
    /// those that it has sent.
    pub fn is_intercepted_slowly(&self, key: ConnectionKey) -> bool {
        let session = self.connections.slot(key).and_then(|slot| self.connections[slot].session());
        self.shared.hooks.intercept_timeout_ms.is_some()
            && session.is_some_and(|session| !self.sessions[session].embedded)
    }

    /// Whether it has hung up, and will end by itself once interceptors have seen its last messages.
    pub(super) fn is_finishing(&self, slot: u32) -> bool {
        self.connections[slot].hung_up && self.is_intercepted_slowly(self.connections.key(slot))
    }

    /// A connection's start and end wait for the log, and later events wait behind them.
    pub(super) fn tell_observers(&mut self) {
        if self.events.is_empty() {
            return;
        }
        if self.events.iter().any(|event| matches!(event, Event::Connected(_) | Event::Ended(..))) {
            self.events_sync_point = self.gathered_sync_point();
        }
        let batches = self.shared.hooks.observers.prepare(&self.events);
        self.when_reached(self.events_sync_point, move || batches.send());
        self.events.clear();
        self.events.shrink_to(1024);
    }

    #[inline(never)]
    pub(super) fn intercept(
        &mut self,
        client: Client,
        message: &MessageRef,
        id: Option<PacketId>,
    ) -> Handled {
        let known =
            self.connections[client.slot].extra.as_ref().and_then(|extra| extra.hook_view.clone());
        let view = known
            .unwrap_or_else(|| Connection(self.presence_of(client.slot, client.session).into()));
        let (hooks, qos) = (&self.shared.hooks, message.qos);
        let message = crate::model::Message(self.for_hooks(message.to_message()));
        let extra = self.connections[client.slot].extra.get_or_insert_default();
        extra.hook_view = Some(view.clone());

        let Some(timeout_ms) = hooks.intercept_timeout_ms else {
            let action = self
                .counters
                .interceptions
                .time(|| hooks::intercept(&hooks.interceptors, &view, message));
            return self.apply_action(client, action, qos, id);
        };
        // Only a connection that is about to end is read while it is parked.
        if extra.intercepted.is_some() {
            self.count_drops(client.session, DropReason::Intercepted, 1);
            return Ok(None);
        }
        extra.intercepted = Some(Intercepted { qos, id, due_ms: self.now.ms + timeout_ms });
        let job =
            Interception { chain: hooks.interceptors.clone(), client: view, message, timeout_ms };
        self.effects.push_back(Effect::Intercept(self.connections.key(client.slot), job));
        self.rearm_connection(client.slot);
        Ok(Some(Pause::Interceptor))
    }

    pub(super) fn handle_intercepted(&mut self, key: ConnectionKey, action: Option<Action>) {
        let parked = self.connections.slot(key).and_then(|slot| {
            let connection = &mut self.connections[slot];
            let client = Client { slot, session: connection.session()? };
            Some((client, connection.extra.as_mut()?.intercepted.take()?))
        });
        let Some((client, Intercepted { qos, id, .. })) = parked else {
            return self.counters.count_drops(DropReason::Intercepted, 1);
        };
        match self.apply_action(client, action, qos, id) {
            Ok(Some(pause)) if !self.connections[client.slot].hung_up => {
                self.pause(client.slot, pause)
            }
            Ok(_) => self.resume(client.slot),
            Err(reason) => self.end_connection(client.slot, reason),
        }
    }

    /// `qos` and `id` are those of the client's PUBLISH, whatever has become of its message.
    fn apply_action(
        &mut self,
        client: Client,
        action: Option<Action>,
        qos: QoS,
        id: Option<PacketId>,
    ) -> Handled {
        if let Some(Action::Change(message)) = action {
            if self.disallowed_text(&message.0.view()).is_some() {
                self.count_drops(client.session, DropReason::Intercepted, 1);
                return Err(EndReason::HookFailed(
                    "an interceptor wrote a control character or a noncharacter",
                ));
            }
            let message = message.0.with_deadline_moved(-self.message_skew_ms());
            let taken =
                self.take_message(client, &mut Outgoing::from_body(&message, None), qos, id);
            self.flush_burst();
            return taken;
        }
        self.count_drops(client.session, DropReason::Intercepted, 1);
        action.ok_or(EndReason::HookFailed("an interceptor panicked, or too many wait for one"))?;
        id.into_iter().for_each(|id| self.acknowledge(client, qos, id, ReasonCode::SUCCESS, false));
        Ok(None)
    }
}
