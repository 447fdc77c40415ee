//! Reads a log's stream into a mirror, up to the reader's own fence.

use super::Place;
use super::entry::{Author, Births, Cursor, Header, Op, Verdict};
use super::mirror::Mirror;
use crate::cluster::nats::NatsError;
use crate::cluster::nats::scan::{Scan, Stored};
use bytes::Bytes;
use std::io;
use std::mem;
use std::path::Path;

/// How much is handed to a blocking thread at a time.
const BATCH_BYTES: usize = 1 << 20;

pub struct Replayed {
    pub mirror: Mirror,
    pub births: Births,
    pub floor: u64,
    /// Of the reader's fence.
    pub sequence: u64,
}

enum Pass {
    Done(Replayed),
    Fenced,
    /// Begin again there. What lies below is being deleted, and cannot be judged.
    Floor(u64),
}

/// `None` if the author's fence, which is in the stream, does not count.
pub async fn replay(
    place: &Place,
    author: Author,
    folder: &Path,
) -> Result<Option<Replayed>, NatsError> {
    let mut from = 0;
    loop {
        match pass(place, author, folder, from).await? {
            Pass::Done(replayed) => return Ok(Some(replayed)),
            Pass::Fenced => return Ok(None),
            Pass::Floor(floor) => from = floor,
        }
    }
}

async fn pass(place: &Place, author: Author, folder: &Path, from: u64) -> Result<Pass, NatsError> {
    let mut scan = Scan::new(&place.nats, &place.stream, from);
    let (mut mirror, mut births) = (Mirror::new(folder), Births::default());
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    let (mut start, mut cursor, mut floor, mut loss) = (None, Cursor::default(), 0, None);
    while let Some(Stored { sequence, message }) = scan.next().await? {
        let header = Header::decode(&message.payload)?;
        if header.author.term > author.term {
            return Ok(Pass::Fenced);
        }
        let (first, begins_with_fence) = *start.get_or_insert_with(|| {
            cursor = Cursor::at(&header);
            (sequence, header.number == 0)
        });
        floor = floor.max(header.floor);
        if floor > first.max(from) {
            return Ok(Pass::Floor(floor));
        }
        let verdict = cursor.judge(&header);
        if header.author == author {
            let is_whole = first == floor || floor == 0 && begins_with_fence;
            if let Some(loss) = loss.or_else(|| (!is_whole).then(|| missing(first))) {
                return explain_loss(scan, author, loss).await;
            }
            if verdict != Verdict::Counts {
                return Ok(Pass::Fenced);
            }
            let mirror = write(mirror, batch).await?;
            return Ok(Pass::Done(Replayed { mirror, births, floor, sequence }));
        }
        // It is no loss if a floor turns up that lies above it.
        loss = loss.or_else(|| (verdict == Verdict::FollowsLoss).then(|| missing(sequence)));
        if verdict == Verdict::Counts && loss.is_none() {
            for op in Op::all(&message.payload) {
                let malformed = || damaged(format_args!("entry {sequence} is malformed"));
                births.note(op.ok_or_else(malformed)?, sequence);
            }
            batch_bytes += message.payload.len();
            batch.push(message.payload);
        }
        if batch_bytes >= BATCH_BYTES {
            batch_bytes = 0;
            mirror = match write(mirror, mem::take(&mut batch)).await {
                Err(error) if error.is_lasting() => {
                    loss = Some(error);
                    Mirror::new(folder)
                }
                written => written?,
            };
        }
    }
    Err(NatsError::new("the stream's leader is behind"))
}

/// What is missing may have been swept by a successor, while this reader was held up.
async fn explain_loss(
    mut rest: Scan<'_>,
    reader: Author,
    loss: NatsError,
) -> Result<Pass, NatsError> {
    while let Some(Stored { message, .. }) = rest.next().await? {
        if Header::decode(&message.payload)?.author.term > reader.term {
            return Ok(Pass::Fenced);
        }
    }
    Err(loss)
}

fn missing(before: u64) -> NatsError {
    damaged(format_args!("entries are missing before sequence {before}"))
}

async fn write(mut mirror: Mirror, entries: Vec<Bytes>) -> Result<Mirror, NatsError> {
    let written = tokio::task::spawn_blocking(move || {
        let mut ops = entries.iter().flat_map(|entry| Op::all(entry)).flatten();
        ops.try_for_each(|op| mirror.apply(op)).map(|()| mirror)
    });
    written.await.map_err(NatsError::new)?.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => damaged(error),
        _ => NatsError::new(format!("cannot copy it into the data folder: {error}")),
    })
}

fn damaged(what: impl std::fmt::Display) -> NatsError {
    NatsError::lasting(format!(
        "{what}; restore the stream from a backup, or delete it to give up what the node held"
    ))
}
