//! `batonmq pub` and `batonmq sub`, with the flags of mosquitto_pub and mosquitto_sub.

mod connection;
mod error;
mod format;
mod publish;
mod subscribe;

pub use error::PubSubError;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish to any MQTT broker, with mosquitto_pub's flags
    #[command(disable_help_flag = true, args_override_self = true)]
    Pub(Box<publish::Arguments>),
    /// Print messages from any MQTT broker, with mosquitto_sub's flags
    #[command(disable_help_flag = true, args_override_self = true)]
    Sub(Box<subscribe::Arguments>),
}

pub fn run(command: Command) -> Result<ExitCode, PubSubError> {
    let (is_quiet, result) = match command {
        Command::Pub(arguments) => (arguments.connection.quiet, publish::run(*arguments)),
        Command::Sub(arguments) => (arguments.connection.quiet, subscribe::run(*arguments)),
    };
    result.or_else(|error| if is_quiet { Ok(ExitCode::FAILURE) } else { Err(error) })
}
