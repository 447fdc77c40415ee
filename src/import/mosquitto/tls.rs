//! A listener's TLS options.

use super::Translator;
use crate::import::document::TomlTable;
use crate::import::line::{ConfLine, Section};
use crate::import::paths::PathError;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::fs;
use std::path::{Path, PathBuf};
use x509_cert::Certificate;
use x509_cert::der::Decode;

const PEM_LINE_BYTES: usize = 48;

impl Translator<'_> {
    /// Returns a listener's TLS table, or `None` if it has no TLS.
    pub(super) fn tls(&mut self, section: &Section) -> Option<TomlTable> {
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
        if let Some(line) = version {
            classify_tls_version(line);
        }
        let mut table = TomlTable::new("[listener.tls]");
        let paths = self.paths;
        let carry = |table: &mut TomlTable, key, line: &ConfLine| {
            if let Some(path) = paths.of(line) {
                table.carry(key, path, line);
            }
        };
        carry(&mut table, "cert", cert);
        carry(&mut table, "key", key);
        for line in [cafile, capath, crl].into_iter().flatten() {
            line.not_needed("clients are not asked for certificates");
        }
        if let Some(chain) = cafile.and_then(|cafile| self.complete_chain(cert, cafile)) {
            table.carry("cert", chain, cert);
        }
        let Some(required) = required else { return Some(table) };
        required.carried("clients need a certificate, and one of X.509 version 1 is refused");
        if let Some(line) = crl {
            carry(&mut table, "crl", line);
        }
        match (cafile, capath) {
            (None, None) => required.refuse("its listener has no cafile or capath"),
            (Some(line), None) => carry(&mut table, "client_ca", line),
            (_, Some(line)) => {
                let path =
                    self.target.sibling_path(&format!("client-ca-{}.pem", self.plan.files.len()));
                let bundle = self.bundle(cafile, line).unwrap_or_default();
                self.plan.files.push((path.clone(), bundle));
                if let Some(cafile) = cafile {
                    cafile.carried(format!("it is copied to {path}"));
                }
                table.carry("client_ca", path, line);
            }
        }
        Some(table)
    }

    /// OpenSSL sends the intermediate authorities that it finds in the `cafile`, and rustls only
    /// what its one file has. Returns such a file, if the `certfile` is not enough.
    fn complete_chain(&mut self, cert: &ConfLine, cafile: &ConfLine) -> Option<String> {
        let path = self.paths.of(cert)?;
        let own = fs::read(&path).ok()?;
        let authorities = fs::read(self.paths.resolve(&cafile.value).ok()?).ok()?;
        let missing = intermediates(&own, &authorities)?;
        cafile.carried("it completes the certificate's chain");
        // certbot keeps this one, and renews it.
        let full = Path::new(&path).with_file_name("fullchain.pem");
        if fs::read(&full).is_ok_and(|full| full.len() > own.len() && full.starts_with(&own)) {
            return Some(full.display().to_string());
        }
        let copy = self.target.sibling_path(&format!("chain-{}.pem", self.plan.files.len()));
        self.plan.files.push((copy.clone(), [&own[..], b"\n", missing.as_bytes()].concat()));
        self.plan.notes.push(format!(
            "{copy} is {path} with the intermediate authorities of the cafile; renew it too"
        ));
        Some(copy)
    }

    /// Returns the certificates of `cafile` and `capath` as one PEM bundle.
    fn bundle(&self, cafile: Option<&ConfLine>, capath: &ConfLine) -> Option<Vec<u8>> {
        let folder = self.paths.of(capath)?;
        let entries = fs::read_dir(&folder)
            .map_err(|source| PathError::Unreadable { path: folder.into(), source });
        let entries = capath.accept(entries)?;
        let mut files: Vec<_> =
            entries.flatten().map(|entry| entry.path()).filter(|path| is_rehashed(path)).collect();
        files.sort();
        files.extend(cafile.and_then(|line| self.paths.of(line)).map(PathBuf::from));
        if files.is_empty() {
            capath.refuse("it has none of the names that `openssl rehash` makes");
        }
        let mut bundle = Vec::new();
        for file in files {
            let read =
                fs::read(&file).map_err(|source| PathError::Unreadable { path: file, source });
            bundle.extend(capath.accept(read)?);
            bundle.push(b'\n');
        }
        Some(bundle)
    }
}

/// Returns, in PEM form, the intermediate certificates between a single certificate and a root.
fn intermediates(own: &[u8], authorities: &[u8]) -> Option<String> {
    let parse = |pem| {
        let all = CertificateDer::pem_slice_iter(pem).flatten();
        all.filter_map(|der| Some((Certificate::from_der(&der).ok()?, der))).collect::<Vec<_>>()
    };
    let own = parse(own);
    let mut authorities = parse(authorities);
    authorities
        .retain(|(each, _)| each.tbs_certificate().issuer() != each.tbs_certificate().subject());
    let [(mut last, _)] = <[_; 1]>::try_from(own).ok()?;
    let mut text = String::new();
    while let Some(at) = (authorities.iter())
        .position(|(each, _)| each.tbs_certificate().subject() == last.tbs_certificate().issuer())
    {
        let (next, der) = authorities.swap_remove(at);
        text.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in der.chunks(PEM_LINE_BYTES) {
            text.extend([&*BASE64_STANDARD.encode(line), "\n"]);
        }
        text.push_str("-----END CERTIFICATE-----\n");
        last = next;
    }
    Some(text).filter(|text| !text.is_empty())
}

/// Sets the status of a listener's or a bridge's TLS version line.
pub fn classify_tls_version(line: &ConfLine) {
    match line.word() {
        "tlsv1.2" => line.not_needed("batonmq speaks TLS 1.2 and 1.3"),
        "tlsv1" | "tlsv1.1" => line.unsupported("a peer needs TLS 1.2 or 1.3"),
        "tlsv1.3" => line.refuse("TLS 1.2 cannot be turned off; remove it if 1.2 will do"),
        _ => line.refuse("its value must be tlsv1.3, tlsv1.2 or tlsv1.1"),
    }
}

/// Returns whether a file is named like `9d66eef0.0`. OpenSSL trusts no others.
fn is_rehashed(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
    name.is_some_and(|(hash, number)| {
        hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && number.parse::<u32>().is_ok()
    })
}
