//! The server's side of SCRAM-SHA-256 (RFC 5802 and 7677), without channel binding.

mod messages;
#[cfg(test)]
pub(super) mod tests;
mod verifier;

pub use verifier::Verifier;

use super::api::{Exchange, Grant, Login, Step, Verdict};
use super::password::random;
use base64::prelude::{BASE64_STANDARD, Engine};
use messages::{ClientFinal, ClientFirst};

/// The name of the Authentication Method.
pub const METHOD: &str = "SCRAM-SHA-256";

/// Where an exchange finds its users.
pub trait Accounts: Send {
    /// Returns the user's verifier. An unknown user gets a decoy, which is the same each time.
    fn verifier(&self, client_id: &str, user: &str) -> Verifier;

    /// Returns the user's grant, or `None` if `proved` has been revoked since the challenge.
    fn grant(&self, client_id: &str, user: &str, proved: &Verifier) -> Option<Grant>;
}

pub struct Scram<A> {
    accounts: A,
    state: State,
}

enum State {
    New { server_nonce: String },
    Challenged(Challenge),
    Over,
}

struct Challenge {
    user: String,
    verifier: Verifier,
    header: String,
    /// The client's nonce, followed by the server's.
    nonce: String,
    /// The first two messages, as the proof covers them.
    transcript: String,
}

/// Why an exchange failed. It is for the log; the client is never told.
#[derive(Debug, thiserror::Error)]
enum ScramError {
    #[error("its message is malformed")]
    Malformed,
    #[error("its message is too long")]
    TooLong,
    #[error("it demands channel binding")]
    ChannelBinding,
    #[error("it asks to act as another user")]
    OtherAuthorizationId,
    #[error("SASLprep forbids its user name")]
    ForbiddenUserName,
    #[error("the user name in its CONNECT is another")]
    UserNameMismatch,
    #[error("its second message does not repeat the header and the nonce")]
    HeaderOrNonceMismatch,
    #[error("the user is unknown or the password wrong")]
    BadCredentials,
    #[error("the exchange is over")]
    Finished,
}

impl<A: Accounts> Scram<A> {
    pub fn new(accounts: A) -> Self {
        let state = random::<24>().map_or(State::Over, |bytes| State::New {
            server_nonce: BASE64_STANDARD.encode(bytes),
        });
        Self { accounts, state }
    }

    fn challenge(
        &mut self,
        login: &Login,
        data: &[u8],
        our_nonce: &str,
    ) -> Result<Step, ScramError> {
        let first = ClientFirst::parse(data)?;
        let same = |name| stringprep::saslprep(name).is_ok_and(|name| name == first.user);
        if !login.username.is_none_or(same) {
            return Err(ScramError::UserNameMismatch);
        }
        let verifier = self.accounts.verifier(login.client_id, &first.user);
        let nonce = format!("{}{our_nonce}", first.nonce);
        let salt = BASE64_STANDARD.encode(verifier.salt());
        let reply = format!("r={nonce},s={salt},i={}", verifier.iterations());
        self.state = State::Challenged(Challenge {
            transcript: format!("{},{reply}", first.bare),
            header: first.header.into(),
            user: first.user,
            verifier,
            nonce,
        });
        Ok(Step::Challenge(reply.into()))
    }

    fn conclude(&self, login: &Login, data: &[u8], sent: &Challenge) -> Result<Step, ScramError> {
        let last = ClientFinal::parse(data)?;
        if last.header != sent.header.as_bytes() || last.nonce != sent.nonce {
            return Err(ScramError::HeaderOrNonceMismatch);
        }
        let transcript = format!("{},{}", sent.transcript, last.without_proof);
        let signature = sent
            .verifier
            .check_proof(&transcript, &last.proof)
            .ok_or(ScramError::BadCredentials)?;
        let grant = self
            .accounts
            .grant(login.client_id, &sent.user, &sent.verifier)
            .ok_or(ScramError::BadCredentials)?;
        let reply = format!("v={}", BASE64_STANDARD.encode(signature));
        Ok(Step::Done(Verdict::Allow(grant), reply.into()))
    }
}

impl<A: Accounts> Exchange for Scram<A> {
    fn step(&mut self, login: &Login<'_>, data: &[u8]) -> Step {
        let step = match std::mem::replace(&mut self.state, State::Over) {
            State::New { server_nonce } => self.challenge(login, data, &server_nonce),
            State::Challenged(challenge) => self.conclude(login, data, &challenge),
            State::Over => Err(ScramError::Finished),
        };
        step.unwrap_or_else(|why| {
            log::debug!("SCRAM failed for client {:?}: {why}", login.client_id);
            Step::Done(Verdict::Abstain, Vec::new())
        })
    }
}
