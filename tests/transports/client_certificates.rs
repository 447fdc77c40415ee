use super::common::*;
use std::time::{Duration, SystemTime};

const REQUIRED: &str = "tls.client_ca = 'ca.pem'\n";
const WITH_LIST: &str = "tls.client_ca = 'ca.pem'\ntls.crl = 'crl.pem'\n";

#[test]
fn required_certificate_must_be_there_current_and_from_the_authority() {
    let site = Site::start(REQUIRED);
    let (good, foreign) = (site.authority.issue("ada"), Authority::new("other").issue("ada"));
    let expired = site.authority.issue_until("ada", SystemTime::now() - Duration::from_secs(3600));
    for version in TLS_VERSIONS {
        let config = |identity| trusting(&site.authority, version, identity);
        site.tls_client(&config(Some(&good)), "device").assert_echoes();
        site.assert_tls_fails(&config(None), "no certificates");
        site.assert_tls_fails(&config(Some(&foreign)), "UnknownIssuer");
        site.assert_tls_fails(&config(Some(&expired)), "expired");
    }
}

#[test]
fn optional_certificate_may_be_missing_but_not_wrong() {
    let site = Site::start(&format!("{REQUIRED}tls.client_cert_optional = true"));
    let (good, foreign) = (site.authority.issue("ada"), Authority::new("other").issue("ada"));
    for version in TLS_VERSIONS {
        let config = |identity| trusting(&site.authority, version, identity);
        site.tls_client(&config(Some(&good)), "device").assert_echoes();
        site.tls_client(&config(None), "device").assert_echoes();
        site.assert_tls_fails(&config(Some(&foreign)), "UnknownIssuer");
    }
}

#[test]
fn revoked_certificate_neither_connects_nor_resumes() {
    let mut site = Site::prepare();
    let (ada, bob) = (site.authority.issue("ada"), site.authority.issue("bob"));
    site.daemon.install("crl.pem", &site.authority.revoke(&[]));
    site.launch(WITH_LIST);
    let configs = TLS_VERSIONS.map(|version| trusting(&site.authority, version, Some(&ada)));
    configs.iter().for_each(|config| site.tls_client(config, "ada").assert_echoes());

    site.daemon.install("crl.pem", &site.authority.revoke(&[&ada]));
    // Each TLS listener has a line.
    wait_for("renewal", || (site.daemon.log().matches("renewed").count() == 4).then_some(()));
    configs.iter().for_each(|config| site.assert_tls_fails(config, "Revoked"));
    site.tls_client(&trusting(&site.authority, &TLS13, Some(&bob)), "bob").assert_echoes();
}

#[test]
fn authority_without_a_revocation_list_admits_nobody() {
    let (mut site, other) = (Site::prepare(), Authority::new("other"));
    site.daemon.install("ca.pem", &(site.authority.pem() + &other.pem()));
    site.daemon.install("crl.pem", &site.authority.revoke(&[]));
    site.launch(WITH_LIST);
    let config = trusting(&site.authority, &TLS13, Some(&other.issue("ada")));
    site.assert_tls_fails(&config, "UnknownRevocationStatus");
}

#[test]
fn resumption_does_not_outlast_the_certificate() {
    let site = Site::start(REQUIRED);
    // On a slow machine a certificate may expire before it has been used.
    let (end, configs) = wait_for("connections with a short-lived certificate", || {
        let end = SystemTime::now() + Duration::from_secs(2);
        let ada = site.authority.issue_until("ada", end);
        let configs = TLS_VERSIONS.map(|version| trusting(&site.authority, version, Some(&ada)));
        let connects = |config| {
            let mut stream = secure(site.dial("mqtts"), config);
            let sent = stream.write_all(&Connect::new(5, "ada").encode());
            sent.and_then(|()| stream.read_exact(&mut [0])).is_ok()
        };
        configs.iter().all(connects).then(|| (end, configs.clone()))
    });
    wait_for("its expiry", || end.elapsed().ok().filter(|since| since.as_secs() > 0));
    configs.iter().for_each(|config| site.assert_tls_fails(config, "expired"));
}

#[test]
fn certificate_link_names_the_user_also_after_resumption() {
    let link = "auth.link = [{ type = 'certificate', client_id_must_match = true }]";
    let site = Site::start(&format!("{REQUIRED}tls.client_cert_optional = true\n{link}"));
    let config =
        |version, name| trusting(&site.authority, version, Some(&site.authority.issue(name)));
    let mut observer = site.tls_client(&config(&TLS13, "observer"), "observer");
    observer.subscribe(EVENTS, 0);
    for version in TLS_VERSIONS {
        let attempt = |config, connect| {
            Client::over(secure(site.dial("mqtts"), config), 5).handshake(&connect)
        };
        let (ada, nobody) = (config(version, "ada"), trusting(&site.authority, version, None));
        for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
            let client = attempt(&ada, Connect::new(5, "ada").login("root", "")).unwrap();
            assert_eq!(client.stream.conn.handshake_kind(), Some(kind));
            assert_eq!(observer.receive().json()["username"], "ada");
        }
        assert_eq!(attempt(&ada, Connect::new(5, "bob")).err(), Some(0x85));
        assert_eq!(attempt(&nobody, Connect::new(5, "ada")).err(), Some(0x87));
    }
}

#[test]
fn session_from_an_open_listener_does_not_resume_on_one_that_requires_certificates() {
    let mut site = Site::prepare();
    let listener = "[[listener]]\nurl = 'mqtts://127.0.0.1:0'\n";
    site.daemon.launch(&[SERVER_TLS, listener, listener, SERVER_TLS, REQUIRED].concat());
    for version in TLS_VERSIONS {
        let config = trusting(&site.authority, version, None);
        join(secure(Client::dial(site.daemon.address()), &config), "device").assert_echoes();
        site.assert_tls_fails(&config, "no certificates");
    }
}
