//! Finds the broker and its token.

use crate::Config;
use clap::Args;
use std::env::{self, VarError};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use url::{Host, Url};

const DEFAULT_ADDRESS: &str = "127.0.0.1:18083";
const ADDRESS_FORMS: &str = "write HOST:PORT, http://HOST:PORT or https://HOST:PORT";
const TOKEN_VARIABLE: &str = "BATONMQ_TOKEN";
/// Where the Debian package keeps its data.
const SERVICE_DATA_DIR: &str = "/var/lib/batonmq";
const FILE_BYTES_MAX: u64 = 4096;

#[derive(Args)]
#[command(next_help_heading = "Finding the broker")]
pub struct Target {
    /// HOST:PORT or a URL [default: the data folder's admin-url, or else 127.0.0.1:18083]
    #[arg(long, global = true, value_name = "ADDRESS|URL")]
    admin: Option<String>,
    /// A file with the token [default: $BATONMQ_TOKEN, or else the data folder's admin-token]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust this PEM file in place of the system's authorities; HOST:PORT then means https
    #[arg(long, global = true, value_name = "FILE")]
    admin_ca: Option<PathBuf>,
}

pub struct Located {
    pub url: Url,
    pub token: String,
    /// Where the token is from, for an error.
    pub token_source: String,
    pub ca_file: Option<PathBuf>,
}

/// Why the broker's address or its token was not found.
#[derive(Debug, thiserror::Error)]
pub enum LocateError {
    #[error("{origin} {source}")]
    Address { origin: String, source: AddressError },
    #[error(
        "{} cannot be read: {source}; {}, or give --admin with --token-file or {TOKEN_VARIABLE}",
        path.display(),
        read_advice(source)
    )]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{TOKEN_VARIABLE} is not UTF-8")]
    TokenNotUtf8,
    #[error("{origin} must hold the token, one word of ASCII, alone")]
    BadToken { origin: String },
}

/// What is wrong with an address. No message quotes it, since it may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("has no port; {ADDRESS_FORMS}")]
    NoPort,
    #[error("is no address ({0}); {ADDRESS_FORMS}")]
    Syntax(#[from] url::ParseError),
    #[error("is not the URL of an admin port; {ADDRESS_FORMS}")]
    NotAdminUrl,
    #[error("has an http:// URL, and --admin-ca is for https://")]
    NoTls,
}

impl Target {
    pub fn locate(self, config: &Config) -> Result<Located, LocateError> {
        let usual = Config::default().data_dir;
        let data_dir = choose_data_dir(&config.data_dir, &usual, Path::new(SERVICE_DATA_DIR));
        let url = self.url(data_dir)?;
        let (token, token_source) = self.token(data_dir)?;
        // Anything else could not go into a header, whose error might quote it.
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(LocateError::BadToken { origin: token_source });
        }
        Ok(Located { url, token, token_source, ca_file: self.admin_ca })
    }

    fn url(&self, data_dir: &Path) -> Result<Url, LocateError> {
        let path = data_dir.join("admin-url");
        let (address, origin) = match &self.admin {
            Some(address) => (address.clone(), "--admin".into()),
            None => match read_line(&path) {
                Ok(line) => (line, path.display().to_string()),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    (DEFAULT_ADDRESS.into(), "the default address".into())
                }
                Err(source) => return Err(LocateError::Unreadable { path, source }),
            },
        };
        parse(&address, self.admin_ca.is_some())
            .map_err(|source| LocateError::Address { origin, source })
    }

    /// Returns the token, and where it is from.
    fn token(&self, data_dir: &Path) -> Result<(String, String), LocateError> {
        let path = match (&self.token_file, env::var(TOKEN_VARIABLE)) {
            (Some(path), _) => path.clone(),
            (None, Ok(token)) => return Ok((token.trim().into(), TOKEN_VARIABLE.into())),
            (None, Err(VarError::NotUnicode(_))) => {
                return Err(LocateError::TokenNotUtf8);
            }
            (None, Err(VarError::NotPresent)) => data_dir.join("admin-token"),
        };
        match read_line(&path) {
            Ok(token) => Ok((token, path.display().to_string())),
            Err(source) => Err(LocateError::Unreadable { path, source }),
        }
    }
}

/// Returns the installed service's data folder if no other is named, and there is none here.
fn choose_data_dir<'a>(configured: &'a Path, usual: &Path, service: &'a Path) -> &'a Path {
    if configured == usual && !usual.exists() && service.exists() { service } else { configured }
}

fn parse(text: &str, wants_tls: bool) -> Result<Url, AddressError> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let mut url = if text.contains("://") {
        Url::parse(text)?
    } else if has_port {
        let scheme = if wants_tls { "https" } else { "http" };
        Url::parse(&format!("{scheme}://{text}"))?
    } else {
        return Err(AddressError::NoPort);
    };
    let has_more = !url.username().is_empty() || url.password().is_some() || url.query().is_some();
    if !matches!(url.scheme(), "http" | "https") || has_more || url.fragment().is_some() {
        return Err(AddressError::NotAdminUrl);
    }
    if wants_tls && url.scheme() == "http" {
        return Err(AddressError::NoTls);
    }
    // A broker that listens everywhere writes that, and no certificate names it.
    let _ = match url.host() {
        Some(Host::Ipv4(Ipv4Addr::UNSPECIFIED)) => url.set_ip_host(Ipv4Addr::LOCALHOST.into()),
        Some(Host::Ipv6(Ipv6Addr::UNSPECIFIED)) => url.set_ip_host(Ipv6Addr::LOCALHOST.into()),
        _ => Ok(()),
    };
    Ok(url)
}

fn read_line(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(File::open(path)?.take(FILE_BYTES_MAX + 1))?;
    if text.len() as u64 > FILE_BYTES_MAX {
        return Err(io::Error::other(format!("it has more than {FILE_BYTES_MAX} bytes")));
    }
    Ok(crate::bom::trim(&text).into())
}

fn read_advice(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::PermissionDenied => "run this with sudo or as the broker's user",
        _ => "name the broker's data folder with --data-dir or --config",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_become_urls() {
        for (text, wants_tls, url) in [
            ("broker:18083", false, "http://broker:18083/"),
            ("[::1]:18083", true, "https://[::1]:18083/"),
            ("https://0.0.0.0:1/mqtt", false, "https://127.0.0.1:1/mqtt"),
            ("http://[::]:1", false, "http://[::1]:1/"),
        ] {
            assert_eq!(parse(text, wants_tls).unwrap().as_str(), url);
        }
        for text in ["off", "", ":1", "mqtt://a:1", "http://u:secret@a:1", "http://a:1?secret"] {
            assert!(!parse(text, false).unwrap_err().to_string().contains("secret"));
        }
        assert!(parse("http://a:1", true).unwrap_err().to_string().contains("--admin-ca"));
    }

    #[test]
    fn flag_wins_over_the_folder_which_wins_over_the_default() {
        let folder = tempfile::tempdir().unwrap();
        let url = |admin: Option<&str>| {
            let target = Target { admin: admin.map(Into::into), token_file: None, admin_ca: None };
            target.url(folder.path()).unwrap().to_string()
        };
        assert_eq!(url(None), "http://127.0.0.1:18083/");
        std::fs::write(folder.path().join("admin-url"), "https://written:1\n").unwrap();
        assert_eq!(url(None), "https://written:1/");
        assert_eq!(url(Some("given:2")), "http://given:2/");
    }

    #[test]
    fn service_is_meant_only_where_no_other_folder_is() {
        let folder = tempfile::tempdir().unwrap();
        let [usual, service, named] = &["usual", "service", "named"].map(|n| folder.path().join(n));
        assert_eq!(choose_data_dir(usual, usual, service), usual);
        std::fs::create_dir(service).unwrap();
        assert_eq!(choose_data_dir(usual, usual, service), service);
        assert_eq!(choose_data_dir(named, usual, service), named);
        std::fs::create_dir(usual).unwrap();
        assert_eq!(choose_data_dir(usual, usual, service), usual);
    }
}
