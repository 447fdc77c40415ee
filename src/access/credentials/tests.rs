use super::*;
use crate::access::api::Permissions;
use crate::access::password::tests::{granted, login};
use crate::access::scram::tests::{answer, challenge, outcome};
use crate::atomic_file::UpdateError;
use crate::model::Class;
use std::convert::Infallible;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use tempfile::TempDir;

/// Returns a credential in which each empty part is unset.
fn credential(name: &str, client_id: &str, user: &str, password: &str) -> Credential {
    Credential {
        name: name.into(),
        client_id: part(client_id).map(Into::into),
        username: part(user).map(Into::into),
        password: part(password).map(|password| Verifier::new(password.as_bytes()).unwrap()),
        ..Credential::default()
    }
}

fn part(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn store(
    folder: &TempDir,
    credentials: &[Credential],
) -> Result<(), UpdateError<Infallible, CredentialsFileError>> {
    file::update(folder.path(), |all| {
        *all = credentials.into();
        Ok(())
    })
}

fn opened(credentials: &[Credential]) -> (TempDir, Credentials) {
    let folder = TempDir::new().unwrap();
    store(&folder, credentials).unwrap();
    let link = Credentials::open(folder.path()).unwrap();
    (folder, link)
}

fn user(link: &Credentials, client_id: &str, user: &str, password: &str) -> Option<String> {
    granted(link.authenticate(&login(client_id, part(user), part(password))))?.user
}

/// Runs an exchange, and returns the challenge and the admitted user. `between` runs before the proof.
fn scram(
    link: &Credentials,
    [client_id, user, password]: [&str; 3],
    between: impl FnOnce(),
) -> (String, Option<String>) {
    let mut exchange = link.begin_exchange("SCRAM-SHA-256").unwrap();
    let login = login(client_id, None, None);
    let first = format!("n,,n={user},r=abc");
    let challenge = challenge(exchange.step(&login, first.as_bytes())).unwrap();
    between();
    let done = outcome(exchange.step(&login, answer(&first, &challenge, password).as_bytes()));
    (challenge, done.map(|(user, _)| user))
}

fn subscribing(rule: TopicRule) -> Result<impl Permissions, RuleError> {
    TopicRules { publish: Vec::new(), subscribe: vec![rule] }.compile()
}

#[test]
fn most_specific_credential_alone_decides() {
    let (_folder, link) = opened(&[
        credential("both", "pump", "ann", "one"),
        credential("by-id", "pump", "", "two"),
        credential("by-user", "", "ann", "three"),
        credential("open-id", "lamp", "", ""),
        credential("open-user", "", "guest", ""),
    ]);
    let cases = [
        ("pump", "ann", "one", Some("ann")),
        ("pump", "ann", "two", None),
        ("pump", "ann", "three", None),
        ("pump", "", "two", Some("by-id")),
        ("pump", "bob", "two", Some("by-id")),
        ("pump", "guest", "", None),
        ("other", "ann", "three", Some("ann")),
        ("other", "ann", "one", None),
        ("other", "ann", "", None),
        ("lamp", "", "", Some("open-id")),
        ("lamp", "ann", "any", Some("open-id")),
        ("other", "guest", "", Some("guest")),
        ("other", "unknown", "three", None),
        ("other", "", "", None),
        ("guest", "", "", None),
    ];
    for (id, name, password, wanted) in cases {
        assert_eq!(user(&link, id, name, password).as_deref(), wanted, "{id} {name} {password}");
    }
}

#[test]
fn grant_carries_rules_limits_and_class() {
    let mut ann = credential("a", "", "ann", "");
    ann.rules =
        Some(TopicRules { publish: vec![TopicRule::Filter("up/+".into())], subscribe: Vec::new() });
    ann.limits.queue_bytes = 4096.try_into().ok();
    ann.class = Some(Class::Application);
    let (_folder, link) = opened(&[ann.clone(), credential("b", "", "bob", "")]);
    let grant = |user| granted(link.authenticate(&login("id", Some(user), None))).unwrap();
    assert_eq!((grant("ann").limits, grant("ann").class), (ann.limits, ann.class));
    let rules = grant("ann").permissions.unwrap();
    assert!(rules.may_publish("up/1") && !rules.may_publish("up/1/2"));
    assert!(!rules.may_subscribe("up/1") && !rules.may_receive("up/1"));
    assert!(grant("bob").permissions.is_none());
}

#[test]
fn subscription_has_to_lie_within_a_filter() {
    let cases = [
        ("a/#", "a", true),
        ("a/#", "a/+/#", true),
        ("a/+", "a/+", true),
        ("a/+", "a/", true),
        ("a/+", "a/#", false),
        ("a/+", "a", false),
        ("a/b", "a/+", false),
        ("a", "a/#", false),
        ("#", "$SYS/#", false),
        ("$SYS/#", "$SYS/x", true),
    ];
    for (allowed, wanted, verdict) in cases {
        let rules = subscribing(TopicRule::Filter(allowed.into())).unwrap();
        assert_eq!(rules.may_subscribe(wanted), verdict, "{allowed} {wanted}");
    }
}

#[test]
fn regular_expression_matches_whole_and_is_in_force_delivery() {
    let rules = subscribing(TopicRule::Regex("a/[^/]+|b".into())).unwrap();
    assert!(rules.may_subscribe("a/#") && rules.may_receive("a/x") && rules.may_receive("b"));
    for topic in ["a/x/y", "xa/x", "xb", "b\n"] {
        assert!(!rules.may_receive(topic), "{topic:?}");
    }
    assert!(subscribing(TopicRule::Regex("a)|(b".into())).is_err());
}

#[test]
fn rules_that_do_not_compile_admit_nobody() {
    let mut ann = credential("a", "", "ann", "");
    ann.rules =
        Some(TopicRules { publish: vec![TopicRule::Regex(r"\w{9999}".into())], subscribe: vec![] });
    assert_eq!(user(&opened(&[ann]).1, "id", "ann", ""), None);
}

#[test]
fn next_login_sees_a_change_unless_the_file_is_bad() {
    let folder = TempDir::new().unwrap();
    let link = Credentials::open(folder.path()).unwrap();
    let path = file::path(folder.path());
    let admitted = |name| user(&link, "id", name, "").is_some();
    assert!(!Credentials::exist_in(folder.path()) && !admitted("ann"));
    for (now, before) in [("ann", "bob"), ("bob", "ann")].repeat(5) {
        store(&folder, &[credential("a", "", now, "")]).unwrap();
        assert!(admitted(now) && !admitted(before));
    }
    let good = fs::read_to_string(&path).unwrap();
    fs::write(&path, "{").unwrap();
    assert!(admitted("bob") && Credentials::exist_in(folder.path()));
    assert!(Credentials::open(folder.path()).is_err() && store(&folder, &[]).is_err());
    fs::write(&path, good.replace("bob", "cy")).unwrap();
    assert!(admitted("cy") && !admitted("bob"));
    fs::remove_file(&path).unwrap();
    assert!(!admitted("cy"));
}

#[test]
fn bad_file_is_refused_without_showing_a_secret() {
    let with = |fields| format!(r#"{{"version":1,"credentials":[{{"name":"a",{fields}}}]}}"#);
    let cases = [
        (r#"{"version":2,"users":{}}"#.into(), "version 2, and we read 1; use a newer"),
        (r#"{"version":1,"credentials":["hunter2"]}"#.into(), "line 1"),
        (with(r#""username":"u","password":"hunter2""#), "no SCRAM-SHA-256 verifier"),
        (with(r#""username":"u","password":271828"#), "expected a string"),
        (with(r#""username":"u","pasword":"hunter2""#), "unknown field `pasword`"),
        (with(r#""username":"""#), "user name needs"),
        (with(r#""class":"device""#), "needs a client id"),
        (with(r#""username":"u","rules":{"publish":[{"filter":"a#"}]}"#), "the filter \"a#\""),
        (with(r#""username":"u"},{"name":"a","username":"v""#), "two credentials are named"),
        (with(r#""username":"u"},{"name":"b","username":"u""#), "the same client id and user"),
    ];
    let folder = TempDir::new().unwrap();
    for (text, wanted) in cases {
        fs::write(file::path(folder.path()), text).unwrap();
        let error = Credentials::open(folder.path()).err().unwrap().to_string();
        assert!(error.contains("credentials.json") && error.contains(wanted), "{error}");
        assert!(!error.contains("hunter2") && !error.contains("271828"), "{error}");
    }
}

#[test]
fn concurrent_commands_lose_nothing_while_a_broker_holds_the_folder() {
    let folder = TempDir::new().unwrap();
    let broker = File::open(&folder).unwrap();
    broker.lock().unwrap();
    let add = |name: String| {
        file::update::<Infallible>(folder.path(), |all| {
            all.push(credential(&name, &name, "", ""));
            Ok(())
        })
    };
    std::thread::scope(|scope| {
        for writer in 0..8 {
            scope.spawn(move || (0..4).try_for_each(|n| add(format!("{writer}-{n}"))).unwrap());
        }
    });
    assert_eq!(file::read(folder.path()).unwrap().len(), 32);
    assert_eq!(fs::metadata(file::path(folder.path())).unwrap().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn one_password_serves_scram_too() {
    let (_folder, link) = opened(&[
        credential("a", "", "ann", "one"),
        credential("pump", "p1", "", "two"),
        credential("g", "", "guest", ""),
    ]);
    let admitted = |parts| scram(&link, parts, || {}).1;
    assert_eq!(admitted(["id", "ann", "one"]).as_deref(), Some("ann"));
    assert_eq!(admitted(["p1", "pump", "two"]).as_deref(), Some("pump"));
    for parts in [["id", "ann", "two"], ["p1", "ann", "two"], ["id", "guest", "x"]] {
        assert_eq!(admitted(parts), None, "{parts:?}");
    }
    assert!(link.begin_exchange("SCRAM-SHA-1").is_none());
}

#[test]
fn unknown_user_gets_a_stable_salt_and_fails_only_at_the_proof() {
    let (folder, link) = opened(&[credential("a", "", "ann", "one")]);
    let recipe = |link: &Credentials, user| {
        let (challenge, admitted) = scram(link, ["id", user, "one"], || {});
        assert_eq!(admitted.is_some(), user == "ann");
        challenge.split_once(',').unwrap().1.to_owned()
    };
    let first = recipe(&link, "unknown");
    assert_eq!(first.len(), recipe(&link, "ann").len());
    assert_ne!(first, recipe(&link, "another"));
    assert_ne!(first, recipe(&opened(&[]).1, "unknown"));
    store(&folder, &[credential("b", "", "bob", "two")]).unwrap();
    assert_eq!(first, recipe(&Credentials::open(folder.path()).unwrap(), "unknown"));
}

#[test]
fn password_changed_during_an_exchange_fails_it() {
    let (folder, link) = opened(&[credential("a", "", "ann", "one")]);
    let change = || store(&folder, &[credential("a", "", "ann", "two")]).unwrap();
    assert_eq!(scram(&link, ["id", "ann", "one"], change).1, None);
}

#[test]
fn hundred_thousand_credentials_are_not_searched_one_by_one() {
    let names: Vec<_> = (0..100_000).map(|n| format!("user{n}")).collect();
    let all: Vec<_> = names.iter().map(|name| credential(name, "", name, "")).collect();
    let (_folder, link) = opened(&all);
    // A search, or a reload at each login, would take minutes.
    assert!(names.iter().step_by(5).all(|name| user(&link, "id", name, "").is_some()));
}
