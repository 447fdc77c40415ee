//! Reads a log while its node goes on writing it.

use super::LogStream;
use super::entry::WriterId;
use super::mirror;
use super::replay::{self, Goal, Replayed};
use crate::cluster::nats::api::{API_TIMEOUT, PubAck};
use crate::cluster::nats::{Nats, NatsError};
use crate::store::Disk;
use async_nats::HeaderMap;
use std::io;
use std::path::Path;

/// A place in a log's stream. All that was acknowledged before it was made lies below it.
#[derive(Clone, Copy)]
pub struct Cut(pub(super) u64);

/// A log's files at a cut, as a [`Disk`] that can only be read.
pub struct LogCopy {
    pub(super) replayed: Replayed,
    /// The names and lengths of the files at an earlier cut.
    pub first_cut: Vec<(String, u64)>,
}

impl Cut {
    /// Cuts a node's log, or returns `None` if it has no stream. A leader that has been replaced
    /// could name an old end, so this writes an entry: the fence of term 0, which is never valid.
    pub async fn make(nats: &Nats, node: &str) -> Result<Option<Self>, NatsError> {
        let log_stream = LogStream::of(nats, node);
        let cut = async {
            let subject = log_stream.subject.to_string();
            let entry = WriterId::default().fence();
            match nats.request(subject, HeaderMap::new(), entry, API_TIMEOUT).await? {
                Some(answer) => Ok(Some(Self(nats.parse::<PubAck>(&answer)??.seq))),
                None if nats.has_stream(&log_stream.stream).await? => Err(nats.timeout_error()),
                None => Ok(None),
            }
        };
        cut.await.map_err(|error| error.context("read", &log_stream))
    }
}

impl LogCopy {
    /// Copies the files at the second cut into `folder`. Returns `None` if the log has been trimmed
    /// meanwhile, so that it takes new cuts.
    pub async fn read(
        nats: &Nats,
        node: &str,
        [first, second]: [Cut; 2],
        folder: &Path,
    ) -> Result<Option<Self>, NatsError> {
        let log_stream = LogStream::of(nats, node);
        let replayed = replay::replay(&log_stream, Goal::Cuts { first, second }, folder).await;
        let replayed = replayed.map_err(|error| error.context("read", &log_stream))?;
        Ok(replayed.and_then(|mut it| Some(Self { first_cut: it.first_cut.take()?, replayed: it })))
    }
}

impl Disk for LogCopy {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Ok(self.replayed.mirror.list())
    }

    fn read(&self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        mirror::read(self.replayed.mirror.file(name)?, offset, buffer)
    }

    fn append(&self, _: &str, _: &[u8]) -> io::Result<()> {
        read_only()
    }

    fn truncate(&self, _: &str, _: u64) -> io::Result<()> {
        read_only()
    }

    fn sync(&self, _: &str) -> io::Result<()> {
        read_only()
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        read_only()
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        read_only()
    }
}

fn read_only() -> io::Result<()> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}
