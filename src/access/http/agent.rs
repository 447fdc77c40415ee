//! The HTTP client of everything in the broker that calls a service.

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// `timeout` covers a whole call, from the name's look-up to the body's end. `ca_file` replaces the
/// system's certificate authorities. Statuses are not errors.
///
/// Requests carry secrets, so they go only where they are sent: no redirect is followed, and no
/// proxy is taken from the environment.
pub fn agent(timeout: Duration, ca_file: Option<&Path>) -> Result<ureq::Agent, String> {
    if timeout.is_zero() {
        return Err("timeout cannot be 0".into());
    }
    let roots = match ca_file {
        Some(path) => read_roots(path)?,
        // A system without any can still use `http://`.
        None => rustls_native_certs::load_native_certs().certs,
    };
    let roots: Vec<_> = roots.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(RootCerts::new_with_certs(&roots));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(timeout))
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .user_agent(concat!("batonmq/", env!("CARGO_PKG_VERSION")))
        .max_idle_connections(32)
        .max_idle_connections_per_host(32)
        // Short, so that a request seldom meets a server that is just closing an idle connection.
        .max_idle_age(Duration::from_secs(1));
    Ok(config.build().new_agent())
}

/// Checks a service's URL, and returns the part of it that may be logged: passwords and tokens
/// turn up in all the rest.
pub fn origin(url: &str) -> Result<String, String> {
    let parsed = url::Url::parse(url).map_err(|error| format!("is no URL: {error}"))?;
    if !matches!(parsed.scheme(), "http" | "https") {
        return Err("must start with http:// or https://".into());
    }
    ureq::http::Uri::try_from(url).map_err(|error| format!("is no URL: {error}"))?;
    Ok(parsed.origin().ascii_serialization())
}

/// The body of an answer with status 200.
pub fn body(
    response: Result<ureq::http::Response<ureq::Body>, ureq::Error>,
    bytes_max: u64,
) -> Result<Vec<u8>, String> {
    let mut response = response.map_err(|error| error.to_string())?;
    if response.status() != 200 {
        return Err(format!("it answered with status {}, not 200", response.status().as_u16()));
    }
    response.body_mut().with_config().limit(bytes_max).read_to_vec().map_err(|e| e.to_string())
}

fn read_roots(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let problem = |what: &dyn std::fmt::Display| format!("ca_file {}: {what}", path.display());
    let roots =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let roots = roots.map_err(|error| problem(&error))?;
    let (usable, _) = RootCertStore::empty().add_parsable_certificates(roots.iter().cloned());
    if usable == 0 { Err(problem(&"holds no PEM certificate")) } else { Ok(roots) }
}
