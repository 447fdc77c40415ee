//! A listener's TLS options.

use super::Work;
use crate::import::document::Table;
use crate::import::line::{Line, Section};
use std::fs;
use std::path::{Path, PathBuf};

impl Work<'_> {
    /// `None` for a listener without TLS.
    pub(super) fn tls(&mut self, section: &Section, port: i64) -> Option<Table> {
        let [cafile, capath, crl, version] =
            ["cafile", "capath", "crlfile", "tls_version"].map(|key| section.get(key));
        let required = section.enabled("require_certificate");
        let (cert, key) = match (section.get("certfile"), section.get("keyfile")) {
            (Some(cert), Some(key)) => (cert, key),
            (cert, key) => {
                let identity = section.enabled("use_identity_as_username");
                for line in [cert, key, required, identity].into_iter().flatten() {
                    line.refuse("its listener needs both a certfile and a keyfile");
                }
                for line in [cafile, capath, crl, version].into_iter().flatten() {
                    line.not_needed("its listener has no certfile, and so no TLS");
                }
                return None;
            }
        };
        version.inspect(|line| judge_version(line));
        let mut table = Table::new("[listener.tls]");
        let mut carry = |key, line: &Line| {
            self.paths.of(line).into_iter().for_each(|path| table.carry(key, path, line));
        };
        carry("cert", cert);
        carry("key", key);
        let Some(required) = required else {
            for line in [cafile, capath, crl].into_iter().flatten() {
                line.not_needed("clients are not asked for certificates");
            }
            // OpenSSL completes the chain from there, and rustls sends what the file has.
            cafile.inspect(|line| {
                line.not_needed(
                    "clients are not asked for certificates. Any intermediate authority that it \
                     holds belongs at the end of the certfile",
                );
            });
            return Some(table);
        };
        required.carried("clients need a certificate, and one of X.509 version 1 is refused");
        crl.inspect(|line| carry("crl", line));
        match (cafile, capath) {
            (None, None) => required.refuse("its listener has no cafile or capath"),
            (Some(line), None) => carry("client_ca", line),
            (_, Some(line)) => {
                let path =
                    self.target.beside(&format!("client-ca-{port}-{}.pem", self.plan.files.len()));
                let bundle = self.bundle(cafile, line).unwrap_or_default();
                self.plan.files.push((path.clone(), bundle));
                cafile.inspect(|line| line.carried(format!("it is copied to {path}")));
                table.carry("client_ca", path, line);
            }
        }
        Some(table)
    }

    /// The authorities of both in one file.
    fn bundle(&self, cafile: Option<&Line>, capath: &Line) -> Option<Vec<u8>> {
        let folder = self.paths.of(capath)?;
        let entries = capath.accept(fs::read_dir(&folder).map_err(|e| format!("{folder}: {e}")))?;
        let mut files: Vec<_> =
            entries.flatten().map(|entry| entry.path()).filter(|path| is_rehashed(path)).collect();
        files.sort();
        files.extend(cafile.and_then(|line| self.paths.of(line)).map(PathBuf::from));
        if files.is_empty() {
            capath.refuse("it has none of the names that `openssl rehash` makes");
        }
        let mut bundle = Vec::new();
        for file in files {
            let read = fs::read(&file).map_err(|error| format!("{}: {error}", file.display()));
            bundle.extend(capath.accept(read)?);
            bundle.push(b'\n');
        }
        Some(bundle)
    }
}

/// For a listener or a bridge.
pub fn judge_version(line: &Line) {
    match line.word() {
        "tlsv1.2" => line.not_needed("batonmq speaks TLS 1.2 and 1.3"),
        "tlsv1" | "tlsv1.1" => line.unsupported("a peer needs TLS 1.2 or 1.3"),
        "tlsv1.3" => line.refuse("TLS 1.2 cannot be turned off; remove it if 1.2 will do"),
        _ => line.refuse("its value must be tlsv1.3, tlsv1.2 or tlsv1.1"),
    }
}

/// OpenSSL trusts only files that are named like `9d66eef0.0`.
fn is_rehashed(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
    name.is_some_and(|(hash, number)| {
        hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && number.parse::<u32>().is_ok()
    })
}
