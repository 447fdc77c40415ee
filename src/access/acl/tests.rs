use super::AclAction::{Publish, Receive, Subscribe};
use super::Decision::*;
use super::*;

fn mosquitto(text: &str) -> Acl {
    Acl::parse(text.into(), Dialect::Mosquitto, "acl").unwrap()
}

fn moquette(text: &str) -> Acl {
    Acl::parse(text.into(), Dialect::Moquette, "acl").unwrap()
}

#[test]
fn leading_lines_are_for_anonymous_clients_or_for_everyone() {
    let text = "topic read news\nuser ann\ntopic own";
    assert_eq!(mosquitto(text).explain("c", None, Receive, "news"), Allowed(1));
    assert_eq!(mosquitto(text).explain("c", None, Publish, "news"), Unmatched);
    assert_eq!(mosquitto(text).explain("c", Some("ann"), Receive, "news"), Unmatched);
    assert_eq!(mosquitto(text).explain("c", Some("bob"), Receive, "news"), Unmatched);
    assert_eq!(moquette(text).explain("c", Some("ann"), Receive, "news"), Allowed(1));
}

#[test]
fn user_deny_precedes_user_allow_precedes_pattern_deny_precedes_pattern_allow() {
    let acl = mosquitto("pattern #\npattern deny a/#\nuser ann\ntopic a/b/#\ntopic deny a/b/c");
    let decide = |topic| acl.explain("c", Some("ann"), Publish, topic);
    let expected = [Denied(5), Allowed(4), Denied(2), Allowed(1)];
    assert_eq!(["a/b/c", "a/b", "a", "z"].map(decide), expected);
    assert_eq!(acl.explain("c", Some("ann"), Subscribe, "a/b/c"), LeftToDelivery);
}

#[test]
fn repeated_sections_add_up_and_spaces_are_kept() {
    let acl = mosquitto("user a b\ntopic read x  y\nuser c\ntopic z\nuser a b\ntopic write %c");
    assert_eq!(acl.explain("c", Some("a b"), Receive, "x  y"), Allowed(2));
    assert_eq!(acl.explain("c", Some("a b"), Publish, "%c"), Allowed(6));
    assert_eq!(acl.explain("c", Some("a b"), Publish, "c"), Unmatched);
    assert_eq!(acl.explain("c", Some("a b"), Publish, "z"), Unmatched);
}

#[test]
fn dollar_topics_need_a_rule_of_their_own_only_in_mosquitto() {
    let text = "topic #\ntopic +/x\ntopic $SYS/a\ntopic $share/#";
    assert_eq!(mosquitto(text).explain("c", None, Receive, "$SYS/x"), Unmatched);
    assert_eq!(mosquitto(text).explain("c", None, Receive, "$SYS/a"), Allowed(3));
    assert_eq!(mosquitto(text).explain("c", None, Publish, "$SYS/a"), Reserved);
    let state = "$SYS/broker/connection/b/state";
    assert_eq!(mosquitto(text).explain("c", None, Publish, state), Unmatched);
    assert_eq!(mosquitto("topic $SYS/#").explain("c", None, Publish, state), Allowed(1));
    assert_eq!(mosquitto(text).explain("c", None, Publish, "$share/g/a"), Reserved);
    assert_eq!(moquette(text).explain("c", None, Receive, "$SYS/x"), Allowed(1));
}

#[test]
fn names_are_substituted_anywhere_in_a_pattern() {
    let acl = mosquitto("pattern d/%u-%c/#\npattern 5%/%%c%é");
    assert_eq!(acl.explain("c1", Some("ann"), Publish, "d/ann-c1"), Allowed(1));
    assert_eq!(acl.explain("c1", Some("ann"), Publish, "d/ann-c12/x"), Unmatched);
    assert_eq!(acl.explain("c1", None, Publish, "d/-c1"), Unmatched);
    assert_eq!(acl.explain("c1", None, Publish, "5%/%c1%é"), Allowed(2));
}

#[test]
fn no_name_widens_a_pattern() {
    let text = "pattern d/%c/#\npattern u/%u/#\nuser +\ntopic own";
    for acl in [mosquitto(text), moquette(text)] {
        assert_eq!(acl.explain("+", None, Receive, "d/x/y"), WildcardInName);
        assert_eq!(acl.explain("x", Some("#"), Receive, "d/x/y"), WildcardInName);
        assert_eq!(acl.explain("x", Some("+"), Receive, "own"), Allowed(4));
        assert_eq!(acl.explain("x/y", None, Receive, "d/x/y"), Unmatched);
        assert_eq!(acl.explain("x/", None, Receive, "d/x/"), Unmatched);
        assert_eq!(acl.explain("x/y", Some("ann"), Receive, "u/ann"), Allowed(2));
    }
    assert_eq!(mosquitto("pattern %c/#").explain("$SYS", None, Receive, "$SYS/x"), Unmatched);
    let acl = mosquitto("pattern #\npattern deny d/%c/key");
    assert_eq!(acl.explain("x/y", None, Receive, "d/x/y/key"), Denied(2));
}

#[test]
fn moquette_checks_subscribe_and_delivery() {
    let acl = moquette("TOPIC Read a/+ # one level\ntopic read b/# # all\ntopic write c");
    let decide = |filter| acl.explain("c", None, Subscribe, filter).allows();
    assert_eq!(["a/x", "a/+", "a/#", "b", "b/+/#"].map(decide), [true; 5]);
    assert_eq!(["#", "+/x", "a/x/y", "c"].map(decide), [false; 4]);
    assert_eq!(acl.explain("c", None, Receive, "a/x/y"), Unmatched);
}

#[test]
fn a_pattern_line_ends_a_section_only_in_moquette() {
    let text = "user ann\npattern p\ntopic t/%c";
    assert_eq!(moquette(text).explain("c", Some("bob"), Publish, "t/c"), Allowed(3));
    assert_eq!(mosquitto(text).explain("c", Some("bob"), Publish, "t/c"), Unmatched);
    assert_eq!(mosquitto(text).explain("c", Some("ann"), Publish, "t/%c"), Allowed(3));
}

#[test]
fn an_untidy_file_reads_as_the_clean_one() {
    let text = "\u{feff}user\tann \r\n\r\n  # note\r\n\ttopic \tread\t a b \t\r\n";
    for acl in [mosquitto(text), moquette(text)] {
        assert_eq!(acl.explain("c", Some("ann"), Receive, "a b"), Allowed(4));
        assert_eq!(acl.line(1), Some("user\tann"));
    }
}

#[test]
fn a_bad_line_is_an_error_with_its_number() {
    let deep = format!("topic {}", "a/".repeat(300));
    let both = ["topic", "user", "topic wrte a", "topic a b", "topic a/#/b", "topic a+", "x:$7$y"];
    let both = both.into_iter().chain(["#\rtopic a", "topic a\0", &deep]);
    let cases = both.flat_map(|line| [(line, Dialect::Mosquitto), (line, Dialect::Moquette)]);
    for (line, dialect) in cases.chain([
        ("Topic a", Dialect::Mosquitto),
        ("topic deny a # note", Dialect::Mosquitto),
        ("topic deny a", Dialect::Moquette),
        ("user a b", Dialect::Moquette),
    ]) {
        let error = Acl::parse(format!("\n{line}").into(), dialect, "acl").err().expect(line);
        let error = error.to_string();
        assert!(error.starts_with("acl line 2: ") && !error.contains("$7$"), "{error}");
    }
    assert!(Acl::parse(b"topic \xe9".into(), Dialect::Mosquitto, "acl").is_err());
    assert_eq!(mosquitto("").explain("c", None, Publish, "a"), Unmatched);
}

#[test]
fn clients_share_the_rules_of_a_large_file() {
    let users = (0..10_000).map(|n| format!("user u{n}\ntopic d/{n}/#\nuser all\ntopic +/{n}\n"));
    let acl = mosquitto(&users.collect::<String>());
    let address = ([127, 0, 0, 1], 1).into();
    let all = acl.permissions(&Identity { client_id: "c", user: Some("all"), address });
    for n in 0..10_000 {
        let user = format!("u{n}");
        let one = acl.permissions(&Identity { client_id: "c", user: Some(&user), address });
        assert!(one.may_publish(&format!("d/{n}")) && all.may_receive(&format!("x/{n}")));
        assert!(!one.may_publish(&format!("d/{}", n + 1)));
    }
    assert!(size_of::<ClientRules>() <= 96);
}
