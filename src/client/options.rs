use super::Error;
use super::link::Terms;
use crate::transport::{ClientTls, Dialer};
use crate::{Message, Version};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// Where and how a [`Client`](super::Client) connects. Nothing is checked until it does.
#[derive(Clone)]
#[must_use]
pub struct Options {
    url: String,
    pub(crate) tls: ClientTls,
    pub(crate) terms: Terms,
    pub(super) buffer_bytes: usize,
}

impl Options {
    /// `url` is such as `mqtt://host`, `mqtts://host:8883`, `ws://host:8080/mqtt` or `wss://host`.
    pub fn new(url: &str) -> Self {
        let (tls, terms) = Default::default();
        Self { url: url.into(), tls, terms, buffer_bytes: 16 << 20 }
    }

    /// MQTT 5 unless set.
    pub fn version(mut self, version: Version) -> Self {
        self.terms.version = version;
        self
    }

    /// A random one unless set.
    pub fn client_id(mut self, client_id: &str) -> Self {
        self.terms.client_id = client_id.into();
        self
    }

    pub fn username(mut self, username: &str) -> Self {
        self.terms.username = Some(username.into());
        self
    }

    pub fn password(mut self, password: impl AsRef<[u8]>) -> Self {
        self.terms.password = Some(password.as_ref().into());
        self
    }

    /// Resumes the session of this client id, and has the broker keep it for `expiry` after each
    /// connection. [`Duration::MAX`] is for ever, and MQTT 3.x leaves the time to the broker.
    pub fn keep_session(mut self, expiry: Duration) -> Self {
        self.terms.clean_start = false;
        self.terms.session_expiry_s = whole_seconds(expiry);
        self
    }

    /// 60 seconds unless set, and at most 65,535. Zero turns it off.
    pub fn keep_alive(mut self, interval: Duration) -> Self {
        self.terms.keep_alive_s = whole_seconds(interval).try_into().unwrap_or(u16::MAX);
        self
    }

    /// What the broker publishes when a connection ends without [`disconnect`](super::Client::disconnect).
    pub fn will(mut self, will: Message) -> Self {
        self.terms.will_expiry_s = will.expiry().map(whole_seconds);
        self.terms.will = Some(will);
        self
    }

    /// MQTT 5: the will waits this long, and is cancelled if a kept session is resumed meanwhile.
    pub fn will_delay(mut self, delay: Duration) -> Self {
        self.terms.will_delay_s = whole_seconds(delay);
        self
    }

    /// The wait before reconnecting doubles from `min` to `max`, and a random part of up to half is
    /// taken off each. 1 and 30 seconds unless set.
    pub fn reconnect(mut self, min: Duration, max: Duration) -> Self {
        (self.terms.reconnect_min, self.terms.reconnect_max) = (min, max);
        self
    }

    /// For each attempt to connect, and each call but `receive`. 30 seconds unless set.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        self
    }

    /// How much may wait to be sent, and how much to be received. 16 MiB each unless set.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = bytes.max(1);
        self
    }

    /// A PEM file, or a folder of them, to trust in place of the system's authorities.
    pub fn ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.ca = Some(path.into());
        self
    }

    /// The PEM files of a client certificate and its key.
    pub fn certificate(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        (self.tls.cert, self.tls.key) = (Some(cert.into()), Some(key.into()));
        self
    }

    /// The protocol name to offer in the TLS handshake.
    pub fn alpn(mut self, protocol: &str) -> Self {
        self.tls.alpn = Some(protocol.into());
        self
    }

    pub(super) fn check(mut self) -> Result<(Dialer, Terms), Error> {
        if self.terms.client_id.is_empty() {
            if !self.terms.clean_start {
                return Err(Error::Invalid("a session that is kept needs a client id".into()));
            }
            // Every broker takes 23 letters and digits. [MQTT-3.1.3-5]
            self.terms.client_id = format!("batonmq{:016x}", fastrand::u64(..));
        }
        self.terms.check().map_err(Error::Invalid)?;
        let dialer = Dialer::new(&self.url, &self.tls).map_err(Error::Invalid)?;
        dialer.check_use_of(&self.tls).map_err(Error::Invalid)?;
        Ok((dialer, self.terms))
    }
}

/// Rounded up, since 0 means something else.
fn whole_seconds(time: Duration) -> u32 {
    time.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

/// Leaves out the password, and the URL, whose query may hold a token.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("client_id", &self.terms.client_id).finish_non_exhaustive()
    }
}
