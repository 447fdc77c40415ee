//! No secret reaches a log or an error message.

use super::callout::Service;
use super::common::*;
use super::jwt::{SECRET, jwt_link, now_s, token};
use super::scram;
use crate::support::{Connect, Daemon, batonmq};
use serde_json::json;
use std::fs;

#[test]
fn the_most_verbose_log_holds_no_secret() {
    let mut daemon = with_users();
    let mut command = batonmq();
    let service = Service::start();
    add_credential(&daemon, "pump", "");
    command.env("RUST_LOG", "trace");
    let config = format!(
        "{}{PASSWORDS}[[auth.link]]\ntype = 'credentials'\n[[auth.link]]\ntype = 'http'\n\
         url = 'http://{}/sesame?key=sesame'\nheaders.Authorization = 'Bearer sesame'",
        jwt_link(),
        service.address
    );
    daemon.launch_with(command, &config);
    let claims = json!({"sub": "ann", "exp": now_s() + 3600});
    let tokens = [token(SECRET, &claims), token("forged", &claims)];

    scram::log_in(&daemon, "pump").disconnect();
    for name in ["ann", "pump", "eve"] {
        connack_code(daemon.address(), &user(name, name));
    }
    for password in [&tokens[0], &tokens[1], "wrong-sesame", r#"{"result": "sesame"}"#] {
        connack_code(daemon.address(), &Connect::new(5, "c").login("ann", password));
    }
    daemon.stop();

    let log = daemon.log();
    assert!(log.contains("DEBUG"), "{log}");
    let signatures = tokens.iter().map(|token| token.rsplit('.').next().unwrap());
    for secret in signatures.chain(["sesame", SECRET, "$7$", "115, 101, 115, 97"]) {
        assert!(!log.contains(secret), "{secret} is in the log");
    }
}

#[test]
fn an_error_in_the_configuration_quotes_no_secret() {
    for keys in [
        "type = 'jwt'\nsecret = 73313371",
        "type = 'jwt'\nsecret = s73313371",
        "type = 'jwt'\nsecret = '73313371",
        "type = 'jwt'\nsecret = ['73313371']",
        "type = 'jwt'\nsecrett = '73313371'",
        "type = 'jwt'\nsecret = '73313371'\njwks_file = 'keys'",
        "type = 'jwt'\njwks_url = 'ftp://ann:73313371@127.0.0.1/73313371'",
        "type = 'http'\nurl = '127.0.0.1/?key=73313371'",
        "type = 'http'\nheaders = 'Authorization: Bearer 73313371'",
        "type = 'http'\nheaders = { X-Key = 73313371 }",
    ] {
        let log = refusal_to_start(&mut Daemon::prepare(), &format!("[[auth.link]]\n{keys}"));
        assert!(!log.contains("73313371"), "{log}");
    }
}

#[test]
fn a_bad_password_file_is_named_by_its_line_and_not_quoted() {
    for line in ["ann:sesame", "sesame", "ann:$7$sesame"] {
        let mut daemon = Daemon::prepare();
        fs::write(daemon.path("passwords"), format!("# users\n{line}\n")).unwrap();
        let log = refusal_to_start(&mut daemon, PASSWORDS);
        assert!(log.contains("line 2") && !log.contains("sesame"), "{log}");
    }
}
