use super::{NatsServers, TestRuntime, wait_until};
use crate::Config;
use crate::cluster::nats::{Nats, NatsError};
use crate::config::ClusterSettings;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use nkeys::KeyPair;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa};
use serde_json::{Value, json};
use std::path::PathBuf;
use tempfile::TempDir;

fn settings(url: &str, keys: &str) -> ClusterSettings {
    Config::from_toml(&format!("[cluster]\nservers = ['{url}']\n{keys}")).unwrap().cluster
}

/// Connects with these keys of `[cluster]`, and writes to a bucket.
fn join(url: &str, keys: &str) -> Result<(), NatsError> {
    let settings = settings(url, keys);
    TestRuntime::new().retry(async || {
        let bucket = Nats::connect(&settings, "test").await?.bucket("b").await?;
        bucket.swap("k", 0, "v".into()).await.map(drop)
    })
}

#[track_caller]
fn assert_refused(url: &str, keys: &str, expected: &str) {
    let error = join(url, keys).unwrap_err().to_string();
    assert!(error.contains(expected) && !error.contains("hush"), "{error}");
}

/// As an editor on Windows saves it.
fn save(folder: &TempDir, name: &str, text: &str) -> PathBuf {
    let text = format!("{text}\n\n").replace('\n', "\r\n");
    let mark = if name.ends_with(".pem") { "" } else { "\u{feff}" };
    std::fs::write(folder.path().join(name), format!("{mark}{text}")).unwrap();
    folder.path().join(name)
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, claims: Value) -> String {
    let head = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
    let body = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims });
    let signed = [head, body].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn a_password_or_an_nkey_logs_in() {
    let folder = TempDir::new().unwrap();
    let key = KeyPair::new_user();
    let users = format!("{{ user: u, password: 'hush@/' }}, {{ nkey: {} }}", key.public_key());
    let servers = NatsServers::with_config(1, &format!("authorization {{ users: [{users}] }}"));
    let url = servers.url(0);
    let address = servers.address(0);

    join(&format!("nats://u:hush%40%2F@{address}"), "").unwrap();
    join(&url, "username = 'u'\npassword = 'hush@/'").unwrap();
    join(&url, &format!("username = 'u'\npassword_file = {:?}", save(&folder, "p", "hush@/")))
        .unwrap();
    join(&url, &format!("nkey_file = {:?}", save(&folder, "n", &key.seed().unwrap()))).unwrap();

    assert_refused(&url, "", "check the credentials");
    assert_refused(&format!("nats://u:hush@{address}"), "", "check the credentials");
    assert_refused(&url, &format!("nkey_file = {:?}", save(&folder, "n", "SUhush")), "credentials");
    for key in ["nkey_file", "credentials_file", "tls.ca"] {
        let named = format!("cluster.{key}: {}", folder.path().display());
        assert_refused(&url, &format!("{key} = {:?}", folder.path().join("p")), &named);
        assert_refused(&url, &format!("{key} = {:?}", folder.path().join("absent")), &named);
    }
}

#[test]
fn a_token_logs_in() {
    let servers = NatsServers::with_config(1, "authorization { token: hush }");
    join(&servers.url(0), "token = 'hush'").unwrap();
    join(&format!("nats://hush@{}", servers.address(0)), "").unwrap();
    assert_refused(&servers.url(0), "token = 'hush!'", "check the credentials");
}

#[test]
fn a_credentials_file_logs_in_and_its_account_needs_jetstream() {
    let folder = TempDir::new().unwrap();
    let operator = KeyPair::new_operator();
    let accounts = [0, -1, 0].map(|disk_storage| {
        let limits = json!({
            "subs": -1, "data": -1, "payload": -1, "conn": -1, "streams": -1, "consumer": -1,
            "imports": -1, "exports": -1, "wildcards": true, "disk_storage": disk_storage,
        });
        let key = KeyPair::new_account();
        (jwt(&operator, &key, json!({ "type": "account", "version": 2, "limits": limits })), key)
    });
    let preload = accounts.each_ref().map(|(jwt, key)| format!("{}: {jwt:?}", key.public_key()));
    let config = format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{ {} }}",
        jwt(&operator, &operator, json!({ "type": "operator", "version": 2 })),
        accounts[0].1.public_key(),
        preload.join(", ")
    );
    let servers = NatsServers::with_config(1, &config);
    let keys = |account: &KeyPair| {
        let user = KeyPair::new_user();
        let claims = json!({ "type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1 });
        let parts = [
            ("NATS USER JWT", jwt(account, &user, claims)),
            ("USER NKEY SEED", user.seed().unwrap()),
        ];
        let parts = parts
            .map(|(what, text)| format!("-----BEGIN {what}-----\n{text}\n------END {what}------"));
        format!("credentials_file = {:?}", save(&folder, "creds", &parts.join("\n\n")))
    };
    join(&servers.url(0), &keys(&accounts[1].1)).unwrap();
    assert_refused(&servers.url(0), &keys(&accounts[2].1), "JetStream not enabled");
}

#[test]
fn tls_checks_both_sides() {
    let folder = TempDir::new().unwrap();
    let [authority, stranger] = [(); 2].map(|()| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap()
    });
    let key = rcgen::KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority);
    let ca = save(&folder, "ca.pem", &authority.pem());
    let other = save(&folder, "other.pem", &stranger.pem());
    let cert = save(&folder, "cert.pem", &cert.unwrap().pem());
    let key = save(&folder, "key.pem", &key.serialize_pem());
    let config =
        format!("tls {{ ca_file: {ca:?}, cert_file: {cert:?}, key_file: {key:?}, verify: true }}");
    let servers = NatsServers::with_config(1, &config);
    let url = format!("tls://{}", servers.address(0));

    let identity = format!("tls.cert = {cert:?}\ntls.key = {key:?}");
    join(&url, &format!("tls.ca = {ca:?}\n{identity}")).unwrap();
    assert_refused(&url, &format!("tls.ca = {other:?}\n{identity}"), "check cluster.tls");
    assert_refused(&url, &format!("tls.ca = {ca:?}"), "check cluster.tls");

    let first = NatsServers::with_config(1, &config.replace("verify", "handshake_first"));
    let url = format!("tls://{}", first.address(0));
    join(&url, &format!("tls.ca = {ca:?}\ntls.handshake_first = true")).unwrap();
    let waiting = settings(&url, &format!("tls.ca = {ca:?}"));
    let error = TestRuntime::new().run(Nats::connect(&waiting, "test")).err().unwrap().to_string();
    assert!(error.contains("set cluster.tls.handshake_first"), "{error}");

    let plain = NatsServers::start(1);
    assert_refused(&format!("tls://{}", plain.address(0)), "", "does not offer it");
    assert_refused(&plain.url(0), &format!("tls.ca = {ca:?}"), "does not offer it");
}

#[test]
fn the_documented_permissions_are_enough() {
    let manual = include_str!("../../../../docs/guides/nats.md");
    let (_, block) = manual.split_once("\nauthorization {").unwrap();
    let block = block.split_once("```").unwrap().0.replace("$BATONMQ_PASSWORD", "p");
    let servers = NatsServers::with_config(1, &format!("authorization {{{block}"));
    let rt = TestRuntime::new();
    let nats = rt.connect(vec![format!("nats://batonmq:p@{}", servers.address(0))]);
    super::fixture::use_everything(&rt, &nats);
}

#[test]
fn a_domain_is_reached_through_a_leaf_server_with_a_jetstream_of_its_own() {
    let hub =
        NatsServers::with_jetstream(1, "domain: hub", "leafnodes { listen: \"127.0.0.1:-1\" }");
    let log = hub.log(0);
    let (_, rest) = log.split_once("Listening for leafnode connections on ").unwrap();
    let remote = format!(
        "leafnodes {{ remotes: [{{ url: \"nats://{}\" }}] }}",
        rest.lines().next().unwrap()
    );
    let leaf = NatsServers::with_jetstream(1, "domain: leaf", &remote);
    let rt = TestRuntime::new();
    let connect = |keys| rt.run(Nats::connect(&settings(&leaf.url(0), keys), "test")).unwrap();

    super::fixture::use_everything(&rt, &connect("domain = 'hub'"));
    assert_eq!((hub.streams(0).len(), leaf.streams(0).len()), (2, 0));
    let error = rt.run(connect("domain = 'hob'").bucket("b")).err().unwrap().to_string();
    assert!(error.contains("domain \"hob\"; check cluster.domain"), "{error}");
}

#[test]
fn replicas_are_never_fewer_than_asked_for() {
    let mut servers = NatsServers::start(3);
    let rt = TestRuntime::new();
    let follows = |&number: &usize| {
        let report = servers.monitor(number, "/jsz").unwrap();
        report["meta_cluster"]["leader"] != format!("n{number}")
    };
    let down = (0..3).find(follows).unwrap();
    let up = (down + 1) % 3;
    servers.kill(down);
    let nats = rt.connect(vec![servers.url(down), servers.url(up)]);
    rt.run(nats.bucket("b")).err().inspect(|error| assert!(!error.is_permanent(), "{error}"));
    servers.restart(down);
    rt.retry(async || nats.bucket("b").await).unwrap();
    wait_until("three replicas", || {
        servers.streams(up).first().is_some_and(|stream| stream["config"]["num_replicas"] == 3)
    });

    assert_refused(&NatsServers::start(1).url(0), "replicas = 3", "leave out cluster.replicas");
}

#[test]
fn a_frozen_server_is_left_for_another() {
    let mut servers = NatsServers::start(3);
    let rt = TestRuntime::new();
    let nats = rt.connect(servers.urls());
    let current = || nats.client.server_info().server_name;
    for _ in 0..2 {
        let frozen = current();
        servers.pause(frozen[1..].parse().unwrap());
        wait_until("another server", || current() != frozen);
    }
}
