use super::connection::{Flags, message};
use super::invalid;
use crate::Message;
use crate::client::{Client, Error};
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

pub fn run(arguments: Arguments) -> Result<ExitCode, Error> {
    let (qos, is_told) = (arguments.connection.qos, arguments.connection.debug);
    let (options, in_url) = arguments.connection.options(!arguments.property.is_empty())?;
    let topic = arguments.topic.or(in_url).ok_or_else(|| invalid("give a topic, in -L or -t"))?;
    let payload = match (arguments.message, &arguments.file) {
        (Some(text), _) => text.into_vec(),
        (_, Some(path)) => File::open(path)
            .and_then(read_all)
            .map_err(|error| invalid(format!("{}: {error}", path.display())))?,
        _ if arguments.stdin_file => read_all(io::stdin()).map_err(stdin_error)?,
        _ => Vec::new(),
    };
    let plain = message(&topic, &payload, qos, arguments.retain)?;
    let (message, lifetime) = with_properties(plain, &arguments.property)?;

    let client = Client::connect(options)?;
    if is_told {
        eprintln!("connected");
    }
    let send = |message: &Message| match lifetime {
        Some(lifetime) => client.enqueue(&message.with_expiry(lifetime)),
        None => client.enqueue(message),
    };
    let sent = if arguments.stdin_line {
        each_line(|line| send(&message.with_payload(line)))
    } else {
        (0..arguments.repeat.unwrap_or(1)).try_for_each(|round| {
            thread::sleep(if round > 0 { arguments.repeat_delay } else { Duration::ZERO });
            send(&message)
        })
    };
    sent.and(client.disconnect()).map(|()| ExitCode::SUCCESS)
}

/// Only the line feed is taken off, as mosquitto_pub does: a payload is bytes.
fn each_line(send: impl Fn(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
    let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
    loop {
        line.clear();
        let read = stdin.by_ref().take(PAYLOAD_BYTES_MAX + 1).read_until(b'\n', &mut line);
        if read.and_then(check_size).map_err(stdin_error)? == 0 {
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

fn stdin_error(error: io::Error) -> Error {
    invalid(format!("stdin: {error}"))
}

/// Also returns the lifetime, which has to count from each sending.
fn with_properties(
    mut message: Message,
    words: &[String],
) -> Result<(Message, Option<Duration>), Error> {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let (mut rest, mut lifetime) = (&words[..], None);
    while let [packet, name, value, after @ ..] = rest {
        if !packet.eq_ignore_ascii_case("publish") {
            return Err(invalid(format!("-D takes only properties of publish, not of {packet:?}")));
        }
        rest = after;
        let wrong = || invalid(format!("-D publish {name} cannot be {value:?}"));
        let label = match name.to_ascii_lowercase().as_str() {
            "content-type" => ForwardedProperty::ContentType(value),
            "response-topic" => ForwardedProperty::ResponseTopic(value),
            "correlation-data" => ForwardedProperty::CorrelationData(value.as_bytes()),
            "payload-format-indicator" if ["0", "1"].contains(value) => {
                ForwardedProperty::IsText(*value == "1")
            }
            "payload-format-indicator" => return Err(wrong()),
            "user-property" => {
                let missing = || invalid("-D publish user-property takes a name and a value");
                ForwardedProperty::User(value, rest.split_off_first().ok_or_else(missing)?)
            }
            "message-expiry-interval" => {
                lifetime =
                    Some(Duration::from_secs(value.parse::<u32>().map_err(|_| wrong())?.into()));
                continue;
            }
            _ => {
                return Err(invalid(format!(
                    "-D publish {name:?} is unknown; use content-type, response-topic, correlation-data, \
                     payload-format-indicator, message-expiry-interval or user-property"
                )));
            }
        };
        message = message.with_forwarded_property(label)?;
    }
    match rest {
        [] => Ok((message, lifetime)),
        _ => Err(invalid(format!("-D has words left over: {rest:?}"))),
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("use a number of seconds, such as 0.5")
}
