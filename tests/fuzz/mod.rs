//! Runs the fuzzer's targets without the fuzzer: on their seeds, and on what it has found.
//!
//! See docs/internals/fuzzing.md.

mod finds;
mod targets;

/// How many damaged copies of each seed are tried.
const MUTATIONS: usize = 50;

#[test]
fn every_seed_is_accepted() {
    for target in targets::ALL {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            assert!((target.run)(seed), "seed {number} of {}", target.name);
        }
    }
}

#[test]
fn damaged_seeds_break_no_target() {
    let mut rng = fastrand::Rng::with_seed(1883);
    for target in targets::ALL {
        for seed in (target.seeds)() {
            for _ in 0..MUTATIONS {
                let mut input = seed.clone();
                input[rng.usize(..seed.len())] = rng.u8(..);
                (target.run)(&input);
            }
        }
    }
}

#[test]
fn script_names_every_target() {
    let names: Vec<_> = targets::ALL.iter().map(|target| target.name).collect();
    assert!(include_str!("../../scripts/fuzz").contains(&names.join(" ")));
}
