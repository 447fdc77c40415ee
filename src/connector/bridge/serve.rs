//! A bridge while it is up: from the remote's CONNACK until both connections are closed.

use super::config::{BridgeConfig, INFLIGHT_MAX};
use super::deferred::DeferredMessages;
use super::error::CloseReason;
use super::forwarder::{Forwarder, ForwarderParts};
use super::handshake::Handshake;
use super::local_side::LocalSide;
use super::relay::BridgeRelay;
use crate::client::connection::{
    ConnectionError, LocalConnection, Negotiated, PoisonDetector, Poller, RemoteConnection,
};
use crate::codec::{PacketId, ServerPacket, Version};
use crate::connector::LocalError;
use std::mem;
use std::time::{Duration, Instant};

/// How long a stop or a reconnect waits for acknowledgements, which spare the next connection some
/// duplicates, and then for each connection to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Forwards until either connection ends. `awaited_state` tells whether the remote had yet to
/// answer the state message then.
pub fn serve(
    config: &BridgeConfig,
    local_side: &mut LocalSide,
    detectors: &mut [PoisonDetector; 2],
    deferred: &mut DeferredMessages,
    remote: RemoteConnection,
    awaited_state: &mut bool,
) -> CloseReason {
    let window = config.connect.inflight.min(remote.negotiated.window);
    deferred.begin();
    // Deferred messages are in flight here and not at the remote, whose window may be small.
    let local_window = if deferred.ever_deferred() { INFLIGHT_MAX } else { window };
    let joined = note_remote_session(config, local_side, &remote.negotiated).and_then(|()| {
        let mut local =
            local_side.node.resume(&config.local_id, local_window, &mut local_side.poller)?;
        Ok((find_spare_id(&mut local, &mut local_side.poller)?, local))
    });
    let (spare_id, local) = match joined {
        Ok((_, local)) if !local.negotiated.session_present => {
            local_side.is_prepared = false;
            return CloseReason::Local(LocalError::SessionEnded);
        }
        Ok(joined) => joined,
        Err(error) => return CloseReason::Local(error),
    };
    let [outbound_detector, inbound_detector] = detectors;
    let mut target = remote.negotiated;
    target.window = window;
    target.retain_available &= config.outgoing_retain;
    let outbound = Forwarder::new(
        format!("bridge {:?}, outbound", config.name),
        ForwarderParts {
            rules: &config.outbound,
            detector: outbound_detector,
            deferred: config.keeps_refused.then_some(deferred),
            source_version: Version::V5,
            target,
        },
    );
    let inbound = Forwarder::new(
        format!("bridge {:?}, inbound", config.name),
        ForwarderParts {
            rules: &config.inbound,
            detector: inbound_detector,
            deferred: None,
            source_version: config.connect.version,
            target: local.negotiated,
        },
    );
    let mut relay = BridgeRelay { local, remote, outbound, inbound, answers: Vec::new() };
    relay.outbound.detector().begin(&mut relay.remote.stream.output);
    relay.inbound.detector().begin(&mut relay.local.stream.output);
    let mut handshake = Some(Handshake::begin(config, &mut local_side.state, &mut relay, spare_id));
    let mut reconnect_since = None;
    let end = loop {
        if let Err(end) = turn(config, local_side, &mut relay, &mut handshake, &mut reconnect_since)
        {
            break end;
        }
    };
    *awaited_state = handshake.is_some_and(|handshake| handshake.awaits_state());
    close(config, local_side, relay, &end);
    end
}

/// Saves a new remote session and new filters in the state. This has to come before subscribing at
/// the remote.
fn note_remote_session(
    config: &BridgeConfig,
    local_side: &mut LocalSide,
    negotiated: &Negotiated,
) -> Result<(), LocalError> {
    let before = local_side.state.clone();
    let peer = format!("{} {}", local_side.status.lock().url, config.connect.client_id);
    if !negotiated.session_present || local_side.state.peer != peer {
        local_side.state.settled.clear();
    }
    local_side.state.peer = peer;
    local_side.state.remote.extend(config.inbound.filters());
    if local_side.state == before { Ok(()) } else { local_side.save(config) }
}

/// Returns a packet id that is far from those which the session has in flight. These count up from
/// the first that is resent, and if there are none, PINGRESP comes first.
fn find_spare_id(
    local: &mut LocalConnection,
    poller: &mut Poller,
) -> Result<PacketId, ConnectionError> {
    local.negotiated.encoder.pingreq(&mut local.stream.output);
    // The packet stays in the input, to be forwarded.
    let frame = local.stream.await_frame(local.reply_deadline(), poller)?;
    let first = match ServerPacket::decode(frame, Version::V5)? {
        ServerPacket::Publish(publish) => publish.id,
        ServerPacket::Ack(pubrel) => Some(pubrel.id),
        _ => None,
    };
    Ok(first.and_then(|id| PacketId::new(id.get() ^ 0x8000)).unwrap_or(PacketId::MAX))
}

fn turn(
    config: &BridgeConfig,
    local_side: &mut LocalSide,
    relay: &mut BridgeRelay,
    handshake: &mut Option<Handshake>,
    reconnect_since: &mut Option<Instant>,
) -> Result<(), CloseReason> {
    let stop_at = reconnect_since.or(local_side.poller.stopped_at()).map(|at| at + CLOSE_TIMEOUT);
    relay.outbound.is_paused = stop_at.is_some() || handshake.is_some();
    relay.inbound.is_paused = stop_at.is_some();
    let due = relay.turn();
    update_status(local_side, relay);
    let due = due?;
    for (id, code) in relay.answers.drain(..) {
        if let Some(handshake) = handshake {
            handshake.handle_ack(id, code, &mut local_side.state);
        }
    }
    if let Some(Handshake { refusal, .. }) = handshake.take_if(|handshake| handshake.is_done()) {
        let url = local_side.status.lock().url.clone();
        log::info!("bridge {:?} is connected to {url}", config.name);
        if let Some(refusal) = &refusal {
            log::warn!("bridge {:?}: {refusal}", config.name);
        }
        local_side.status.lock().error = refusal.map(|refusal| refusal.to_string());
        return local_side
            .save(config)
            .and_then(|()| local_side.announce(config, true))
            .map_err(CloseReason::Local);
    }
    if reconnect_since.is_none() && handshake.is_none() && relay.reconnect_reason().is_some() {
        *reconnect_since = Some(Instant::now());
        return Ok(());
    }
    let is_idle = relay.outbound.is_idle() && relay.inbound.is_idle();
    if stop_at.is_some_and(|at| is_idle || Instant::now() >= at) {
        return Err(relay
            .reconnect_reason()
            .unwrap_or(CloseReason::Remote(ConnectionError::Stopped)));
    }
    let retry_at = relay.outbound.retry_at().filter(|_| stop_at.is_none() && handshake.is_none());
    local_side.poller.wait(due.into_iter().chain(stop_at).chain(retry_at).min());
    Ok(())
}

/// Closes what is still open, after its last acknowledgements.
fn close(
    config: &BridgeConfig,
    local_side: &mut LocalSide,
    mut relay: BridgeRelay,
    end: &CloseReason,
) {
    match end {
        CloseReason::Remote(error) if error.may_be_caused_by_message() => {
            relay.outbound.note_close()
        }
        CloseReason::Local(LocalError::Connection(error)) if error.may_be_caused_by_message() => {
            relay.inbound.note_close()
        }
        _ => {}
    }
    relay.outbound.drop_waiting();
    relay.inbound.drop_waiting();
    update_status(local_side, &mut relay);
    let BridgeRelay { local, mut remote, .. } = relay;
    if end.leaves_remote_open() {
        // Without DISCONNECT, the will says that the bridge is down.
        if config.connect.will.is_none() {
            remote.negotiated.encoder.client_disconnect(&mut remote.stream.output);
        }
        remote.stream.close(Instant::now() + CLOSE_TIMEOUT, &mut local_side.poller);
    }
    local.stream.close(Instant::now() + CLOSE_TIMEOUT, &mut local_side.poller);
}

fn update_status(local_side: &LocalSide, relay: &mut BridgeRelay) {
    let mut status = local_side.status.lock();
    status.sent += mem::take(&mut relay.outbound.counters.forwarded);
    status.received += mem::take(&mut relay.inbound.counters.forwarded);
    status.refused = relay.outbound.deferred_count() as u64;
    if let Some(reason) = relay.outbound.counters.refusal.take() {
        status.error = Some(reason);
    }
    status.dropped += mem::take(&mut relay.outbound.counters.dropped)
        + mem::take(&mut relay.inbound.counters.dropped);
}
