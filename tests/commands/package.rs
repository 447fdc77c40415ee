use super::common::{assert_says, succeed};
use crate::support::tools::{program, repository};
use std::fs;
use std::process::Command;

#[test]
fn debian_package_holds_a_working_binary_valid_settings_and_a_sound_unit() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    let mut analyze = program("systemd-analyze");
    let mut build = Command::new(repository("scripts/build-deb"));
    build.args(["--binary", env!("CARGO_BIN_EXE_batonmq"), "--out"]).arg(folder.path());
    // The source need not be a git checkout, and a debug build is slow to compress.
    build.envs([("DEBFULLNAME", "Tests"), ("DEBEMAIL", "tests@example.org")]);
    build.envs([("SOURCE_DATE_EPOCH", "1700000000"), ("DPKG_DEB_COMPRESSOR_TYPE", "none")]);
    let package = succeed(&mut build);
    let package = package.trim_end();

    let fields = succeed(program("dpkg-deb").args(["--field", package]));
    assert_says(&fields, &["Version: ", env!("CARGO_PKG_VERSION"), "Depends: libc6 (>= "]);
    succeed(program("dpkg-deb").args(["--raw-extract", package]).arg(&root));
    succeed(Command::new("md5sum").args(["--check", "DEBIAN/md5sums"]).current_dir(&root));
    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap();
    assert_says(&read("usr/share/bash-completion/completions/batonmq"), &["delete-session"]);

    let settings = root.join(read("DEBIAN/conffiles").trim_matches(['/', '\n']));
    let mut check = Command::new(root.join("usr/bin/batonmq"));
    succeed(check.args(["check", "--config"]).arg(settings).arg("--data-dir").arg(folder.path()));

    // systemd looks for the unit's programs, so it is shown where they are.
    let unit = folder.path().join("batonmq.service");
    let text = read("lib/systemd/system/batonmq.service");
    fs::write(&unit, text.replace("=/usr/bin/", &format!("={}/usr/bin/", root.display()))).unwrap();
    let verified = analyze.arg("verify").arg(&unit).output().unwrap();
    let complaints = String::from_utf8_lossy(&verified.stderr);
    assert!(verified.status.success() && !complaints.contains("batonmq"), "{complaints}");
    let exposure = ["security", "--offline=true", "--threshold=15"];
    succeed(program("systemd-analyze").args(exposure).arg(&unit));
}
