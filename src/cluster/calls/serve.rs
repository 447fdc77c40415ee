//! The side that is called.

use super::{ANSWER_BYTES_MAX, CLOSE, CallError, DONE, FAILED, MORE, PART, PULL};
use super::{REQUEST_BYTES_MAX, VERSION, room, subject};
use crate::cluster::nats::Nats;
use async_nats::Subject;
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;
use tokio::sync::mpsc::{self, Receiver, error::TryRecvError};
use tokio::time::timeout;

const CALLS_MAX: usize = 1024;
/// How long a pull waits for an answer before it goes back empty.
const POLL_TIMEOUT: Duration = Duration::from_secs(1);
/// A caller that has been silent for this long is taken to have gone.
const CALLER_TIMEOUT: Duration = Duration::from_secs(60);

struct CallStep {
    verb: u8,
    bytes: Bytes,
    reply: Subject,
}

/// Subscribes, and from then on answers calls on the current runtime. `start` takes a request and
/// returns its answers. An error among them ends the call.
pub async fn serve<E: Display + Send + 'static>(
    nats: Nats,
    host: &str,
    start: impl Fn(Vec<u8>) -> Receiver<Result<Vec<u8>, E>> + Clone + Send + 'static,
) -> Result<(), CallError> {
    let mut steps = nats.client.subscribe(subject(&nats, host)).await?;
    tokio::spawn(async move {
        let mut calls = HashMap::<[u8; 16], mpsc::Sender<CallStep>>::new();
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
            let step = CallStep { verb, bytes: message.payload.slice(super::HEAD_BYTES..), reply };
            if !calls.contains_key(&id) && !step.bytes.is_empty() {
                calls.retain(|_, call| !call.is_closed());
                if calls.len() >= CALLS_MAX {
                    fail(&nats, step.reply, &format!("it has {CALLS_MAX} calls open")).await;
                    continue;
                }
                let (call, steps) = mpsc::channel(1);
                calls.insert(id, call);
                tokio::spawn(serve_call(nats.clone(), steps, start.clone()));
            }
            let reply = step.reply.clone();
            if calls.get(&id).is_none_or(|call| call.try_send(step).is_err()) {
                fail(&nats, reply, "it has restarted, or has given up the call").await;
            }
        }
    });
    Ok(())
}

/// Serves one call to its end.
async fn serve_call<E: Display>(
    nats: Nats,
    mut steps: Receiver<CallStep>,
    start: impl Fn(Vec<u8>) -> Receiver<Result<Vec<u8>, E>>,
) -> Option<()> {
    let mut request = Vec::new();
    let mut reply = loop {
        let step = timeout(CALLER_TIMEOUT, steps.recv()).await.ok()??;
        request.extend_from_slice(&step.bytes);
        if request.len() > REQUEST_BYTES_MAX {
            return fail(&nats, step.reply, "the request is too long").await;
        } else if step.verb == PULL {
            break step.reply;
        }
        send(&nats, step.reply, MORE, &[]).await?;
    };
    let mut answers = start(request);
    let mut output = BytesMut::new();
    loop {
        let room = room(&nats);
        match gather(&mut answers, &mut output, room).await {
            Err(error) => return fail(&nats, reply, &error.to_string()).await,
            Ok(true) => return send(&nats, reply, DONE, &output).await,
            Ok(false) => send(&nats, reply, MORE, &output.split_to(room.min(output.len()))).await?,
        }
        reply = timeout(CALLER_TIMEOUT, steps.recv()).await.ok()??.reply;
    }
}

/// Adds the answers that are ready until there are `room` bytes. Returns whether these are the
/// last.
async fn gather<E: Display>(
    answers: &mut Receiver<Result<Vec<u8>, E>>,
    output: &mut BytesMut,
    room: usize,
) -> Result<bool, CallError> {
    while output.len() < room {
        let answer = match answers.try_recv() {
            Ok(answer) => answer,
            Err(TryRecvError::Disconnected) => return Ok(true),
            Err(TryRecvError::Empty) if !output.is_empty() => break,
            Err(TryRecvError::Empty) => match timeout(POLL_TIMEOUT, answers.recv()).await {
                Ok(Some(answer)) => answer,
                Ok(None) => return Ok(true),
                Err(_) => break,
            },
        };
        let answer = answer.map_err(|error| CallError::Remote(error.to_string()))?;
        if answer.len() > ANSWER_BYTES_MAX {
            return Err(CallError::AnswerTooLong);
        }
        output.extend_from_slice(&(answer.len() as u32).to_be_bytes());
        output.extend_from_slice(&answer);
    }
    Ok(false)
}

async fn fail(nats: &Nats, reply: Subject, reason: &str) -> Option<()> {
    send(nats, reply, FAILED, &reason.as_bytes()[..reason.len().min(room(nats))]).await
}

async fn send(nats: &Nats, reply: Subject, state: u8, bytes: &[u8]) -> Option<()> {
    nats.client.publish(reply, [&[VERSION, state], bytes].concat().into()).await.ok()
}
