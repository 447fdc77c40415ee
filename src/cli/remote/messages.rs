//! `retained` and `publish`.

use super::api::Route;
use super::listing::{Column, Limit};
use super::print::{self, bytes, escape, text};
use super::{Context, Outcome};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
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

pub fn retained(context: &Context, Retained { action }: Retained) -> Outcome {
    let route = |topic: &str| Route::new("/retained/message").with("topic", topic);
    let columns: [Column; 4] = [
        ("TOPIC", |message| text(&message["topic"])),
        ("QOS", |message| text(&message["qos"])),
        ("BYTES", |message| text(&message["bytes"])),
        ("PAYLOAD", payload_text),
    ];
    match action {
        Action::List { filter, limit } => {
            context.list(Route::new("/retained").with_some("filter", filter), limit, &columns)
        }
        Action::Get { raw: true, .. } if context.json => {
            Err("--raw and --json exclude each other".to_string().into())
        }
        Action::Get { topic, raw: true } => {
            print::write(&payload_bytes(&context.api.get(&route(&topic))?)?)
        }
        Action::Get { topic, raw: false } => {
            let message = context.api.get(&route(&topic))?;
            let (qos, size) = (text(&message["qos"]), bytes(&message["bytes"]));
            let said =
                format!("{} (QoS {qos}, {size})\n{}", escape(&topic), payload_text(&message));
            context.report(&message, &said)
        }
        Action::Delete { topic } => {
            context.api.delete(&route(&topic))?;
            let said = format!("deleted the retained message of {}", escape(&topic));
            context.report(&json!({"deleted": topic}), &said)
        }
    }
}

pub fn publish(
    context: &Context,
    Publish { topic, payload, file, qos, retain }: Publish,
) -> Outcome {
    let payload = match file {
        Some(path) => read(&path).map_err(|error| format!("{}: {error}", path.display()))?,
        None => payload.unwrap_or_default().into_vec(),
    };
    let body = json!({
        "topic": topic,
        "payload": STANDARD.encode(&payload),
        "encoding": "base64",
        "qos": qos,
        "retain": retain,
    });
    context.api.post(&Route::new("/publish"), Some(body))?;
    let size = json!(payload.len());
    let said = format!("published {} to {}", bytes(&size), escape(&topic));
    context.report(&json!({"published": topic, "bytes": size}), &said)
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

fn payload_text(message: &Value) -> String {
    let label = if message["encoding"] == "base64" { "(base64) " } else { "" };
    format!("{label}{}", text(&message["payload"]))
}

fn payload_bytes(message: &Value) -> Result<Vec<u8>, String> {
    let payload = message["payload"].as_str().ok_or("the answer has no payload")?;
    if message["encoding"] != "base64" {
        return Ok(payload.into());
    }
    STANDARD.decode(payload).map_err(|error| format!("the answer's payload is bad: {error}"))
}
