//! This process's own node: taking its place in the roster, and taking it back.

use super::roster::{Entry, Roster};
use super::term::OUTRANKED;
use super::{Host, blocking, persist};
use crate::cluster::nats::Log;
use crate::cluster::node::wait_for;
use crate::store::{self, Disk, Folder};
use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// A process of the same name that has been silent this long is taken for this one's last run.
const PREDECESSOR_SILENCE: Duration = Duration::from_millis(1500);
/// One that is still heard after this long is not.
const NAMESAKE_PATIENCE: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_millis(250);
/// How many terms a roster may have lost while no process was there to remember them.
const TERMS_LOST_MAX: u32 = 16;
const MOVED_FOLDER: &str = "before-cluster";
const COPY_BYTES: u64 = 1 << 20;

impl Host {
    /// Returns when the process stops, or with the reason why it cannot join for the first time.
    pub(super) async fn run_own(self: &Rc<Self>) -> Result<(), String> {
        self.move_data_folder().await?;
        let (name, mut terms_lost) = (&self.lease.host, 0);
        while !*self.is_stopping.borrow() {
            let entry = tokio::select! {
                entry = self.take_own() => entry,
                () = wait_for(&self.is_stopping) => break,
            };
            let ended = match entry {
                Ok(entry) => self.run_term(name, &entry, &self.engine).await,
                Err(why) => Err(why),
            };
            match ended {
                Err(why) if why == OUTRANKED && terms_lost < TERMS_LOST_MAX => {
                    log::warn!("node {name:?} takes the next term: {why}");
                    terms_lost += 1;
                }
                Err(why) if self.has_joined.borrow().is_some() => return Err(why),
                Err(why) => {
                    log::error!("node {name:?} cannot join again: {why}");
                    sleep(NAMESAKE_PATIENCE).await;
                }
                Ok(()) if *self.is_stopping.borrow() => {}
                Ok(()) => log::warn!(
                    "node {name:?} was taken for dead; it has closed its clients, and joins again"
                ),
            }
        }
        Ok(())
    }

    async fn take_own(&self) -> Result<Entry, String> {
        let (name, taken, mut began) = (&self.lease.host, Cell::new(None), None);
        let take = |roster: &mut Roster| {
            let lease = roster.nodes.get(name).and_then(|entry| entry.lease.as_ref());
            // A stand-in has no clients, so it need not be asked.
            let namesake =
                lease.filter(|lease| lease.host == *name && lease.process != self.lease.process);
            let is_free = namesake.is_none_or(|lease| {
                self.ear.borrow_mut().silence(lease.process) > PREDECESSOR_SILENCE
            });
            if is_free {
                roster.lease(name, self.lease.clone());
                taken.set(roster.nodes.get(name).cloned());
            }
            is_free
        };
        while !persist("the roster cannot be changed", || self.register.change(take)).await {
            if self.ear.borrow().is_deaf() {
                began = None;
            } else if began.get_or_insert_with(Instant::now).elapsed() > NAMESAKE_PATIENCE {
                return Err(format!(
                    "another process is running as node {name:?}; give each its own --node"
                ));
            }
            sleep(RETRY).await;
        }
        Ok(taken.take().expect("the roster was changed"))
    }

    /// Makes the log that a single broker has left in the data folder this node's. Until the files
    /// have been put aside, another start does all of it again.
    async fn move_data_folder(&self) -> Result<(), String> {
        let (name, path) = (&self.lease.host, self.data_dir.clone());
        let failed = |error: &dyn std::fmt::Display| {
            format!("the log in {path:?} cannot be moved into the cluster: {error}")
        };
        let files = store::log_files(&*self.folder).map_err(|error| failed(&error))?;
        if files.is_empty() {
            return Ok(());
        }
        if persist("the roster cannot be read", || self.register.read())
            .await
            .nodes
            .contains_key(name)
        {
            return Err(failed(&format!(
                "node {name:?} has one there; give a new --node, or another data folder"
            )));
        }
        let (folder, settings) = (self.folder.clone(), self.store.clone());
        let files = blocking(move || {
            // That refuses a damaged log, which would otherwise hold up the whole cluster.
            store::recover(folder.clone(), &settings)?;
            store::remove_log_metadata(&*folder)?;
            store::log_files(&*folder)
        });
        let files = files.await.map_err(|error| failed(&error))?;
        log::info!("moving the log in {path:?} into the cluster");
        let (nats, mirror) = (&self.cluster.nats, self.mirrors.join("move"));
        persist("a node's log cannot be removed", || Log::destroy(nats, name)).await;
        let log =
            persist("a node's log cannot be opened", || Log::open(nats, name, 1, &mirror)).await;
        let (log, folder, from) = (
            log.ok_or_else(|| failed(&"another process has opened it"))?,
            self.folder.clone(),
            path.clone(),
        );
        blocking(move || copy(&folder, &files, &*log).and_then(|()| put_aside(&from, &files)))
            .await
            .map_err(|error| failed(&error))
    }
}

fn copy(from: &Folder, files: &[(String, u64)], to: &dyn Disk) -> io::Result<()> {
    for (name, length) in files {
        let draft = format!("{name}.tmp");
        for offset in (0..*length).step_by(COPY_BYTES as usize) {
            let mut bytes = vec![0; COPY_BYTES.min(length - offset) as usize];
            from.read(name, offset, &mut bytes)?;
            to.append(&draft, &bytes)?;
        }
        to.sync(&draft)?;
        to.rename(&draft, name)?;
    }
    Ok(())
}

/// The oldest first, so that what a crash leaves is refused as a log with a file missing.
fn put_aside(data_dir: &Path, files: &[(String, u64)]) -> io::Result<()> {
    let aside = data_dir.join(MOVED_FOLDER);
    std::fs::create_dir_all(&aside)?;
    files
        .iter()
        .try_for_each(|(name, _)| std::fs::rename(data_dir.join(name), aside.join(name)))?;
    [&aside, data_dir].into_iter().try_for_each(|folder| std::fs::File::open(folder)?.sync_all())
}
