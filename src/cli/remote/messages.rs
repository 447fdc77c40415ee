//! `retained` and `publish`.

use super::Context;
use super::client::Route;
use super::completed::{Completed, Published};
use super::error::{RemoteError, Result};
use super::listing::{Column, Limit};
use super::print::{self, Cell, bytes};
use crate::api::{Encoding, ListQuery, Message, NewMessage, TopicQuery};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::{Args, Subcommand};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// In base64 this fits the 32 MiB that the API takes. It would hang up on more before we had its
/// answer.
const PAYLOAD_MIB_MAX: u64 = 23;

#[derive(Args)]
pub struct Retained {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List retained messages by topic
    List {
        /// Only those that match this topic filter
        filter: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show one, whole
    Get {
        topic: String,
        /// Write the payload's bytes and nothing else, for a file or a pipe
        #[arg(long)]
        raw: bool,
    },
    /// Remove one, as an empty retained message does
    Delete { topic: String },
}

#[derive(Args)]
pub struct Publish {
    topic: String,
    #[arg(required_unless_present = "file", allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// Take the payload from a file, or with - from standard input
    #[arg(long, short, value_name = "FILE", conflicts_with = "payload")]
    file: Option<PathBuf>,
    /// The quality of service: 0, 1 or 2
    #[arg(long, short, default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=2))]
    qos: u8,
    /// Keep it as the topic's retained message
    #[arg(long, short)]
    retain: bool,
}

pub fn retained(context: &Context, Retained { action }: Retained) -> Result {
    let route =
        |topic: &str| Route::new("/retained/message").query(&TopicQuery { topic: topic.into() });
    let columns: [Column<Message>; _] = [
        ("TOPIC", |message| message.topic.cell()),
        ("QOS", |message| message.qos.to_string()),
        ("BYTES", |message| message.bytes.cell()),
        ("PAYLOAD", payload_text),
    ];
    match action {
        Action::List { filter, limit } => {
            context.list("/retained", ListQuery { filter, ..limit.query() }, &columns)
        }
        Action::Get { raw: true, .. } if context.json => Err(RemoteError::RawAndJson),
        Action::Get { topic, raw: true } => {
            let message: Message = context.api.get(&route(&topic))?.reply;
            print::write(&message.encoding.decode(message.payload)?)
        }
        Action::Get { topic, raw: false } => {
            let answer = context.api.get::<Message>(&route(&topic))?;
            let message = &answer.reply;
            let heading =
                format!("{} (QoS {}, {})", topic.cell(), message.qos, bytes(message.bytes as u64));
            context.report(&answer.json, &format!("{heading}\n{}", payload_text(message)))
        }
        Action::Delete { topic } => {
            context.api.delete::<()>(&route(&topic))?;
            let text = format!("deleted the retained message of {}", topic.cell());
            context.report(&Completed::Deleted(&topic), &text)
        }
    }
}

pub fn publish(
    context: &Context,
    Publish { topic, payload, file, qos, retain }: Publish,
) -> Result {
    let payload = match file {
        Some(path) => read(&path).map_err(|source| RemoteError::PayloadFile { path, source })?,
        None => payload.unwrap_or_default().into_vec(),
    };
    let size = payload.len() as u64;
    let payload = STANDARD.encode(payload);
    let message = NewMessage { topic, payload, encoding: Encoding::Base64, qos, retain };
    context.api.post::<()>(&Route::new("/publish"), &message)?;
    let text = format!("published {} to {}", bytes(size), message.topic.cell());
    context.report(&Published { bytes: size, topic: &message.topic }, &text)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut payload = Vec::new();
    let most = PAYLOAD_MIB_MAX << 20;
    if source.take(most + 1).read_to_end(&mut payload)? as u64 > most {
        let why = format!("the admin port takes up to {PAYLOAD_MIB_MAX} MiB; use an MQTT client");
        return Err(io::Error::other(why));
    }
    Ok(payload)
}

fn payload_text(message: &Message) -> String {
    let label = if message.encoding == Encoding::Base64 { "(base64) " } else { "" };
    format!("{label}{}", message.payload.cell())
}
