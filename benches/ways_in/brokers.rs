//! The two brokers as processes, and the files that both read.

use crate::crowd::Layer;
use aws_lc_rs::pbkdf2;
use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::pki_types::CertificateDer;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::num::NonZeroU32;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};
use tempfile::TempDir;

pub const PASSWORD: &str = "correct horse";

#[derive(Clone, Copy)]
pub enum Kind {
    Batonmq,
    Mosquitto,
}

pub struct Files {
    folder: TempDir,
    /// ECDSA P-256, for `localhost`.
    pub certificate: CertificateDer<'static>,
}

/// A broker with a plain listener and one with a layer. It is killed when this is dropped.
pub struct Running {
    pub plain: SocketAddr,
    pub layered: SocketAddr,
    process: Child,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Batonmq, Self::Mosquitto];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Batonmq => "batonmq",
            Self::Mosquitto => "mosquitto",
        })
    }
}

impl Files {
    pub fn create(users: usize, iterations: NonZeroU32) -> Self {
        let folder = TempDir::new().unwrap();
        let write = |name, text: String| fs::write(folder.path().join(name), text).unwrap();
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        write("cert.pem", made.cert.pem());
        write("key.pem", made.signing_key.serialize_pem());

        // One hash serves all users: a broker works it out anew at each login.
        let (salt, mut digest) = (b"twelve bytes", [0; 64]);
        let function = pbkdf2::PBKDF2_HMAC_SHA512;
        pbkdf2::derive(function, iterations, salt, PASSWORD.as_bytes(), &mut digest);
        let hash = format!("$7${iterations}${}${}", STANDARD.encode(salt), STANDARD.encode(digest));
        write("passwords", (0..users).map(|user| format!("user-{user}:{hash}\n")).collect());
        Self { folder, certificate: made.cert.der().clone() }
    }
}

impl Running {
    pub fn start(kind: Kind, files: &Files, layer: Layer, passwords: bool) -> Self {
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [plain, layered] = free.map(|socket| socket.local_addr().unwrap());
        let (program, flag, config) = match kind {
            Kind::Batonmq => (
                env::var("BATONMQ").unwrap_or(env!("CARGO_BIN_EXE_batonmq").into()),
                "--config",
                batonmq_config(plain, layered, layer, passwords),
            ),
            Kind::Mosquitto => (
                env::var("MOSQUITTO").unwrap_or("mosquitto".into()),
                "-c",
                mosquitto_config(plain, layered, layer, passwords),
            ),
        };
        let (folder, log) = (files.folder.path(), files.folder.path().join("log"));
        fs::write(folder.join("config"), config).unwrap();
        // It runs in another folder.
        let program = if program.contains('/') {
            std::path::absolute(program).unwrap()
        } else {
            program.into()
        };
        let mut command = Command::new("taskset");
        command.args(["-c", "0"]).arg(program).args([flag, "config"]).current_dir(folder);
        let process = command.stderr(File::create(&log).unwrap()).spawn().expect("taskset");
        let mut running = Self { plain, layered, process };
        let deadline = Instant::now() + Duration::from_secs(20);
        while [plain, layered].iter().any(|address| TcpStream::connect(address).is_err()) {
            if running.process.try_wait().unwrap().is_some() || Instant::now() > deadline {
                panic!("{kind} did not start:\n{}", fs::read_to_string(&log).unwrap());
            }
            thread::sleep(Duration::from_millis(10));
        }
        running
    }

    /// Once it has stayed the same for a moment.
    pub fn settled_rss_bytes(&self) -> f64 {
        let mut last = self.rss_bytes();
        for _ in 0..10 {
            thread::sleep(Duration::from_millis(300));
            if std::mem::replace(&mut last, self.rss_bytes()) == last {
                break;
            }
        }
        last as f64
    }

    fn rss_bytes(&self) -> u64 {
        let text = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.process.id())).unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix("Rss:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn batonmq_config(plain: SocketAddr, layered: SocketAddr, layer: Layer, passwords: bool) -> String {
    let (scheme, tls) = match layer {
        Layer::Tls => ("mqtts", "[tls]\ncert = 'cert.pem'\nkey = 'key.pem'"),
        Layer::WebSocket => ("ws", ""),
    };
    let auth =
        if passwords { "[[auth.link]]\ntype = 'password_file'\npath = 'passwords'" } else { "" };
    format!(
        "threads = 1\nstorage = 'memory'\n{tls}\n{auth}\n\
         [[listener]]\nurl = 'mqtt://{plain}'\n\
         [[listener]]\nurl = '{scheme}://{layered}'\n"
    )
}

fn mosquitto_config(
    plain: SocketAddr,
    layered: SocketAddr,
    layer: Layer,
    passwords: bool,
) -> String {
    let layer = match layer {
        Layer::Tls => "certfile cert.pem\nkeyfile key.pem",
        Layer::WebSocket => "protocol websockets",
    };
    let auth = if passwords { "password_file passwords" } else { "allow_anonymous true" };
    // `user root` keeps it from dropping privileges, and means nothing to anyone else.
    format!(
        "user root\nlog_type error\nconnection_messages false\nset_tcp_nodelay true\n{auth}\n\
         listener {} 127.0.0.1\nlistener {} 127.0.0.1\n{layer}\n",
        plain.port(),
        layered.port()
    )
}
