use super::verifier::{sha256, sign, xor};
use super::*;
use crate::access::password::tests::{granted, login};
use aws_lc_rs::pbkdf2;

// The example in RFC 7677, section 3.
const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
const CLIENT_FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
const SERVER_FIRST: &str =
    "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
const CLIENT_FINAL: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
    p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SERVER_FINAL: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

/// Everyone's password is `pencil`.
struct Everyone;

impl Accounts for Everyone {
    fn verifier(&self, _: &str, _: &str) -> Verifier {
        Verifier::derive(b"pencil", BASE64_STANDARD.decode(SALT).unwrap(), 4096.try_into().unwrap())
    }

    fn grant(&self, _: &str, user: &str, _: &Verifier) -> Option<Grant> {
        Some(Grant::for_user(user))
    }
}

fn server() -> Scram<Everyone> {
    Scram { accounts: Everyone, state: State::New { server_nonce: SERVER_NONCE.into() } }
}

pub fn challenge(step: Step) -> Option<String> {
    match step {
        Step::Challenge(data) => Some(String::from_utf8(data).unwrap()),
        Step::Done(..) => outcome(step).map(|_| panic!("admitted without a proof")),
    }
}

/// Returns the admitted user, and the server's last message.
pub fn outcome(step: Step) -> Option<(String, String)> {
    let Step::Done(verdict, data) = step else { panic!("challenged again") };
    let grant = granted(verdict);
    assert_eq!(grant.is_none(), data.is_empty());
    Some((grant?.user.unwrap(), String::from_utf8(data).unwrap()))
}

/// Returns the client's second message.
pub fn answer(first: &str, challenge: &str, password: &str) -> String {
    let bare = first.splitn(3, ',').last().unwrap();
    let header = BASE64_STANDARD.encode(first.strip_suffix(bare).unwrap());
    let fields: Vec<_> = challenge.split(',').map(|field| &field[2..]).collect();
    let salt = BASE64_STANDARD.decode(fields[1]).unwrap();
    let iterations = fields[2].parse().unwrap();
    let mut salted = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &salt, password.as_bytes(), &mut salted);
    let key = sign(&salted, "Client Key");
    let start = format!("c={header},r={}", fields[0]);
    let proof = xor(&key, &sign(&sha256(&key), &format!("{bare},{challenge},{start}")));
    format!("{start},p={}", BASE64_STANDARD.encode(proof))
}

fn user_after(connect_user: Option<&str>, first: &str) -> Option<String> {
    let mut server = server();
    let login = login("id", connect_user, None);
    let challenge = challenge(server.step(&login, first.as_bytes()))?;
    Some(outcome(server.step(&login, answer(first, &challenge, "pencil").as_bytes()))?.0)
}

#[test]
fn rfc_example_is_answered_byte_for_byte_and_only_once() {
    let mut server = server();
    let login = login("id", None, None);
    assert_eq!(challenge(server.step(&login, CLIENT_FIRST.as_bytes())).unwrap(), SERVER_FIRST);
    let done = outcome(server.step(&login, CLIENT_FINAL.as_bytes()));
    assert_eq!(done, Some(("user".into(), SERVER_FINAL.into())));
    assert_eq!(outcome(server.step(&login, CLIENT_FINAL.as_bytes())), None);
}

#[test]
fn recorded_exchange_cannot_be_replayed() {
    let mut server = Scram::new(Everyone);
    let login = login("id", None, None);
    challenge(server.step(&login, CLIENT_FIRST.as_bytes())).unwrap();
    assert_eq!(outcome(server.step(&login, CLIENT_FINAL.as_bytes())), None);
}

#[test]
fn wrong_second_messages_fail() {
    let mut wrong = vec![
        answer(CLIENT_FIRST, SERVER_FIRST, "pen"),
        // A right proof, of a header that was changed on the way.
        answer(&CLIENT_FIRST.replacen('n', "y", 1), SERVER_FIRST, "pencil"),
    ];
    wrong.extend((0..CLIENT_FINAL.len()).step_by(7).map(|end| CLIENT_FINAL[..end].into()));
    for last in wrong {
        let mut server = server();
        let login = login("id", None, None);
        server.step(&login, CLIENT_FIRST.as_bytes());
        assert_eq!(outcome(server.step(&login, last.as_bytes())), None, "{last}");
    }
}

#[test]
fn first_message_follows_the_grammar() {
    let long = format!("n,,n=user,r={}", "x".repeat(5000));
    let cases = [
        ("y,,n=user,r=x", Some("user")),
        ("n,a=user,n=user,r=x,z=extension", Some("user")),
        ("n,,n=a=2Cb=3D2C,r=x", Some("a,b=2C")),
        ("n,,n=I\u{ad}X,r=x", Some("IX")),
        ("p=tls-unique,,n=user,r=x", None),
        ("n,a=admin,n=user,r=x", None),
        ("n,,m=must,n=user,r=x", None),
        ("n,,n=a=b,r=x", None),
        ("n,,n=a=2é,r=x", None),
        ("n,,n=\u{7},r=x", None),
        ("n,,n=,r=x", None),
        ("n,,n=user,r=", None),
        ("n,,n=user,r=a b", None),
        ("", None),
        (&long, None),
    ];
    for (first, user) in cases {
        assert_eq!(user_after(None, first).as_deref(), user, "{first}");
    }
}

#[test]
fn user_name_in_connect_has_to_agree() {
    assert!(user_after(Some("user"), CLIENT_FIRST).is_some());
    assert!(user_after(Some("admin"), CLIENT_FIRST).is_none());
}

#[test]
fn verifier_checks_plain_passwords_through_saslprep() {
    let stored = String::from(Verifier::new("\u{2168}".as_bytes()).unwrap());
    let verifier = Verifier::try_from(stored.clone()).unwrap();
    assert!(verifier.check_password(b"IX") && !verifier.check_password(b"ix"));
    assert!(Verifier::try_from(stored.replace("$4096:", "$4000000000:")).is_err());

    let binary = Verifier::new(b"\xff\x07").unwrap();
    assert!(binary.check_password(b"\xff\x07") && !binary.check_password(b"\xfe\x07"));
    assert!(!binary.check_password(b""));
}
