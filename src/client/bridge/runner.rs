//! A bridge's thread: it connects, splices until a connection ends, waits, and connects again.

use super::home::Home;
use super::lane::{Lane, Route};
use super::local::Local;
use super::opening::Opening;
use super::plan::Plan;
use super::splice::{Break, Splice};
use super::{BridgeSettings, BridgeStatus};
use crate::client::link::{Backoff, Bell, Caution, Granted, Link, Loss, Poller, Terms};
use crate::codec::{ReasonCode, Version};
use crate::reactor::Address;
use crate::transport::Dialer;
use parking_lot::Mutex;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a stop waits for acknowledgements, which spare the next run some duplicates, and then
/// for each connection to close.
const FAREWELL: Duration = Duration::from_secs(1);
const STATE_ADVICE: &str = "if it does not allow the state topic, set state = \"local\"";

pub struct Runner {
    plan: Plan,
    home: Home,
    is_prepared: bool,
    /// Outbound and inbound.
    cautions: [Caution; 2],
}

impl Runner {
    pub fn new(plan: Plan, address: Address) -> Result<Self, String> {
        let url = plan.dialers.first().map(Dialer::to_string).unwrap_or_default();
        let status = BridgeStatus { name: plan.name.clone(), url, ..BridgeStatus::default() };
        let (status, poller) = (Arc::new(status.into()), Poller::new().map_err(|e| e.to_string())?);
        let home = Home { address, poller, memo: Default::default(), status, is_fresh: false };
        Ok(Self { plan, home, is_prepared: false, cautions: Default::default() })
    }

    pub fn handles(&self) -> (Arc<Bell>, Arc<Mutex<BridgeStatus>>) {
        (self.home.poller.bell(), self.home.status.clone())
    }

    pub fn retire_all_but(&mut self, all: &[BridgeSettings]) {
        if let Err(loss) = self.home.retire_all_but(all) {
            log::warn!("bridges that are no longer configured may still queue messages: {loss}");
        }
    }

    /// It fails only for a fault of the settings. A broker with a full disk still starts.
    pub fn start_up(&mut self) -> Result<(), String> {
        match self.home.prepare(&self.plan) {
            Ok(None) => self.is_prepared = true,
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
            if !self.is_prepared {
                self.start_up().unwrap_or_else(|error| self.report(error));
            }
            self.home.status.lock().url = dialer.to_string();
            let lasted = if self.is_prepared { self.attempt(dialer) } else { Duration::ZERO };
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
                let end = self.splice(dialer, remote, &mut advises);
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

    fn splice(&mut self, dialer: &Dialer, remote: Link, advises: &mut bool) -> Break {
        let (plan, home) = (&self.plan, &mut self.home);
        let window = plan.terms.inflight.min(remote.granted.window);
        let joined = note_remote_session(plan, home, dialer, &remote.granted).and_then(|()| {
            let mut local = Local::resume(&home.address, &plan.local_id, window, &mut home.poller)?;
            Ok((local.spare_id(&mut home.poller)?, local))
        });
        let (spare_id, local) = match joined {
            Ok((_, local)) if !local.granted.session_present => {
                self.is_prepared = false;
                return Break::Local(Loss::Failed("its session has ended".into()));
            }
            Ok(joined) => joined,
            Err(loss) => return Break::Local(loss),
        };
        let [caution_out, caution_in] = &mut self.cautions;
        let mut target = remote.granted;
        target.window = window;
        target.retain_available &= plan.outgoing_retain;
        let outbound = Lane::new(Route {
            label: format!("bridge {:?}, outbound", plan.name),
            rules: &plan.outbound,
            caution: caution_out,
            source_version: Version::V5,
            target,
            clears_ids: home.is_fresh,
        });
        let inbound = Lane::new(Route {
            label: format!("bridge {:?}, inbound", plan.name),
            rules: &plan.inbound,
            caution: caution_in,
            source_version: plan.terms.version,
            target: local.granted,
            clears_ids: true,
        });
        let mut splice = Splice { local, remote, outbound, inbound, answers: Vec::new() };
        let mut opening = Some(Opening::begin(plan, &mut home.memo, &mut splice, spare_id));
        let end = loop {
            if let Err(end) = turn(plan, home, &mut splice, &mut opening) {
                break end;
            }
        };
        *advises = opening.is_some_and(|opening| opening.awaits_state());
        part(plan, home, splice, &end);
        end
    }

    /// Logs an error when it differs from the one before.
    fn report(&self, error: String) {
        let before = self.home.status.lock().error.replace(error.clone());
        let level =
            if before.as_ref() == Some(&error) { log::Level::Debug } else { log::Level::Warn };
        log::log!(level, "bridge {:?}: {error}", self.plan.name);
    }
}

/// The memo has to know of a new session, and of new filters, before the remote is subscribed to.
fn note_remote_session(
    plan: &Plan,
    home: &mut Home,
    dialer: &Dialer,
    granted: &Granted,
) -> Result<(), Loss> {
    let (before, peer) = (home.memo.clone(), format!("{dialer} {}", plan.terms.client_id));
    if !granted.session_present || home.memo.peer != peer {
        home.memo.settled.clear();
    }
    home.memo.peer = peer;
    home.memo.remote.extend(plan.inbound.filters());
    if home.memo == before { Ok(()) } else { home.save(plan) }
}

fn turn(
    plan: &Plan,
    home: &mut Home,
    splice: &mut Splice,
    opening: &mut Option<Opening>,
) -> Result<(), Break> {
    let stop_at = home.poller.stopped_at().map(|at| at + FAREWELL);
    splice.outbound.is_held = stop_at.is_some() || opening.is_some();
    splice.inbound.is_held = stop_at.is_some();
    let due = splice.turn();
    let mut status = home.status.lock();
    status.sent += mem::take(&mut splice.outbound.passed);
    status.received += mem::take(&mut splice.inbound.passed);
    status.dropped +=
        mem::take(&mut splice.outbound.dropped) + mem::take(&mut splice.inbound.dropped);
    drop(status);
    let due = due?;
    for (id, code) in splice.answers.drain(..) {
        opening.iter_mut().for_each(|opening| opening.answer(id, code, &mut home.memo));
    }
    if let Some(Opening { refusal, .. }) = opening.take_if(|opening| opening.is_over()) {
        let url = home.status.lock().url.clone();
        log::info!("bridge {:?} is connected to {url}", plan.name);
        refusal.iter().for_each(|refusal| log::warn!("bridge {:?}: {refusal}", plan.name));
        home.status.lock().error = refusal;
        return home.save(plan).and_then(|()| home.announce(plan, true)).map_err(Break::Local);
    }
    let is_at_rest = splice.outbound.is_at_rest() && splice.inbound.is_at_rest();
    if stop_at.is_some_and(|at| is_at_rest || Instant::now() >= at) {
        return Err(Break::Remote(Loss::Stopped));
    }
    home.poller.wait(due.into_iter().chain(stop_at).min());
    Ok(())
}

/// Closes what is still open, after its last acknowledgements.
fn part(plan: &Plan, home: &mut Home, mut splice: Splice, end: &Break) {
    match end {
        Break::Remote(loss) if loss.may_be_provoked() => splice.outbound.note_close(),
        Break::Local(loss) if loss.may_be_provoked() => splice.inbound.note_close(),
        _ => {}
    }
    let Splice { local, mut remote, .. } = splice;
    if matches!(end, Break::Local(_) | Break::Remote(Loss::Stopped)) {
        // Without DISCONNECT, the will says that the bridge is down.
        if plan.terms.will.is_none() {
            remote.granted.encoder.goodbye(&mut remote.wire.output);
        }
        remote.wire.close(Instant::now() + FAREWELL, &mut home.poller);
    }
    local.wire.close(Instant::now() + FAREWELL, &mut home.poller);
}
