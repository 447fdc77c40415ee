//! A bridge's thread: it connects, splices until a connection ends, waits, and connects again.

use super::BridgeStatus;
use super::home::Home;
use super::kept::Kept;
use super::plan::Plan;
use super::serve::serve;
use super::splice::Break;
use crate::client::link::{Backoff, Bell, Caution, Link, Loss, Poller, Terms};
use crate::codec::ReasonCode;
use crate::connector::LocalNode;
use crate::transport::Dialer;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

const STATE_ADVICE: &str = "if it does not allow the state topic, set state = \"local\"";

pub struct Runner {
    plan: Plan,
    home: Home,
    /// Outbound and inbound.
    cautions: [Caution; 2],
    kept: Kept,
}

impl Runner {
    pub fn new(plan: Plan, node: LocalNode) -> Result<Self, String> {
        let url = plan.dialers.first().map(Dialer::to_string).unwrap_or_default();
        let status = BridgeStatus { name: plan.name.clone(), url, ..BridgeStatus::default() };
        let (status, poller) = (Arc::new(status.into()), Poller::new().map_err(|e| e.to_string())?);
        let home = Home { node, poller, memo: Default::default(), status, is_prepared: false };
        let kept = Kept::new(plan.terms.reconnect_min);
        Ok(Self { plan, home, cautions: Default::default(), kept })
    }

    pub fn handles(&self) -> (Arc<Bell>, Arc<Mutex<BridgeStatus>>) {
        (self.home.poller.bell(), self.home.status.clone())
    }

    /// It fails only for a fault of the settings. A broker with a full disk still starts.
    pub fn start_up(&mut self) -> Result<(), String> {
        match self.home.prepare(&self.plan) {
            Ok(None) => self.home.is_prepared = true,
            Ok(Some((filter, code))) => {
                return Err(format!("[limits] refuses the filter {filter:?}: {}", code.meaning()));
            }
            Err(loss) => self.report(Break::Local(loss).to_string()),
        }
        Ok(())
    }

    pub fn run(mut self) {
        let mut backoff = Backoff::new(&self.plan.terms);
        for dialer in self.plan.dialers.clone().iter().cycle() {
            if !self.home.is_prepared {
                self.start_up().unwrap_or_else(|error| self.report(error));
            }
            self.home.status.lock().url = dialer.to_string();
            let lasted = if self.home.is_prepared { self.attempt(dialer) } else { Duration::ZERO };
            if !self.home.poller.sleep(backoff.next(lasted)) {
                return;
            }
        }
    }

    /// Returns how long it was connected.
    fn attempt(&mut self, dialer: &Dialer) -> Duration {
        let (mut lasted, mut advises) = (Duration::ZERO, false);
        let end = match self.dial(dialer) {
            Ok(remote) => {
                let began = Instant::now();
                let Self { plan, home, cautions, kept } = self;
                let end = serve(plan, home, cautions, kept, remote, &mut advises);
                lasted = began.elapsed();
                end
            }
            Err(loss) => {
                let is_about_will = |code: &ReasonCode| matches!(code.value(), 0x87 | 0x90 | 0x9a);
                advises = matches!(&loss, Loss::Refused(code, _) if is_about_will(code));
                Break::Remote(loss)
            }
        };
        let was_up = self.home.status.lock().connected;
        self.kept.end(was_up);
        if self.home.poller.stopped_at().is_none() {
            let advice = match &end {
                _ if advises && self.plan.terms.will.is_some() => format!("; {STATE_ADVICE}"),
                Break::Remote(Loss::Closed) if lasted.is_zero() && self.plan.terms.is_bridge => {
                    "; if it does so every time, set try_private = false".into()
                }
                _ => String::new(),
            };
            self.report(format!("{dialer}: {end}{advice}"));
        }
        if was_up {
            let saved = self.home.save(&self.plan);
            if let Err(loss) = self.home.announce(&self.plan, false).and(saved) {
                log::warn!("bridge {:?}: {}", self.plan.name, Break::Local(loss));
            }
        }
        lasted
    }

    /// Only a refusal of the protocol byte falls back, and only for this connection: a link that is
    /// merely bad must not cost the retain flags.
    fn dial(&mut self, dialer: &Dialer) -> Result<Link, Loss> {
        let (terms, poller) = (&self.plan.terms, &mut self.home.poller);
        match Link::open(dialer, terms, poller) {
            Err(Loss::Refused(ReasonCode::UNSUPPORTED_PROTOCOL_VERSION, _)) if terms.is_bridge => {
                let link =
                    Link::open(dialer, &Terms { is_bridge: false, ..terms.clone() }, poller)?;
                log::warn!(
                    "bridge {:?}: {dialer} does not know try_private, so it may send messages back \
                     once and leave out retain flags; try version = \"5\"",
                    self.plan.name
                );
                Ok(link)
            }
            other => other,
        }
    }

    /// Logs an error when it differs from the one before.
    fn report(&self, error: String) {
        let before = self.home.status.lock().error.replace(error.clone());
        let level =
            if before.as_ref() == Some(&error) { log::Level::Debug } else { log::Level::Warn };
        log::log!(level, "bridge {:?}: {error}", self.plan.name);
    }
}
