//! Runs this process's own node: it takes the node's lease, and takes it back after a failover.

use super::error::{HostError, MigrationError};
use super::membership::{Membership, NodeRecord};
use super::{Host, blocking, retry_forever};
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
const PREDECESSOR_TIMEOUT: Duration = Duration::from_millis(1500);
/// A process of the same name that still sends heartbeats after this long is another one.
const NAME_CONFLICT_TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const MOVED_FOLDER: &str = "before-cluster";
const COPY_BYTES: u64 = 1 << 20;

impl Host {
    /// Runs the node until the process stops. It fails only if the first join does.
    pub(super) async fn run_own(self: &Rc<Self>) -> Result<(), HostError> {
        let migrated = self.move_data_folder().await;
        migrated.map_err(|cause| HostError::Migration { path: self.data_dir.clone(), cause })?;
        let name = &self.lease.host;
        while !*self.is_stopping.borrow() {
            let entry = tokio::select! {
                entry = self.take_own() => entry,
                () = wait_for(&self.is_stopping) => break,
            };
            let ended = match entry {
                Ok(entry) => self.run_own_term(&entry).await,
                Err(reason) => Err(reason),
            };
            match ended {
                Err(reason) if self.has_joined.borrow().is_some() => return Err(reason),
                Err(reason) => {
                    log::error!("node {name:?} cannot join again: {reason}");
                    sleep(NAME_CONFLICT_TIMEOUT).await;
                }
                Ok(()) if *self.is_stopping.borrow() => {}
                Ok(()) => log::warn!(
                    "node {name:?} was presumed dead; it has closed its clients, and joins again"
                ),
            }
        }
        Ok(())
    }

    /// Runs one term. A failover that overtakes its beginning ends it like any other.
    async fn run_own_term(self: &Rc<Self>, entry: &NodeRecord) -> Result<(), HostError> {
        let name = &self.lease.host;
        self.identity.record(&self.data_dir)?;
        let ended = self.run_term(name, entry, &self.engine).await;
        if matches!(ended, Err(HostError::Superseded)) {
            let read = || self.membership_store.read();
            if !retry_forever("the membership list cannot be read", read)
                .await
                .is_at(name, entry.term)
            {
                return Ok(());
            }
        }
        ended
    }

    async fn take_own(&self) -> Result<NodeRecord, HostError> {
        let name = &self.lease.host;
        let taken = Cell::new(None);
        let mut began = None;
        let take = |membership: &mut Membership| {
            let lease = membership.nodes.get(name).and_then(|entry| entry.lease.as_ref());
            // A node that has failed over has no clients, so its host need not be asked.
            let same_name =
                lease.filter(|lease| lease.host == *name && lease.process != self.lease.process);
            let is_free = same_name.is_none_or(|lease| {
                self.detector.borrow_mut().silence(lease.process) > PREDECESSOR_TIMEOUT
            });
            if is_free {
                membership.lease(name, self.lease.clone());
                taken.set(membership.nodes.get(name).cloned());
            }
            is_free
        };
        while !retry_forever("the membership list cannot be changed", || {
            self.membership_store.change(take)
        })
        .await
        {
            if self.detector.borrow().lacks_echo() {
                began = None;
            } else if began.get_or_insert_with(Instant::now).elapsed() > NAME_CONFLICT_TIMEOUT {
                return Err(HostError::NameInUse(name.clone()));
            }
            sleep(RETRY_INTERVAL).await;
        }
        Ok(taken.take().expect("the membership list was changed"))
    }

    /// Moves a single broker's log from the data folder into this node's stream. If it is
    /// interrupted before the files have been put aside, the next start does it all again.
    async fn move_data_folder(&self) -> Result<(), MigrationError> {
        let name = &self.lease.host;
        let path = self.data_dir.clone();

        let files = store::log_files(&*self.folder)?;
        if files.is_empty() {
            return Ok(());
        }
        if retry_forever("the membership list cannot be read", || self.membership_store.read())
            .await
            .nodes
            .contains_key(name)
        {
            return Err(MigrationError::NodeExists(name.clone()));
        }
        let folder = self.folder.clone();
        let settings = self.store.clone();
        let files = blocking(move || {
            // That refuses a damaged log, which would otherwise hold up the whole cluster.
            store::recover(folder.clone(), &settings)?;
            store::remove_log_metadata(&*folder)?;
            store::log_files(&*folder)
        });
        let files = files.await?;
        log::info!("moving the log in {path:?} into the cluster");
        let nats = &self.cluster.nats;
        let mirror = self.mirrors.join("move");
        retry_forever("a node's log cannot be removed", || Log::destroy(nats, name)).await;
        let log =
            retry_forever("a node's log cannot be opened", || Log::open(nats, name, 1, &mirror))
                .await;
        let log = log.ok_or(MigrationError::OpenedElsewhere)?;
        let folder = self.folder.clone();
        let from = path.clone();
        blocking(move || copy(&folder, &files, &*log).and_then(|()| put_aside(&from, &files)))
            .await?;
        Ok(())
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

/// Moves the files away, oldest first, so that what a crash leaves is refused as a log with a
/// missing file.
fn put_aside(data_dir: &Path, files: &[(String, u64)]) -> io::Result<()> {
    let aside = data_dir.join(MOVED_FOLDER);
    std::fs::create_dir_all(&aside)?;
    for (name, _) in files {
        std::fs::rename(data_dir.join(name), aside.join(name))?;
    }
    std::fs::File::open(&aside)?.sync_all()?;
    std::fs::File::open(data_dir)?.sync_all()
}
