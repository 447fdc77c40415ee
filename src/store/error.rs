use super::format::FORMAT;
use std::io;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error("{file} is damaged at offset {offset}: {what}")]
    Damaged { file: String, offset: u64, what: &'static str },
    #[error(
        "{file} has format {format}, and this batonmq reads up to format {FORMAT}; use a newer release"
    )]
    NewerFormat { file: String, format: u32 },
    #[error("another batonmq is using it")]
    Locked,
    #[error(
        "it had a log, and all of its files are gone; restore a backup, or run `batonmq store repair` to start with an empty one"
    )]
    Gone,
    #[error("it holds no log")]
    Empty,
    #[error(
        "it belongs to a node of a cluster, whose data is in JetStream; give --cluster or \
         cluster.servers, or use another folder"
    )]
    NodeFolder,
    #[error("the log of node {name:?}: {cause}")]
    Node { name: String, cause: Box<StoreError> },
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// What [`StoreError::Damaged`] says, in a form that can be kept and compared.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file} is damaged at offset {offset}: {what}")]
pub struct DamagedPlace {
    file: String,
    offset: u64,
    what: &'static str,
}

impl StoreError {
    pub(super) fn damaged_place(&self) -> Option<DamagedPlace> {
        let Self::Damaged { file, offset, what } = self else { return None };
        Some(DamagedPlace { file: file.clone(), offset: *offset, what })
    }
}
