use super::PubSubError;
use super::connection::{Flags, message};
use super::format::Format;
use crate::client::Client;
use crate::codec::SubscriptionOptions;
use crate::topic::TopicFilter;
use crate::{InvalidTopic, Message, QoS};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// mosquitto_sub's status when `-W` runs out.
const TIMED_OUT: u8 = 27;
/// How soon a signal is noticed.
const SIGNAL_CHECK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    /// A filter to subscribe to; may be repeated
    #[arg(short, long, required_unless_present_any = ["url", "unsubscribe"], value_name = "FILTER")]
    topic: Vec<String>,
    /// Do not print what matches this; may be repeated
    #[arg(short = 'T', long, value_name = "FILTER")]
    filter_out: Vec<String>,
    /// A filter to unsubscribe from; may be repeated
    #[arg(short = 'U', long, value_name = "FILTER")]
    unsubscribe: Vec<String>,
    /// Exit after this many messages
    #[arg(short = 'C', value_parser = clap::value_parser!(u64).range(1..), value_name = "N")]
    count: Option<u64>,
    /// Exit once subscribed
    #[arg(short = 'E')]
    exit_when_subscribed: bool,
    /// Exit with 27 after this long
    #[arg(short = 'W', value_name = "SECONDS")]
    wait: Option<u32>,
    /// Print the topic before the payload
    #[arg(short, long)]
    verbose: bool,
    /// Print like this: %t topic, %p payload, %j JSON; docs/reference/client.md has the rest
    #[arg(short = 'F', allow_hyphen_values = true)]
    format: Option<String>,
    /// Print no line feed after a message
    #[arg(short = 'N')]
    no_line_feed: bool,
    /// Do not print retained messages
    #[arg(short = 'R')]
    no_retained: bool,
    /// Exit at the first message that is not retained
    #[arg(long, conflicts_with = "no_retained")]
    retained_only: bool,
    /// Clear each retained message that comes, unless -T matches it
    #[arg(long)]
    remove_retained: bool,
    /// MQTT 5: show the retain flag as it was published
    #[arg(long)]
    retain_as_published: bool,
    #[command(flatten)]
    pub connection: Flags,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, PubSubError> {
    let qos = arguments.connection.qos;
    let is_debug = arguments.connection.debug;
    let retain_as_published = arguments.retain_as_published;
    let (mut options, in_url) = arguments.connection.clone().options(retain_as_published)?;
    let filters: Vec<_> = in_url.iter().chain(&arguments.topic).map(String::as_str).collect();
    let others = arguments.filter_out.iter().chain(&arguments.unsubscribe).map(String::as_str);
    for filter in others.chain(filters.iter().copied()) {
        let checked = TopicFilter::new(filter).map_err(InvalidTopic);
        checked.map_err(|source| PubSubError::Filter { filter: filter.into(), source })?;
    }
    if filters.is_empty() && arguments.unsubscribe.is_empty() {
        return Err(PubSubError::NoFilter);
    }
    let default = if arguments.verbose { Format::Verbose } else { Format::Payload };
    let format = arguments.format.as_deref().map_or(Ok(default), Format::parse)?;
    let wait = arguments.wait.filter(|&s| s > 0).map(|s| Duration::from_secs(s.into()));
    let deadline = wait.map(|wait| Instant::now() + wait);
    options.connect.timeout = options.connect.timeout.min(wait.unwrap_or(Duration::MAX));

    let client = Client::connect(options)?;
    if !filters.is_empty() {
        let options = SubscriptionOptions { qos, retain_as_published, ..Default::default() };
        let codes = client.subscribe_all(&filters, options)?;
        for (filter, _) in filters.iter().zip(codes).filter(|&(_, code)| code >= 0x80) {
            if !arguments.connection.quiet {
                eprintln!("batonmq: the broker refused the filter {filter:?}");
            }
        }
    }
    for filter in &arguments.unsubscribe {
        client.unsubscribe(filter)?;
    }
    let is_signalled = watch_signals().map_err(PubSubError::Signals)?;
    if is_debug {
        eprintln!("subscribed");
    }
    let status = if arguments.exit_when_subscribed {
        ExitCode::SUCCESS
    } else {
        print(&client, &arguments, &format, deadline, &is_signalled)?
    };
    if client.dropped() > 0 {
        log::warn!("{} QoS 0 messages were dropped, since they came too fast", client.dropped());
    }
    client.disconnect()?;
    Ok(status)
}

/// Returns a flag that the first signal sets, to ask for a DISCONNECT. The second ends the process.
fn watch_signals() -> io::Result<Arc<AtomicBool>> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, is_signalled.clone())?;
        flag::register(signal, is_signalled.clone())?;
    }
    Ok(is_signalled)
}

fn print(
    client: &Client,
    arguments: &Arguments,
    format: &Format,
    deadline: Option<Instant>,
    is_signalled: &AtomicBool,
) -> Result<ExitCode, PubSubError> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut left = arguments.count;
    let mut wait = Duration::ZERO;
    let mut status = ExitCode::SUCCESS;
    let mut written = Ok(());
    while written.is_ok() && left != Some(0) && !is_signalled.load(Ordering::Relaxed) {
        if deadline.is_some_and(|at| Instant::now() >= at) {
            if !arguments.connection.quiet {
                eprintln!("Timed out");
            }
            status = ExitCode::from(TIMED_OUT);
            break;
        }
        // Output is flushed whenever no further message is at hand.
        let Some(got) = client.receive_timeout(wait)? else {
            written = out.flush();
            wait = SIGNAL_CHECK;
            continue;
        };
        wait = Duration::ZERO;
        if arguments.retained_only && !got.retain() {
            break;
        }
        if is_filtered_out(&got, arguments) {
            continue;
        }
        if arguments.remove_retained && got.retain() && !got.payload().is_empty() {
            client.enqueue(&message(got.topic(), &[], QoS::AtLeastOnce, true)?)?;
        }
        if !(arguments.no_retained && got.retain()) {
            written = format.print(&got, !arguments.no_line_feed, &mut out);
            left = left.map(|left| left - 1);
        }
    }
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(PubSubError::Stdout(error)),
        _ => Ok(status),
    }
}

fn is_filtered_out(message: &Message, arguments: &Arguments) -> bool {
    arguments
        .filter_out
        .iter()
        .any(|filter| TopicFilter::trusted(filter).matches(message.0.topic()))
}
