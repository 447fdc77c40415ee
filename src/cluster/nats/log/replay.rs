//! Reads a log's stream into a mirror, up to the reader's own fence.

use super::LogStream;
use super::entry::{CreationSequences, EntryCursor, EntryHeader, EntryValidity, Op, WriterId};
use super::mirror::LogMirror;
use crate::cluster::nats::error::{LogDamage, NatsError};
use crate::cluster::nats::scan::{StoredMessage, StreamReader};
use bytes::Bytes;
use std::io;
use std::mem;
use std::path::Path;

/// How much is handed to a blocking thread at a time.
const BATCH_BYTES: usize = 1 << 20;

pub struct Replayed {
    pub mirror: LogMirror,
    pub created_at: CreationSequences,
    pub floor: u64,
    /// The sequence of the reader's fence.
    pub sequence: u64,
}

enum Pass {
    Done(Replayed),
    Fenced,
    /// Begin again there. What lies below is being deleted, and cannot be validated.
    Floor(u64),
}

/// Replays the log. Returns `None` if the writer's fence, which is in the stream, is not valid.
pub async fn replay(
    log_stream: &LogStream,
    writer: WriterId,
    folder: &Path,
) -> Result<Option<Replayed>, NatsError> {
    let mut from = 0;
    loop {
        match pass(log_stream, writer, folder, from).await? {
            Pass::Done(replayed) => return Ok(Some(replayed)),
            Pass::Fenced => return Ok(None),
            Pass::Floor(floor) => from = floor,
        }
    }
}

async fn pass(
    log_stream: &LogStream,
    writer: WriterId,
    folder: &Path,
    from: u64,
) -> Result<Pass, NatsError> {
    let mut scan = StreamReader::new(&log_stream.nats, &log_stream.stream, from);
    let mut mirror = LogMirror::new(folder);
    let mut created_at = CreationSequences::default();
    let mut batch = Vec::new();
    let mut batch_bytes = 0;
    let mut start = None;
    let mut cursor = EntryCursor::default();
    let mut floor = 0;
    let mut loss = None;
    while let Some(StoredMessage { sequence, message }) = scan.next().await? {
        let header = EntryHeader::decode(&message.payload)?;
        if header.writer.term > writer.term {
            return Ok(Pass::Fenced);
        }
        let (first, begins_with_fence) = *start.get_or_insert_with(|| {
            cursor = EntryCursor::at(&header);
            (sequence, header.number == 0)
        });
        floor = floor.max(header.floor);
        if floor > first.max(from) {
            return Ok(Pass::Floor(floor));
        }
        let validity = cursor.validate(&header);
        if header.writer == writer {
            let is_whole = first == floor || floor == 0 && begins_with_fence;
            if let Some(loss) = loss.or_else(|| (!is_whole).then(|| missing(first))) {
                return explain_loss(scan, writer, loss).await;
            }
            if validity != EntryValidity::Valid {
                return Ok(Pass::Fenced);
            }
            let mirror = write(mirror, batch).await?;
            return Ok(Pass::Done(Replayed { mirror, created_at, floor, sequence }));
        }
        // It is no loss if a floor turns up that lies above it.
        loss = loss.or_else(|| (validity == EntryValidity::FollowsLoss).then(|| missing(sequence)));
        if validity == EntryValidity::Valid && loss.is_none() {
            for op in Op::all(&message.payload) {
                created_at.note(op.ok_or(LogDamage::Malformed { sequence })?, sequence);
            }
            batch_bytes += message.payload.len();
            batch.push(message.payload);
        }
        if batch_bytes >= BATCH_BYTES {
            batch_bytes = 0;
            mirror = match write(mirror, mem::take(&mut batch)).await {
                Err(error) if error.is_permanent() => {
                    loss = Some(error);
                    LogMirror::new(folder)
                }
                written => written?,
            };
        }
    }
    Err(NatsError::LeaderBehind)
}

/// Checks whether the missing entries were trimmed by a later term while this reader was delayed.
async fn explain_loss(
    mut rest: StreamReader<'_>,
    reader: WriterId,
    loss: NatsError,
) -> Result<Pass, NatsError> {
    while let Some(StoredMessage { message, .. }) = rest.next().await? {
        if EntryHeader::decode(&message.payload)?.writer.term > reader.term {
            return Ok(Pass::Fenced);
        }
    }
    Err(loss)
}

fn missing(before: u64) -> NatsError {
    LogDamage::Missing { before }.into()
}

async fn write(mut mirror: LogMirror, entries: Vec<Bytes>) -> Result<LogMirror, NatsError> {
    let written = tokio::task::spawn_blocking(move || {
        let mut ops = entries.iter().flat_map(|entry| Op::all(entry)).flatten();
        ops.try_for_each(|op| mirror.apply(op)).map(|()| mirror)
    });
    written.await.map_err(NatsError::library)?.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => LogDamage::Inconsistent(error).into(),
        _ => NatsError::Mirror(error),
    })
}
