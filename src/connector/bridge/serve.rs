//! A bridge while it is up: from the remote's CONNACK until both connections are closed.

use super::home::Home;
use super::kept::Kept;
use super::lane::{Lane, Route};
use super::opening::Opening;
use super::plan::{INFLIGHT_MAX, Plan};
use super::splice::{Break, Splice};
use crate::client::link::{Caution, Granted, Link, Loss};
use crate::codec::Version;
use crate::connector::local::Local;
use std::mem;
use std::time::{Duration, Instant};

/// How long a stop or a setback waits for acknowledgements, which spare the next connection some
/// duplicates, and then for each connection to close.
const FAREWELL: Duration = Duration::from_secs(1);

/// Forwards until either connection ends. `awaited_state` tells whether the remote had yet to
/// answer the state message then.
pub fn serve(
    plan: &Plan,
    home: &mut Home,
    cautions: &mut [Caution; 2],
    kept: &mut Kept,
    remote: Link,
    awaited_state: &mut bool,
) -> Break {
    let window = plan.terms.inflight.min(remote.granted.window);
    kept.begin();
    // Kept messages are in flight here and not at the remote, whose window may be small.
    let local_window = if kept.were_any() { INFLIGHT_MAX } else { window };
    let joined = note_remote_session(plan, home, &remote.granted).and_then(|()| {
        let mut local = Local::resume(&home.node, &plan.local_id, local_window, &mut home.poller)?;
        Ok((local.spare_id(&mut home.poller)?, local))
    });
    let (spare_id, local) = match joined {
        Ok((_, local)) if !local.granted.session_present => {
            home.is_prepared = false;
            return Break::Local(Loss::Failed("its session has ended".into()));
        }
        Ok(joined) => joined,
        Err(loss) => return Break::Local(loss),
    };
    let [caution_out, caution_in] = cautions;
    let mut target = remote.granted;
    target.window = window;
    target.retain_available &= plan.outgoing_retain;
    let outbound = Lane::new(
        format!("bridge {:?}, outbound", plan.name),
        Route {
            rules: &plan.outbound,
            caution: caution_out,
            kept: plan.keeps_refused.then_some(kept),
            source_version: Version::V5,
            target,
        },
    );
    let inbound = Lane::new(
        format!("bridge {:?}, inbound", plan.name),
        Route {
            rules: &plan.inbound,
            caution: caution_in,
            kept: None,
            source_version: plan.terms.version,
            target: local.granted,
        },
    );
    let mut splice = Splice { local, remote, outbound, inbound, answers: Vec::new() };
    splice.outbound.caution().begin(&mut splice.remote.wire.output);
    splice.inbound.caution().begin(&mut splice.local.wire.output);
    let mut opening = Some(Opening::begin(plan, &mut home.memo, &mut splice, spare_id));
    let mut set_back_at = None;
    let end = loop {
        if let Err(end) = turn(plan, home, &mut splice, &mut opening, &mut set_back_at) {
            break end;
        }
    };
    *awaited_state = opening.is_some_and(|opening| opening.awaits_state());
    part(plan, home, splice, &end);
    end
}

/// The memo has to know of a new session, and of new filters, before the remote is subscribed to.
fn note_remote_session(plan: &Plan, home: &mut Home, granted: &Granted) -> Result<(), Loss> {
    let before = home.memo.clone();
    let peer = format!("{} {}", home.status.lock().url, plan.terms.client_id);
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
    set_back_at: &mut Option<Instant>,
) -> Result<(), Break> {
    let stop_at = set_back_at.or(home.poller.stopped_at()).map(|at| at + FAREWELL);
    splice.outbound.is_held = stop_at.is_some() || opening.is_some();
    splice.inbound.is_held = stop_at.is_some();
    let due = splice.turn();
    count(home, splice);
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
    if set_back_at.is_none() && opening.is_none() && splice.setback().is_some() {
        *set_back_at = Some(Instant::now());
        return Ok(());
    }
    let is_at_rest = splice.outbound.is_at_rest() && splice.inbound.is_at_rest();
    if stop_at.is_some_and(|at| is_at_rest || Instant::now() >= at) {
        return Err(splice.setback().unwrap_or(Break::Remote(Loss::Stopped)));
    }
    let retry_at = splice.outbound.retry_at().filter(|_| stop_at.is_none() && opening.is_none());
    home.poller.wait(due.into_iter().chain(stop_at).chain(retry_at).min());
    Ok(())
}

/// Closes what is still open, after its last acknowledgements.
fn part(plan: &Plan, home: &mut Home, mut splice: Splice, end: &Break) {
    match end {
        Break::Remote(loss) if loss.may_be_provoked() => splice.outbound.note_close(),
        Break::Local(loss) if loss.may_be_provoked() => splice.inbound.note_close(),
        _ => {}
    }
    splice.outbound.abandon();
    splice.inbound.abandon();
    count(home, &mut splice);
    let Splice { local, mut remote, .. } = splice;
    if matches!(
        end,
        Break::Local(_)
            | Break::Retry
            | Break::Remote(Loss::Stopped | Loss::PutOff(_) | Loss::Overran)
    ) {
        // Without DISCONNECT, the will says that the bridge is down.
        if plan.terms.will.is_none() {
            remote.granted.encoder.client_disconnect(&mut remote.wire.output);
        }
        remote.wire.close(Instant::now() + FAREWELL, &mut home.poller);
    }
    local.wire.close(Instant::now() + FAREWELL, &mut home.poller);
}

fn count(home: &Home, splice: &mut Splice) {
    let mut status = home.status.lock();
    status.sent += mem::take(&mut splice.outbound.tally.passed);
    status.received += mem::take(&mut splice.inbound.tally.passed);
    status.refused = splice.outbound.kept_count() as u64;
    if let Some(why) = splice.outbound.tally.refusal.take() {
        status.error = Some(why);
    }
    status.dropped += mem::take(&mut splice.outbound.tally.dropped)
        + mem::take(&mut splice.inbound.tally.dropped);
}
