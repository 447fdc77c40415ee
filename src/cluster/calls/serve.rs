//! The side that is called.

use super::{ANSWER_BYTES_MAX, Answer, CLOSE, DONE, FAILED, MORE, PART, PULL};
use super::{REQUEST_BYTES_MAX, VERSION, room, subject, too_long};
use crate::cluster::nats::Nats;
use async_nats::Subject;
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use std::collections::HashMap;
use std::time::Duration;
use tokio::sync::mpsc::{self, Receiver, error::TryRecvError};
use tokio::time::timeout;

const CALLS_MAX: usize = 1024;
/// How long a pull waits for an answer before it goes back empty.
const HOLD: Duration = Duration::from_secs(1);
/// A caller that has been silent for this long is taken to have gone.
const SILENCE: Duration = Duration::from_secs(60);

struct Step {
    verb: u8,
    bytes: Bytes,
    reply: Subject,
}

/// Subscribes, and answers from then on, on the present runtime. `start` takes a request.
pub async fn serve(
    nats: Nats,
    host: &str,
    start: impl Fn(Vec<u8>) -> Receiver<Answer> + Clone + Send + 'static,
) -> Result<(), String> {
    let steps = nats.client.subscribe(subject(&nats, host)).await;
    let mut steps = steps.map_err(|error| format!("calls cannot be subscribed to: {error}"))?;
    tokio::spawn(async move {
        let mut calls = HashMap::<[u8; 16], mpsc::Sender<Step>>::new();
        while let Some(message) = steps.next().await {
            let head = match &message.payload[..] {
                [VERSION, verb, rest @ ..] => rest.first_chunk().map(|id| (*verb, *id)),
                _ => None,
            };
            if let Some((CLOSE, id)) = head {
                calls.remove(&id);
            }
            let Some(reply) = message.reply else { continue };
            let Some((verb @ (PART | PULL), id)) = head else {
                fail(&nats, reply, &format!("it takes only calls of version {VERSION}")).await;
                continue;
            };
            let step = Step { verb, bytes: message.payload.slice(super::HEAD_BYTES..), reply };
            if !calls.contains_key(&id) && !step.bytes.is_empty() {
                calls.retain(|_, call| !call.is_closed());
                if calls.len() >= CALLS_MAX {
                    fail(&nats, step.reply, &format!("it has {CALLS_MAX} calls open")).await;
                    continue;
                }
                let (call, steps) = mpsc::channel(1);
                calls.insert(id, call);
                tokio::spawn(attend(nats.clone(), steps, start.clone()));
            }
            let reply = step.reply.clone();
            if calls.get(&id).is_none_or(|call| call.try_send(step).is_err()) {
                fail(&nats, reply, "it has restarted, or has given up the call").await;
            }
        }
    });
    Ok(())
}

/// One call, to its end.
async fn attend(
    nats: Nats,
    mut steps: Receiver<Step>,
    start: impl Fn(Vec<u8>) -> Receiver<Answer>,
) -> Option<()> {
    let mut request = Vec::new();
    let mut reply = loop {
        let step = timeout(SILENCE, steps.recv()).await.ok()??;
        request.extend_from_slice(&step.bytes);
        if request.len() > REQUEST_BYTES_MAX {
            return fail(&nats, step.reply, "the request is too long").await;
        } else if step.verb == PULL {
            break step.reply;
        }
        send(&nats, step.reply, MORE, &[]).await?;
    };
    let (mut answers, mut output) = (start(request), BytesMut::new());
    loop {
        let room = room(&nats);
        match gather(&mut answers, &mut output, room).await {
            Err(why) => return fail(&nats, reply, &why).await,
            Ok(true) => return send(&nats, reply, DONE, &output).await,
            Ok(false) => send(&nats, reply, MORE, &output.split_to(room.min(output.len()))).await?,
        }
        reply = timeout(SILENCE, steps.recv()).await.ok()??.reply;
    }
}

/// Adds the answers that are ready until there are `room` bytes. True if these are the last.
async fn gather(
    answers: &mut Receiver<Answer>,
    output: &mut BytesMut,
    room: usize,
) -> Result<bool, String> {
    while output.len() < room {
        let answer = match answers.try_recv() {
            Ok(answer) => answer?,
            Err(TryRecvError::Disconnected) => return Ok(true),
            Err(TryRecvError::Empty) if !output.is_empty() => break,
            Err(TryRecvError::Empty) => match timeout(HOLD, answers.recv()).await {
                Ok(Some(answer)) => answer?,
                Ok(None) => return Ok(true),
                Err(_) => break,
            },
        };
        if answer.len() > ANSWER_BYTES_MAX {
            return Err(too_long());
        }
        output.extend_from_slice(&(answer.len() as u32).to_be_bytes());
        output.extend_from_slice(&answer);
    }
    Ok(false)
}

async fn fail(nats: &Nats, reply: Subject, why: &str) -> Option<()> {
    send(nats, reply, FAILED, &why.as_bytes()[..why.len().min(room(nats))]).await
}

async fn send(nats: &Nats, reply: Subject, state: u8, bytes: &[u8]) -> Option<()> {
    nats.client.publish(reply, [&[VERSION, state], bytes].concat().into()).await.ok()
}
