//! A bridge's thread: it connects, forwards until a connection ends, waits, and connects again.

use super::BridgeStatus;
use super::config::BridgeConfig;
use super::deferred::DeferredMessages;
use super::error::{CloseReason, SetupError};
use super::local_side::LocalSide;
use super::serve::serve;
use crate::client::connection::{
    Backoff, ConnectionError, PoisonDetector, Poller, RemoteConnection,
};
use crate::codec::{Connect, ReasonCode};
use crate::connector::running::{Control, SharedStatus};
use crate::connector::{Connectors, LocalNode};
use crate::model::ClientId;
use crate::transport::Dialer;
use std::sync::Arc;
use std::time::{Duration, Instant};

const STATE_ADVICE: &str = "if it does not allow the state topic, set state = \"local\"";

pub struct BridgeRunner {
    config: BridgeConfig,
    local_side: LocalSide,
    /// For the outbound and the inbound direction.
    detectors: [PoisonDetector; 2],
    deferred: DeferredMessages,
}

impl BridgeRunner {
    pub fn new(config: BridgeConfig, node: LocalNode) -> Result<Self, SetupError> {
        let session = ClientId::new(&config.local_id);
        let status = Arc::new(BridgeStatus::new(&config.name, session, &config.dialers).into());
        let poller = Poller::new()?;
        let control = Control::new(poller.waker());
        let state = Default::default();
        let local_side = LocalSide { node, poller, control, state, status, is_prepared: false };
        let deferred = DeferredMessages::new(config.connect.reconnect_min);
        Ok(Self { config, local_side, detectors: Default::default(), deferred })
    }

    pub fn spawn(self, connectors: &Connectors) -> Result<(), SetupError> {
        let status = SharedStatus::Bridge(self.local_side.status.clone());
        let handles = (self.local_side.control.clone(), status);
        Ok(connectors.spawn(ClientId::new(&self.config.local_id), handles, || self.run())?)
    }

    /// Prepares the local session. It fails only if the settings are wrong, so that a broker with a
    /// full disk still starts.
    pub fn start_up(&mut self) -> Result<(), SetupError> {
        match self.local_side.prepare(&self.config) {
            Ok(None) => self.local_side.is_prepared = true,
            Ok(Some((filter, code))) => {
                return Err(SetupError::FilterRefused { filter, code });
            }
            Err(error) => self.report(CloseReason::Local(error).to_string()),
        }
        Ok(())
    }

    fn run(mut self) {
        let mut backoff = Backoff::new(&self.config.connect);
        for dialer in self.config.dialers.clone().iter().cycle() {
            if !self.local_side.is_prepared
                && let Err(error) = self.start_up()
            {
                self.report(error.to_string());
            }
            self.local_side.status.lock().url = dialer.to_string();
            let lasted =
                if self.local_side.is_prepared { self.attempt(dialer) } else { Duration::ZERO };
            if !self.local_side.poller.sleep(backoff.next(lasted)) {
                return;
            }
        }
    }

    /// Connects, forwards until a connection ends, and returns how long it was connected.
    fn attempt(&mut self, dialer: &Dialer) -> Duration {
        let mut lasted = Duration::ZERO;
        let mut suspects_state_topic = false;
        let control = self.local_side.control.clone();
        // An empty leftover ends once it is ready, so it first tries to end its remote session.
        if !self.config.is_leftover {
            control.set_ready();
        }
        let dialed = self.dial(dialer);
        control.set_ready();
        let end = match dialed {
            Ok(remote) => {
                let began = Instant::now();
                let Self { config, local_side, detectors, deferred } = self;
                let end = serve(
                    config,
                    local_side,
                    detectors,
                    deferred,
                    remote,
                    &mut suspects_state_topic,
                );
                lasted = began.elapsed();
                end
            }
            Err(error) => {
                let is_about_will = |code: &ReasonCode| {
                    matches!(
                        *code,
                        ReasonCode::NOT_AUTHORIZED
                            | ReasonCode::TOPIC_NAME_INVALID
                            | ReasonCode::RETAIN_NOT_SUPPORTED
                    )
                };
                suspects_state_topic =
                    matches!(&error, ConnectionError::Refused(code, _) if is_about_will(code));
                CloseReason::Remote(error)
            }
        };
        let was_up = self.local_side.status.lock().connected;
        self.deferred.end(was_up);
        if self.local_side.poller.stopped_at().is_none() {
            let advice = match &end {
                _ if suspects_state_topic && self.config.connect.will.is_some() => {
                    format!("; {STATE_ADVICE}")
                }
                CloseReason::Remote(ConnectionError::Closed)
                    if lasted.is_zero() && self.config.try_private =>
                {
                    "; if it does so every time, set try_private = false".into()
                }
                _ => String::new(),
            };
            self.report(format!("{dialer}: {end}{advice}"));
        }
        if was_up {
            let saved = self.local_side.save(&self.config);
            if let Err(error) = self.local_side.announce(&self.config, false).and(saved) {
                log::warn!("bridge {:?}: {}", self.config.name, CloseReason::Local(error));
            }
        }
        lasted
    }

    /// Connects to the remote. It falls back from `try_private` only if the protocol version is
    /// refused, and only for this connection, so that a bad network does not cost the retain flags.
    fn dial(&mut self, dialer: &Dialer) -> Result<RemoteConnection, ConnectionError> {
        let connect = &self.config.connect;
        let poller = &mut self.local_side.poller;
        let packet = Connect { is_bridge: self.config.try_private, ..connect.packet() };
        match RemoteConnection::open(dialer, &packet, connect.timeout, poller) {
            Err(ConnectionError::Refused(ReasonCode::UNSUPPORTED_PROTOCOL_VERSION, _))
                if packet.is_bridge =>
            {
                let connection =
                    RemoteConnection::open(dialer, &connect.packet(), connect.timeout, poller)?;
                log::warn!(
                    "bridge {:?}: {dialer} does not know try_private, so it may send messages back \
                     once and leave out retain flags; try version = \"5\"",
                    self.config.name
                );
                Ok(connection)
            }
            other => other,
        }
    }

    /// Puts an error in the status, and logs a warning if it differs from the last one.
    fn report(&self, error: String) {
        let before = self.local_side.status.lock().error.replace(error.clone());
        let level =
            if before.as_ref() == Some(&error) { log::Level::Debug } else { log::Level::Warn };
        log::log!(level, "bridge {:?}: {error}", self.config.name);
    }
}
