use super::{acl, bench, credentials, doctor, passwd, pubsub, remote};
use crate::import::ImportError;

/// Why a command failed. It is printed, and the exit code is 1.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Broker(#[from] crate::Error),
    #[error(transparent)]
    Acl(#[from] acl::ExplainError),
    #[error(transparent)]
    Bench(#[from] bench::BenchCommandError),
    #[error(transparent)]
    Credentials(#[from] credentials::CredentialsCommandError),
    #[error(transparent)]
    Doctor(#[from] doctor::DoctorError),
    #[error(transparent)]
    Import(#[from] ImportError),
    #[error(transparent)]
    Passwd(#[from] passwd::PasswdError),
    #[error(transparent)]
    PubSub(#[from] pubsub::PubSubError),
    /// It can quote a client's text, so it is escaped.
    #[error("{}", remote::escape(&.0.to_string()))]
    Remote(#[from] remote::RemoteError),
}
