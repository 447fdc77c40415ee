use super::PubSubError;
use super::connection::{Flags, message};
use crate::Message;
use crate::client::Client;
use crate::codec::ForwardedProperty;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

/// No packet can hold more.
const PAYLOAD_BYTES_MAX: u64 = 268_435_455;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("payload").required(true))]
pub struct Arguments {
    #[arg(short, long, required_unless_present = "url")]
    topic: Option<String>,
    #[arg(short, long, group = "payload", allow_hyphen_values = true)]
    message: Option<OsString>,
    /// Send this file
    #[arg(short, long, group = "payload")]
    file: Option<PathBuf>,
    /// Send each line of stdin
    #[arg(short = 'l', long, group = "payload", conflicts_with = "repeat")]
    stdin_line: bool,
    /// Send all of stdin as one message
    #[arg(short, long, group = "payload")]
    stdin_file: bool,
    /// Send an empty message
    #[arg(short, long, group = "payload")]
    null_message: bool,
    #[arg(short, long)]
    retain: bool,
    /// Send it this many times
    #[arg(long, value_name = "N")]
    repeat: Option<u64>,
    #[arg(long, value_parser = seconds, default_value = "0", value_name = "SECONDS")]
    repeat_delay: Duration,
    /// An MQTT 5 property, such as: -D publish user-property NAME VALUE
    #[arg(short = 'D', long, num_args = 3..=4, value_name = "WORD")]
    property: Vec<String>,
    #[command(flatten)]
    pub connection: Flags,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, PubSubError> {
    let qos = arguments.connection.qos;
    let is_debug = arguments.connection.debug;
    let (options, in_url) = arguments.connection.options(!arguments.property.is_empty())?;
    let topic = arguments.topic.or(in_url).ok_or(PubSubError::NoTopic)?;
    let payload = match (arguments.message, &arguments.file) {
        (Some(text), _) => text.into_vec(),
        (_, Some(path)) => File::open(path)
            .and_then(read_all)
            .map_err(|source| PubSubError::File { path: path.clone(), source })?,
        _ if arguments.stdin_file => read_all(io::stdin()).map_err(PubSubError::Stdin)?,
        _ => Vec::new(),
    };
    let plain = message(&topic, &payload, qos, arguments.retain)?;
    let (message, lifetime) = with_properties(plain, &arguments.property)?;

    let client = Client::connect(options)?;
    if is_debug {
        eprintln!("connected");
    }
    let send = |message: &Message| match lifetime {
        Some(lifetime) => Ok(client.enqueue(&message.with_expiry(lifetime))?),
        None => Ok(client.enqueue(message)?),
    };
    let sent = if arguments.stdin_line {
        each_line(|line| send(&message.with_payload(line)))
    } else {
        (0..arguments.repeat.unwrap_or(1)).try_for_each(|round| {
            thread::sleep(if round > 0 { arguments.repeat_delay } else { Duration::ZERO });
            send(&message)
        })
    };
    let disconnected = client.disconnect();
    sent?;
    disconnected?;
    Ok(ExitCode::SUCCESS)
}

/// Sends each line of stdin. It removes only the line feed, as mosquitto_pub does.
fn each_line(send: impl Fn(&[u8]) -> Result<(), PubSubError>) -> Result<(), PubSubError> {
    let mut stdin = io::stdin().lock();
    let mut line = Vec::new();
    loop {
        line.clear();
        let read = stdin.by_ref().take(PAYLOAD_BYTES_MAX + 1).read_until(b'\n', &mut line);
        if read.and_then(check_size).map_err(PubSubError::Stdin)? == 0 {
            return Ok(());
        }
        send(line.strip_suffix(b"\n").unwrap_or(&line))?;
    }
}

fn read_all(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(PAYLOAD_BYTES_MAX + 1).read_to_end(&mut bytes).and_then(check_size).map(|_| bytes)
}

fn check_size(bytes: usize) -> io::Result<usize> {
    match bytes as u64 {
        0..=PAYLOAD_BYTES_MAX => Ok(bytes),
        _ => Err(io::Error::other("a message cannot have 256 MiB or more")),
    }
}

/// Adds the properties of `-D`. Also returns the lifetime, which has to count from each sending.
fn with_properties(
    mut message: Message,
    words: &[String],
) -> Result<(Message, Option<Duration>), PubSubError> {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let mut rest = &words[..];
    let mut lifetime = None;
    while let [packet, name, value, after @ ..] = rest {
        if !packet.eq_ignore_ascii_case("publish") {
            return Err(PubSubError::PropertyPacket(packet.to_string()));
        }
        rest = after;
        let wrong =
            || PubSubError::PropertyValue { name: name.to_string(), value: value.to_string() };
        let label = match name.to_ascii_lowercase().as_str() {
            "content-type" => ForwardedProperty::ContentType(value),
            "response-topic" => ForwardedProperty::ResponseTopic(value),
            "correlation-data" => ForwardedProperty::CorrelationData(value.as_bytes()),
            "payload-format-indicator" if ["0", "1"].contains(value) => {
                ForwardedProperty::IsText(*value == "1")
            }
            "payload-format-indicator" => return Err(wrong()),
            "user-property" => {
                let second = rest.split_off_first().ok_or(PubSubError::UserPropertyValue)?;
                ForwardedProperty::User(value, second)
            }
            "message-expiry-interval" => {
                lifetime =
                    Some(Duration::from_secs(value.parse::<u32>().map_err(|_| wrong())?.into()));
                continue;
            }
            _ => return Err(PubSubError::PropertyName(name.to_string())),
        };
        message = message.with_forwarded_property(label)?;
    }
    match rest {
        [] => Ok((message, lifetime)),
        _ => Err(PubSubError::PropertyLeftOver(rest.iter().map(|word| word.to_string()).collect())),
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("use a number of seconds, such as 0.5")
}
