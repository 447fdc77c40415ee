//! Decides anew on the clients, a page at a time, after something that admitted them has
//! changed.

use super::{Control, Live};
use crate::Error;
use crate::access::{Admission, Standing, presume};
use crate::model::EndReason;
use crate::reactor::{Door, Doors, Letter};
use crate::shard::ConnectionKey;
use crate::transport::{Digest, Presented};

/// Stands for the state of all that can change between reloads.
#[derive(Default, PartialEq)]
pub struct Editions {
    links: Vec<u64>,
    /// By listener: of the authorities of client certificates, and their revocation lists.
    authorities: Vec<Option<Digest>>,
}

impl Editions {
    /// It reads the stored credentials again if they have changed.
    pub fn of(doors: &Doors) -> Self {
        let links = doors.doors.iter().flat_map(|door| &door.gate.revocable);
        let digest = |door: &Door| door.stack.tls.as_ref()?.authorities_digest();
        Self {
            links: links.map(|link| link.edition()).collect(),
            authorities: doors.doors.iter().map(digest).collect(),
        }
    }
}

impl Control {
    /// Gives the shards the settings, and decides anew on each client. Counts those that had to go.
    pub(super) fn review(&self, live: &mut Live) -> Result<usize, Error> {
        let editions = Editions::of(&live.doors);
        let doors = &live.doors.doors;
        self.commons.hooks.users.follow(doors.iter().map(|door| &door.gate));
        for mailbox in self.mailboxes.iter() {
            let settings = live.config.shard_settings();
            mailbox.send(Letter::Doors(live.doors.clone()));
            mailbox.call(|shard| shard.change_rules(settings));
        }
        // A chain costs a signature check or more, and its expiry has a timer.
        let needs_verifying = |listener: usize| {
            live.reviewed.authorities.get(listener) != editions.authorities.get(listener)
        };
        let ended = self.each_page(|shard, from| {
            let (standings, next) = self.ask(shard, move |shard| shard.list_standings(from))?;
            let keys = standings.iter().map(|&(key, ..)| key).collect();
            let mut verdicts = Vec::new();
            for (client, presented) in standings.into_iter().zip(self.presented(shard, keys)?) {
                let (key, listener, standing) = client;
                let Some(presented) = presented else { continue };
                let listener = usize::from(listener);
                let verify = needs_verifying(listener);
                verdicts.push((key, decide(&doors[listener], standing, &presented, verify)));
            }
            let ended = self.ask(shard, |shard| {
                let each = verdicts.into_iter();
                each.map(|(key, verdict)| usize::from(shard.apply_review(key, verdict))).sum()
            })?;
            Ok((ended, next))
        })?;
        self.review_absent(doors)?;
        live.reviewed = editions;
        Ok(ended)
    }

    fn review_absent(&self, doors: &[Door]) -> Result<usize, Error> {
        let gates: Vec<_> = doors.iter().map(|door| door.gate.clone()).collect();
        self.each_page(|shard, from| {
            let (absent, next) = self.ask(shard, move |shard| shard.list_absent(from))?;
            let rights: Vec<_> = absent.iter().map(|client| presume(&gates, client)).collect();
            self.ask(shard, |shard| {
                for (client, presumed) in absent.into_iter().zip(rights) {
                    shard.apply_presumed(&client.client_id, presumed);
                }
            })?;
            Ok((0, next))
        })
    }

    fn presented(
        &self,
        shard: usize,
        keys: Vec<ConnectionKey>,
    ) -> Result<Vec<Option<Presented>>, Error> {
        let (answer, answered) = crossbeam_channel::bounded(1);
        self.mailboxes[shard].send(Letter::ListPresented(keys, answer));
        answered.recv().map_err(|_| Error::Stopped)
    }

    /// Ends the connections that are banned, and counts them.
    pub fn enforce_bans(&self) -> Result<usize, Error> {
        self.each_page(|shard, from| self.ask(shard, move |shard| shard.enforce_bans(from)))
    }

    fn each_page(
        &self,
        step: impl Fn(usize, u32) -> Result<(usize, Option<u32>), Error>,
    ) -> Result<usize, Error> {
        let mut total = 0;
        for shard in 0..self.mailboxes.len() {
            let mut next = Some(0);
            while let Some(from) = next {
                let count;
                (count, next) = step(shard, from)?;
                total += count;
            }
        }
        Ok(total)
    }
}

fn decide(
    door: &Door,
    standing: Standing,
    presented: &Presented,
    verify: bool,
) -> Result<Admission, EndReason> {
    let is_foreign_page = door.stack.check_origin(presented)?;
    let certificate_expires_at_ms =
        if verify { door.stack.check_certificate(presented)? } else { None };
    let admission = door.gate.review(Standing { is_foreign_page, ..standing })?;
    Ok(Admission { certificate_expires_at_ms, ..admission })
}
