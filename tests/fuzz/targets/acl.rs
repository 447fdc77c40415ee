//! ACL files of every dialect, and checks against what they hold.
//!
//! The first byte of the input picks the dialect. Three lines follow, with a client id, a user name
//! and a topic or filter, and then the file.

use batonmq::internals::{Acl, AclAction, Decision, Dialect};

const DIALECTS: [Dialect; 3] = [Dialect::Mosquitto, Dialect::Moquette, Dialect::DynamicSecurity];
const ACTIONS: [AclAction; 3] = [AclAction::Publish, AclAction::Subscribe, AclAction::Receive];

pub fn run(input: &[u8]) -> bool {
    let Some((&choice, rest)) = input.split_first() else { return false };
    let dialect = DIALECTS[usize::from(choice) % DIALECTS.len()];
    let mut parts = rest.splitn(4, |&byte| byte == b'\n');
    let [client_id, user, topic] =
        [(); 3].map(|()| String::from_utf8_lossy(parts.next().unwrap_or_default()));
    let source = parts.next().unwrap_or_default();

    let acl = Acl::parse(source.into(), dialect, "file");
    let lines: Vec<_> = source.split(|&byte| byte == b'\n').collect();
    let with_crlf = Acl::parse(lines.join(&b"\r\n"[..]), dialect, "file");
    assert_eq!(acl.is_ok(), with_crlf.is_ok());
    let (acl, with_crlf) = match (acl, with_crlf) {
        (Ok(acl), Ok(with_crlf)) => (acl, with_crlf),
        (Err(error), _) | (_, Err(error)) => {
            assert!(error.to_string().starts_with("file"));
            return false;
        }
    };
    for user in [Some(&*user), None] {
        for topic in [&*topic, "a/b", "a/+/#", "$SYS/broker", "$share/g/a"] {
            for action in ACTIONS {
                let decision = acl.explain(&client_id, user, action, topic);
                assert_eq!(with_crlf.explain(&client_id, user, action, topic), decision);
                check_reason(&acl, decision);
            }
        }
    }
    true
}

/// Checks that the line or the role that a decision names can have made it.
fn check_reason(acl: &Acl, decision: Decision) {
    match decision {
        Decision::Allowed(number) | Decision::Denied(number) => {
            let line = acl.line(number).unwrap().to_ascii_lowercase();
            let words: Vec<_> = line.split_ascii_whitespace().collect();
            assert!(matches!(words[..], ["topic" | "pattern", _, ..]), "{line:?}");
            assert_eq!(matches!(words[..], [_, "deny", _, ..]), !decision.allows(), "{line:?}");
        }
        Decision::ByRole { role: Some(role), .. } => assert!(acl.line(role).is_some()),
        _ => {}
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mosquitto = "\u{feff}# a comment\ntopic read $SYS/#\nuser ann\ntopic deny a/b\n\
        topic readwrite a/#\npattern write d/%c/+\npattern d/%u-%c/#\npattern deny d/%u-x";
    let moquette = "topic a/+ # a comment\nUSER ann\ntopic write a/#\npattern read d/%u/%c\n\
        topic d/%cx/#";
    let roles = r##"{"defaultACLAccess":{"publishClientSend":false,"subscribe":true},
        "clients":[{"username":"ann","roles":[{"rolename":"r","priority":1}]}],
        "groups":[{"groupname":"g","roles":[{"rolename":"s"}],"clients":[{"username":"ann"}]}],
        "anonymousGroup":"g","wildcardsCoverDollar":true,
        "roles":[{"rolename":"r","allowwildcardsubs":false,"acls":[
        {"acltype":"publishClientSend","topic":"d/%c/+","allow":true,"priority":2},
        {"acltype":"subscribeLiteral","topic":"a/+/#","allow":true}]},
        {"rolename":"s","acls":[{"acltype":"subscribePattern","topic":"#"},
        {"acltype":"publishClientReceive","topic":"d/%u/#","allow":true}]}]}"##;
    let seed =
        |(choice, file): (u8, &str)| [&[choice], &b"c\nann\nd/c/x\n"[..], file.as_bytes()].concat();
    (0..).zip([mosquitto, moquette, roles]).map(seed).collect()
}
