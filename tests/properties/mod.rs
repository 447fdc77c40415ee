//! Properties of the parts that have no I/O, on generated input.
//!
//! Every run tries the same cases. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` ask for others.

mod decode;
mod encode;
mod matching;
mod packets;
mod records;
mod text;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

fn config() -> ProptestConfig {
    let config = ProptestConfig::default();
    let rng_seed = match config.rng_seed {
        RngSeed::Random => RngSeed::Fixed(1883),
        chosen => chosen,
    };
    ProptestConfig { rng_seed, failure_persistence: None, ..config }
}

fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..=most)
}

/// The same bytes with a few changed, added or removed.
fn mutated(original: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), prop::sample::select(vec![0, 1, 0x7f, 0x80, 0xff])];
    let edits = prop::collection::vec((any::<Index>(), byte, 0..4), 1..4);
    (original, edits).prop_map(|(mut bytes, edits)| {
        for (place, byte, kind) in edits {
            let at = place.index(bytes.len() + 1);
            match kind {
                _ if at == bytes.len() => bytes.push(byte),
                0 => bytes.insert(at, byte),
                1 => {
                    bytes.remove(at);
                }
                _ => bytes[at] = byte,
            }
        }
        bytes
    })
}
