//! The crate's tests, as one binary since linking wgpu is slow. Most need an adapter.

mod adapters;
mod compat;
mod disk_cache;
mod export;
mod fragment_layouts;
mod ir;
mod overruns;
mod planning;
mod running;
mod runtime;
mod spirv;
mod support;
mod tuner;
mod upgrade;

/// Seeded, so that a failure repeats.
fn cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
