use super::format::FIELDS;
use crate::{InvalidTopic, client};
use std::io;
use std::path::PathBuf;

/// Why `pub` or `sub` failed.
#[derive(Debug, thiserror::Error)]
pub enum PubSubError {
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error(transparent)]
    Topic(#[from] InvalidTopic),
    #[error("{filter:?}: {source}")]
    Filter { filter: String, source: InvalidTopic },
    #[error("give a topic, in -L or -t")]
    NoTopic,
    #[error("give a filter, in -L or -t")]
    NoFilter,
    #[error("-x, -D and --retain-as-published need -V 5")]
    NeedsV5,
    #[error("-h is a URL, so the port goes in it and not in -p")]
    PortBesideUrl,
    #[error("-L takes mqtt:// or mqtts://; give other URLs to -h")]
    UrlScheme,
    #[error("the user or password in -L is not UTF-8")]
    UrlLogin,
    #[error(
        "-F has {0:?}; it takes % with one of {FIELDS}, \\ with one of 0aenrtv, and %%, \\\\ and @@"
    )]
    Format(String),
    #[error("-D takes only properties of publish, not of {0:?}")]
    PropertyPacket(String),
    #[error(
        "-D publish {0:?} is unknown; use content-type, response-topic, correlation-data, \
         payload-format-indicator, message-expiry-interval or user-property"
    )]
    PropertyName(String),
    #[error("-D publish {name} cannot be {value:?}")]
    PropertyValue { name: String, value: String },
    #[error("-D publish user-property takes a name and a value")]
    UserPropertyValue,
    #[error("-D has words left over: {0:?}")]
    PropertyLeftOver(Vec<String>),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("stdin: {0}")]
    Stdin(io::Error),
    #[error("stdout: {0}")]
    Stdout(io::Error),
    #[error(transparent)]
    Signals(io::Error),
}
