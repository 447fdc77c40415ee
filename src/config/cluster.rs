use crate::model::Size;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use std::fmt;
use std::path::PathBuf;
use url::Url;

const NAME_BYTES_MAX: usize = 32;
/// JetStream's own limit.
const REPLICAS_MAX: usize = 5;

/// The `[cluster]` table.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterSettings {
    /// NATS URLs, which may hold a password. If there are none, the broker is not clustered.
    pub servers: Vec<String>,
    /// The prefix of the cluster's subjects and stream names, so that clusters can share servers.
    pub name: String,
    /// How many bytes may be in transit to other nodes before publishers are paused.
    pub buffer_bytes: Size,
    /// The replicas of a new stream. The default is 3, or 1 on a server that is not clustered.
    pub replicas: Option<usize>,
    /// The JetStream domain that holds the streams, if it is not the connected server's.
    pub domain: Option<String>,
    /// The monitoring ports of all JetStream servers, which tell whether they sync.
    pub monitor_urls: Vec<String>,
    /// The operator's word that they do.
    pub assume_sync: bool,
    pub credentials_file: Option<PathBuf>,
    pub nkey_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
    pub token: Option<String>,
    pub tls: ClusterTls,
}

/// The `[cluster.tls]` table. If any of its keys is set, TLS is required.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterTls {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Begins with the TLS handshake, as a server with the setting of that name expects.
    pub handshake_first: bool,
}

/// What a URL has before its `@`: a user and a password, or a token alone.
pub type UrlLogin = (String, Option<String>);

/// A mistake in the `[cluster]` table.
#[derive(Debug, thiserror::Error)]
pub enum ClusterSettingsError {
    #[error("this build has no cluster; build it with the feature `cluster`")]
    FeatureDisabled,
    #[error("cluster.name is {0:?}; use 1 to {NAME_BYTES_MAX} ASCII letters, digits and hyphens")]
    Name(String),
    #[error("cluster.replicas is {0}; use 1 to {REPLICAS_MAX}")]
    Replicas(usize),
    #[error(
        "cluster.domain is {0:?}; use the servers' `domain`, which has no spaces, `.`, `*` or `>`"
    )]
    Domain(String),
    #[error(
        "cluster.monitor_urls: URL {number} is not valid; write http://HOST:PORT or https://HOST:PORT"
    )]
    MonitorUrl { number: usize },
    #[error("cluster.tls.cert and cluster.tls.key go together; set both")]
    UnpairedCertificate,
    #[error(
        "cluster.username goes with one of cluster.password and cluster.password_file; \
         set it and exactly one of them"
    )]
    UnpairedUsername,
    #[error("{0} and {1} are two ways to log in to NATS; keep one")]
    TwoLogins(&'static str, &'static str),
    /// The URL is not quoted, since the password of a URL that does not parse cannot be removed.
    #[error("cluster.servers: URL {number} {source}; write nats://HOST:PORT or tls://HOST:PORT")]
    Url { number: usize, source: NatsUrlError },
    #[error(
        "cluster.servers: URL {number} has other credentials than an earlier one; use the same"
    )]
    DifferentUrlLogins { number: usize },
}

#[derive(Debug, thiserror::Error)]
pub enum NatsUrlError {
    #[error("has no scheme")]
    NoScheme,
    #[error("is not valid ({0})")]
    Syntax(#[from] url::ParseError),
    #[error("has an unknown scheme")]
    UnknownScheme,
    #[error("has no host")]
    NoHost,
    #[error("has a comma in its host")]
    CommaInHost,
    #[error("goes on after its port (in a password, percent-encode /, ? and #)")]
    TextAfterPort,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            name: "batonmq".into(),
            buffer_bytes: Size::mib(32),
            replicas: None,
            domain: None,
            monitor_urls: Vec::new(),
            assume_sync: false,
            credentials_file: None,
            nkey_file: None,
            username: None,
            password: None,
            password_file: None,
            token: None,
            tls: ClusterTls::default(),
        }
    }
}

impl ClusterSettings {
    pub fn is_on(&self) -> bool {
        !self.servers.is_empty()
    }

    /// Returns the URLs without their credentials, so that they may be shown, and those credentials.
    pub fn urls(&self) -> Result<(Vec<Url>, Option<UrlLogin>), ClusterSettingsError> {
        let mut urls = Vec::new();
        let mut login = None;
        for (text, number) in self.servers.iter().zip(1..) {
            let (url, url_login) =
                parse_url(text).map_err(|source| ClusterSettingsError::Url { number, source })?;
            if url_login.is_some() && login.is_some() && url_login != login {
                return Err(ClusterSettingsError::DifferentUrlLogins { number });
            }
            login = login.or(url_login);
            urls.push(url);
        }
        Ok((urls, login))
    }

    pub fn validate(&self) -> Result<(), ClusterSettingsError> {
        if self.is_on() && cfg!(not(feature = "cluster")) {
            return Err(ClusterSettingsError::FeatureDisabled);
        }
        // Without `_`, no cluster's stream can have the name of another's.
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        if !(1..=NAME_BYTES_MAX).contains(&self.name.len()) || !self.name.bytes().all(is_allowed) {
            return Err(ClusterSettingsError::Name(self.name.clone()));
        }
        if let Some(replicas) = self.replicas.filter(|n| !(1..=REPLICAS_MAX).contains(n)) {
            return Err(ClusterSettingsError::Replicas(replicas));
        }
        let is_special = |c: char| c.is_whitespace() || c.is_control() || ".*>".contains(c);
        if let Some(domain) = &self.domain
            && (domain.is_empty() || domain.contains(is_special))
        {
            return Err(ClusterSettingsError::Domain(domain.clone()));
        }
        let is_http = |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().is_none();
        for (text, number) in self.monitor_urls.iter().zip(1..) {
            if !Url::parse(text).is_ok_and(|url| is_http(&url)) {
                return Err(ClusterSettingsError::MonitorUrl { number });
            }
        }
        if self.tls.cert.is_some() != self.tls.key.is_some() {
            return Err(ClusterSettingsError::UnpairedCertificate);
        }
        self.validate_login()
    }

    fn validate_login(&self) -> Result<(), ClusterSettingsError> {
        let passwords = self.password.iter().count() + self.password_file.iter().count();
        if passwords != self.username.iter().count() {
            return Err(ClusterSettingsError::UnpairedUsername);
        }
        let ways = [
            ("credentials in a URL", self.urls()?.1.is_some()),
            ("cluster.credentials_file", self.credentials_file.is_some()),
            ("cluster.nkey_file", self.nkey_file.is_some()),
            ("cluster.username", self.username.is_some()),
            ("cluster.token", self.token.is_some()),
        ];
        let mut chosen = ways.into_iter().filter_map(|(way, is_set)| is_set.then_some(way));
        match (chosen.next(), chosen.next()) {
            (Some(one), Some(other)) => Err(ClusterSettingsError::TwoLogins(one, other)),
            _ => Ok(()),
        }
    }
}

/// Splits a NATS URL into the URL without credentials, and the credentials.
fn parse_url(text: &str) -> Result<(Url, Option<UrlLogin>), NatsUrlError> {
    if !text.contains("://") {
        return Err(NatsUrlError::NoScheme);
    }
    let mut url = Url::parse(text)?;
    if !matches!(url.scheme(), "nats" | "tls") {
        return Err(NatsUrlError::UnknownScheme);
    }
    if url.host_str().is_none_or(str::is_empty) {
        return Err(NatsUrlError::NoHost);
    }
    if url.host_str().is_some_and(|host| host.contains(',')) {
        return Err(NatsUrlError::CommaInHost);
    }
    if !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some() {
        return Err(NatsUrlError::TextAfterPort);
    }
    let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let login = (decode(url.username()), url.password().map(decode));
    // Both fail only for a URL without a host.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    Ok((url, Some(login).filter(|(user, password)| !user.is_empty() || password.is_some())))
}

/// Leaves out the secrets.
impl fmt::Debug for ClusterSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let urls = self.urls().map(|(urls, _)| urls).unwrap_or_default();
        formatter
            .debug_struct("ClusterSettings")
            .field("servers", &urls.iter().map(Url::as_str).collect::<Vec<_>>())
            .field("name", &self.name)
            .field("buffer_bytes", &self.buffer_bytes)
            .field("replicas", &self.replicas)
            .field("domain", &self.domain)
            .field("assume_sync", &self.assume_sync)
            .field("tls", &self.tls)
            .finish_non_exhaustive()
    }
}

#[cfg(all(test, feature = "cluster"))]
mod tests {
    use crate::{Config, Error};

    fn load(keys: &str) -> Result<Config, Error> {
        Config::from_toml(&format!("[cluster]\n{keys}"))
    }

    #[test]
    fn mistakes_are_named_and_no_secret_is_quoted() {
        for (keys, expected) in [
            ("servers = ['nats://a', 'u:hush@b:4222']", "URL 2 has no scheme"),
            ("servers = ['http://u:hush@a']", "unknown scheme"),
            ("servers = ['nats://u:hush/x@a']", "is not valid"),
            ("servers = ['nats://u:1/hush@a']", "percent-encode"),
            ("servers = ['nats://']", "no host"),
            ("servers = ['nats://a,b']", "comma"),
            ("servers = ['nats://u:hush@a', 'nats://v:hush@b']", "other credentials"),
            ("servers = ['nats://hush@a']\ntoken = 'hush'", "a URL and cluster.token"),
            ("password = 'hush'", "cluster.username goes with"),
            ("username = 'u'", "cluster.username goes with"),
            ("name = 'a.b'", "cluster.name is \"a.b\""),
            ("name = ''", "cluster.name"),
            ("replicas = 0", "use 1 to 5"),
            ("domain = 'a.b'", "cluster.domain is \"a.b\""),
            ("monitor_urls = ['http://a:8222', 'u:hush@b:8222']", "monitor_urls: URL 2"),
            ("tls.cert = 'c.pem'", "set both"),
        ] {
            let error = load(keys).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hush"), "{keys}: {error}");
        }
    }

    #[test]
    fn debug_shows_no_secret() {
        for keys in [
            "servers = ['nats://u:hush@here:1']",
            "servers = ['nats://hush@here:1']",
            "servers = ['nats://here:1']\ntoken = 'hush'",
            "servers = ['nats://here:1']\nusername = 'u'\npassword = 'hush'",
        ] {
            let shown = format!("{:?}", load(keys).unwrap());
            assert!(shown.contains("nats://here:1") && !shown.contains("hush"), "{shown}");
        }
    }
}
