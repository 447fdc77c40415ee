//! `batonmq passwd`, which takes the arguments of `mosquitto_passwd`.

use crate::access::password::edit::{self, HashFileError, UserNameError};
use crate::access::password::{Hash, HashError, ITERATIONS_MAX, PasswordFile, Scheme};
use crate::atomic_file::{self, NewOwner, UpdateError, WriteError};
use clap::{Args, ValueEnum};
use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::ExitCode;

/// As in Mosquitto 2.1. Every login pays for them, also in a storm of reconnections.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(1000).unwrap();

/// The most that a CONNECT can carry.
const PASSWORD_BYTES_MAX: usize = 65_535;

/// From a file's text to its new text.
type Edit<'a> = &'a dyn Fn(&[u8]) -> Result<Vec<u8>, PasswdError>;

#[derive(Args)]
pub struct Arguments {
    /// Take the password from the command line, where other users of the machine may see it
    #[arg(short = 'b', requires = "password")]
    batch: bool,
    /// Start a new file, in place of any that is there
    #[arg(short = 'c')]
    create: bool,
    /// Delete the user
    #[arg(short = 'D', conflicts_with_all = ["create", "password"])]
    delete: bool,
    /// Hash the passwords that the file has in plain text
    #[arg(short = 'U', conflicts_with_all = ["create", "delete", "user"])]
    upgrade: bool,
    /// The hash to write
    #[arg(short = 'H', value_enum, default_value = "sha512-pbkdf2")]
    hash: HashKind,
    /// Iterations of sha512-pbkdf2 [default: 1000]
    #[arg(short = 'I', value_parser = clap::value_parser!(u32).range(1..=ITERATIONS_MAX.into()))]
    iterations: Option<u32>,
    file: PathBuf,
    #[arg(required_unless_present = "upgrade")]
    user: Option<String>,
    /// Only with -b; else it is asked for, or read from standard input if that is no terminal
    #[arg(requires = "batch", allow_hyphen_values = true)]
    password: Option<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum HashKind {
    /// $7$, which Mosquitto 2.0 reads too
    Sha512Pbkdf2,
    /// The hardest to crack, at 46 MiB for each login
    Argon2id,
    /// $6$, for Mosquitto 1.6
    Sha512,
    /// Unsalted, for moquette
    Sha256,
}

#[derive(Debug, thiserror::Error)]
pub enum PasswdError {
    #[error("there is no password file {0:?}; -c creates one")]
    NoFile(PathBuf),
    #[error("password file {file:?}, user {user:?}: not found")]
    NoUser { file: PathBuf, user: String },
    #[error("password file {file:?}, {source}")]
    Upgrade { file: PathBuf, source: HashFileError },
    #[error("-I is only for -H sha512-pbkdf2")]
    IterationsWithoutPbkdf2,
    #[error(transparent)]
    UserName(#[from] UserNameError),
    #[error(transparent)]
    Password(#[from] PasswordInputError),
    #[error(transparent)]
    Hash(#[from] HashError),
    #[error(transparent)]
    Write(#[from] WriteError),
}

/// Why there is no usable password.
#[derive(Debug, thiserror::Error)]
pub enum PasswordInputError {
    #[error("no password was read: {0}")]
    Read(#[from] io::Error),
    #[error("the password is empty")]
    Empty,
    #[error("the password is longer than the 65,535 bytes that MQTT can carry")]
    TooLong,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, PasswdError> {
    let scheme = arguments.scheme()?;
    let Arguments { create, delete, file, user, password, .. } = arguments;
    let missing = || PasswdError::NoFile(file.clone());
    if !create && matches!(file.try_exists(), Ok(false)) {
        return Err(missing());
    }
    let apply = |change: Edit| {
        atomic_file::update(&file, NewOwner::Caller, |old| {
            let old = if create { &[] } else { old.ok_or_else(missing)? };
            change(old)
        })
        .map_err(|error| match error {
            UpdateError::Rejected(error) => error,
            UpdateError::File(error) => error.into(),
        })
    };
    match user {
        None => {
            let failed = |source| PasswdError::Upgrade { file: file.clone(), source };
            apply(&|text| edit::hash_plain_text(text, scheme).map_err(failed))?;
        }
        Some(user) if delete => {
            let not_found = || PasswdError::NoUser { file: file.clone(), user: user.clone() };
            apply(&|text| edit::remove(text, &user).ok_or_else(not_found))?;
        }
        Some(user) => {
            edit::check_user(&user)?;
            let hash = Hash::new(scheme, &obtain_password(password)?)?;
            apply(&|text| Ok(edit::set(text, &user, &hash)))?;
        }
    }
    // Not an error, or a file with two bad lines could not be mended one user at a time.
    if let Err(why) = PasswordFile::load(&file) {
        eprintln!("batonmq: the file is written, but a broker will refuse it: {why}");
    }
    Ok(ExitCode::SUCCESS)
}

impl Arguments {
    fn scheme(&self) -> Result<Scheme, PasswdError> {
        match (self.hash, self.iterations.and_then(NonZeroU32::new)) {
            (HashKind::Sha512Pbkdf2, n) => {
                Ok(Scheme::Pbkdf2 { iterations: n.unwrap_or(ITERATIONS) })
            }
            (_, Some(_)) => Err(PasswdError::IterationsWithoutPbkdf2),
            (HashKind::Argon2id, None) => Ok(Scheme::ARGON2ID),
            (HashKind::Sha512, None) => Ok(Scheme::Sha512),
            (HashKind::Sha256, None) => Ok(Scheme::Sha256),
        }
    }
}

/// Returns the given password, or else one typed twice at the terminal, or else a line of standard
/// input.
pub(super) fn obtain_password(given: Option<OsString>) -> Result<Vec<u8>, PasswordInputError> {
    let password = match given {
        Some(given) => given.into_vec(),
        None if io::stdin().is_terminal() => prompt()?,
        None => first_line(io::stdin().lock())?,
    };
    match password.len() {
        0 => Err(PasswordInputError::Empty),
        1..=PASSWORD_BYTES_MAX => Ok(password),
        _ => Err(PasswordInputError::TooLong),
    }
}

fn prompt() -> io::Result<Vec<u8>> {
    let password = rpassword::prompt_password("Password: ")?;
    if password != rpassword::prompt_password("The same again: ")? {
        return Err(io::Error::other("the two differ"));
    }
    Ok(password.into())
}

fn first_line(input: impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    Read::take(input, PASSWORD_BYTES_MAX as u64 + 3).read_until(b'\n', &mut line)?;
    line.pop_if(|last| *last == b'\n');
    line.pop_if(|last| *last == b'\r');
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;
    use std::path::Path;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        arguments: Arguments,
    }

    fn passwd(file: &Path, line: &str) -> Result<ExitCode, Box<dyn std::error::Error>> {
        let words = line.split(' ').map(|word| if word == "FILE" { file } else { word.as_ref() });
        let line = Line::try_parse_from([Path::new("passwd")].into_iter().chain(words));
        Ok(run(line?.arguments)?)
    }

    #[test]
    fn users_are_created_added_and_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let file = &folder.path().join("passwords");
        assert!(
            passwd(file, "-b FILE ann one").unwrap_err().to_string().contains("-c creates one")
        );
        passwd(file, "-c -b FILE ann one").unwrap();
        passwd(file, "-H sha512 -b FILE bob -two").unwrap();
        let text = std::fs::read_to_string(file).unwrap();
        assert!(text.starts_with("ann:$7$1000$") && text.contains("\nbob:$6$"));
        passwd(file, "-D FILE ann").unwrap();
        assert!(passwd(file, "-D FILE ann").unwrap_err().to_string().contains("not found"));
        let text = std::fs::read_to_string(file).unwrap();
        assert!(Hash::parse(text.trim().strip_prefix("bob:").unwrap()).unwrap().verify(b"-two"));
    }

    #[test]
    fn arguments_that_contradict_each_other_change_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let file = &folder.path().join("passwords");
        let lines = [
            "-c FILE",
            "-c -b FILE ann",
            "-c FILE ann one",
            "-c -D FILE ann",
            "-c -U FILE",
            "-c -I 0 -b FILE ann one",
            "-c -I 5 -H sha512 -b FILE ann one",
            "-c -b FILE a:b one",
            "-c -b FILE ann ",
        ];
        for line in lines {
            assert!(passwd(file, line).is_err() && !file.exists(), "{line}");
        }
    }

    #[test]
    fn piped_password_loses_only_its_line_ending() {
        for input in [" a b ", " a b \n", " a b \r\n", " a b \n a b \n"] {
            assert_eq!(first_line(input.as_bytes()).unwrap(), b" a b ");
        }
    }
}
