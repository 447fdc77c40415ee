use super::Error;
use super::connection::ConnectSettings;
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
    pub(crate) connect: ConnectSettings,
    pub(super) buffer_bytes: usize,
}

impl Options {
    /// `url` is such as `mqtt://host`, `mqtts://host:8883`, `ws://host:8080/mqtt` or `wss://host`.
    pub fn new(url: &str) -> Self {
        Self {
            url: url.into(),
            tls: ClientTls::default(),
            connect: ConnectSettings::default(),
            buffer_bytes: 16 << 20,
        }
    }

    /// Sets the protocol version. The default is MQTT 5.
    pub fn version(mut self, version: Version) -> Self {
        self.connect.version = version;
        self
    }

    /// Sets the client id. The default is a random one.
    pub fn client_id(mut self, client_id: &str) -> Self {
        self.connect.client_id = client_id.into();
        self
    }

    pub fn username(mut self, username: &str) -> Self {
        self.connect.username = Some(username.into());
        self
    }

    pub fn password(mut self, password: impl AsRef<[u8]>) -> Self {
        self.connect.password = Some(password.as_ref().into());
        self
    }

    /// Resumes the session of this client id, and has the broker keep it for `expiry` after each
    /// connection. [`Duration::MAX`] is for ever, and MQTT 3.x leaves the time to the broker.
    pub fn keep_session(mut self, expiry: Duration) -> Self {
        self.connect.clean_start = false;
        self.connect.session_expiry_s = whole_seconds(expiry);
        self
    }

    /// Sets the keep-alive interval, at most 65,535 seconds. The default is 60 seconds, and zero
    /// turns it off.
    pub fn keep_alive(mut self, interval: Duration) -> Self {
        self.connect.keep_alive_s = whole_seconds(interval).try_into().unwrap_or(u16::MAX);
        self
    }

    /// Sets the message that the broker publishes when a connection ends without
    /// [`disconnect`](super::Client::disconnect).
    pub fn will(mut self, will: Message) -> Self {
        self.connect.will_expiry_s = will.expiry().map(whole_seconds);
        self.connect.will = Some(will);
        self
    }

    /// Delays the will, in MQTT 5. It is cancelled if a kept session is resumed meanwhile.
    pub fn will_delay(mut self, delay: Duration) -> Self {
        self.connect.will_delay_s = whole_seconds(delay);
        self
    }

    /// Sets the wait before reconnecting. It doubles from `min` to `max`, and a random part of up
    /// to half is taken off each time. The defaults are 1 and 30 seconds.
    pub fn reconnect(mut self, min: Duration, max: Duration) -> Self {
        self.connect.reconnect_min = min;
        self.connect.reconnect_max = max;
        self
    }

    /// Sets the timeout of each attempt to connect, and of each call but `receive`. The default is
    /// 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.connect.timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        self
    }

    /// Sets how many bytes may wait to be sent, and how many to be received. The default is 16 MiB
    /// each.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = bytes.max(1);
        self
    }

    /// Trusts the authorities in a PEM file, or a folder of them, in place of the system's.
    pub fn ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.ca = Some(path.into());
        self
    }

    /// Sets the PEM files of a client certificate and its key.
    pub fn certificate(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.tls.cert = Some(cert.into());
        self.tls.key = Some(key.into());
        self
    }

    /// Sets the protocol name to offer in the TLS handshake.
    pub fn alpn(mut self, protocol: &str) -> Self {
        self.tls.alpn = Some(protocol.into());
        self
    }

    pub(super) fn check(mut self) -> Result<(Dialer, ConnectSettings), Error> {
        if self.connect.client_id.is_empty() {
            if !self.connect.clean_start {
                return Err(Error::Invalid("a session that is kept needs a client id".into()));
            }
            // Every broker takes 23 letters and digits. [MQTT-3.1.3-5]
            self.connect.client_id = format!("batonmq{:016x}", fastrand::u64(..));
        }
        self.connect.check().map_err(Error::invalid)?;
        let dialer = Dialer::new(&self.url, &self.tls).map_err(Error::invalid)?;
        dialer.check_use_of(&self.tls).map_err(Error::invalid)?;
        Ok((dialer, self.connect))
    }
}

/// Rounds up, because 0 seconds has a special meaning.
fn whole_seconds(time: Duration) -> u32 {
    time.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}

/// Leaves out the password, and the URL, whose query may hold a token.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("client_id", &self.connect.client_id)
            .finish_non_exhaustive()
    }
}
