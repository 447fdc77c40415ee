use crate::common::{Site, assert_has};
use crate::support::pki::Authority;
use crate::support::tools;
use std::net::SocketAddr;

const SERVER: &str = "listener PORT 127.0.0.1\ncertfile server.pem\nkeyfile server.key\n";

fn site() -> Site {
    let site = Site::new();
    let authority = site.install_certificate();
    let revoked = authority.issue("ann");
    site.write("crl.pem", authority.revoke(&[&revoked]));
    site.install_identity("revoked", &revoked);
    site.install_identity("ann", &authority.issue("ann"));
    site.install_identity("bob", &authority.issue("bob"));
    let other = Authority::new("other");
    site.install_identity("forged", &other.issue("ann"));
    // OpenSSL trusts only what `rehash` has linked, and it passes over this name.
    site.write("authorities/other.retired", other.pem());
    site.write("authorities/ca.pem", authority.pem());
    let rehash = tools::program("openssl").arg("rehash").arg(site.path("authorities")).status();
    assert!(rehash.unwrap().success());
    site.write_passwords("passwords", &["ann"]);
    site.write("acl", "user ann\ntopic ann/#\n");
    site
}

/// Whether a message gets to `ann/x`: for no certificate and for each, without and with a password.
fn observe(site: &Site, address: SocketAddr) -> Vec<[bool; 2]> {
    let attempt = |identity: &str, password: &str| {
        let port = address.port();
        let mut words =
            format!("-h 127.0.0.1 -p {port} --cafile ca.pem -V 5 -q 1 -t ann/x -m x {password}");
        if !identity.is_empty() {
            words += &format!(" --cert {identity}.pem --key {identity}.key");
        }
        let mut command = tools::program("mosquitto_pub");
        let output =
            command.args(words.split_whitespace()).current_dir(site.folder.path()).output();
        output.is_ok_and(|output| output.status.success() && output.stderr.is_empty())
    };
    let identities = ["", "ann", "bob", "revoked", "forged"];
    identities.iter().map(|who| ["", "-u ann -P secret"].map(|more| attempt(who, more))).collect()
}

#[test]
fn certificates_admit_and_name_whom_they_did() {
    let (no, yes, password) = ([false; 2], [true; 2], [false, true]);
    let cases = [
        ("cafile ca.pem", [password; 5]),
        ("capath authorities\nrequire_certificate true", [no, password, password, password, no]),
        (
            "cafile ca.pem\ncrlfile crl.pem\nrequire_certificate true\nuse_identity_as_username true",
            [no, yes, no, no, no],
        ),
    ];
    for (more, expected) in cases {
        let mut site = site();
        let conf = format!("password_file passwords\nacl_file acl\n{SERVER}{more}\n");
        let mosquitto = site.start_mosquitto(&conf);
        site.import(&[]);
        site.launch();
        assert_eq!(observe(&site, mosquitto.address()), expected, "before: {more}");
        assert_eq!(observe(&site, site.address()), expected, "after: {more}");
    }
}

#[test]
fn tls_that_cannot_be_kept_or_would_not_start_is_refused() {
    let site = site();
    let cases = [
        ("tls_version tlsv1.3", "TLS 1.2 cannot be turned off"),
        ("require_certificate true", "has no cafile or capath"),
        ("use_identity_as_username true", "without `require_certificate true`"),
        ("keyfile ann.key\ncapath authorities\nrequire_certificate true", "it does not go with"),
    ];
    for (more, expected) in cases {
        site.write(
            "mosquitto.conf",
            format!("allow_anonymous true\n{SERVER}{more}").replace("PORT", "1"),
        );
        assert_has(&site.refusal(&[]), expected);
    }
}
