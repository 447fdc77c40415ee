//! Runs the target that `FUZZ_TARGET` names under libFuzzer, after writing its seeds to `FUZZ_CORPUS`.

#![no_main]

mod targets;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};
use targets::Target;

/// An input may take this much memory at once, for buffers of a fixed size.
const BASE_BYTES: u64 = 512 << 10;
/// And this much for each of its bytes: a record of three bytes can make a session.
const BYTES_PER_BYTE: u64 = 512;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let found = targets::ALL.iter().find(|target| target.name == name);
    found.unwrap_or_else(|| panic!("no target is called {name:?}"))
});

fn write_seeds() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else { return };
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    let peak_bytes = allocation_counter::measure(|| _ = (TARGET.run)(input)).bytes_max;
    let allowed_bytes = BASE_BYTES + BYTES_PER_BYTE * input.len() as u64;
    assert!(peak_bytes <= allowed_bytes, "{} bytes of input took {peak_bytes}", input.len());
});
