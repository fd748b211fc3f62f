//! Plans over ranges of sizes and offsets, against exact plans.

use std::sync::{LazyLock, Mutex};

use proptest::prelude::*;
use serde_json::{Value as Json, json};
use torch_webgpu::runtime::{
    Argument, Call, Error, Executable, Patience, Runtime, Settings, Storage,
};

use crate::running::{injecting, open};
use crate::support::{self, bytes, index};

/// Primes that stand for the two symbols while a program is written.
pub const M: i64 = 1009;
pub const N: i64 = 1013;

/// Both report an access past a buffer's end. In the second, dispatches run in bursts and large
/// buffers have pages.
static RUNTIMES: LazyLock<[Mutex<Runtime>; 2]> = LazyLock::new(|| {
    let usual = Settings { detects_overruns: true, autotune: Some(false), ..injecting("nothing") };
    let cramped = Settings {
        baseline: true,
        page_bytes: Some(1 << 19),
        longest_work: Some(1 << 18),
        ..usual.clone()
    };
    [usual, cramped].map(|settings| Mutex::new(open(settings)))
});

/// The program with symbols in place of the factors [`M`] and [`N`].
pub fn dynamic(mut program: Json) -> Executable {
    fn replace(json: &mut Json) {
        let divides =
            |prime: &(usize, i64)| json.as_i64().is_some_and(|n| n != 0 && n % prime.1 == 0);
        if let Some((id, prime)) = [(0, M), (1, N)].into_iter().find(divides) {
            *json = json!({"mul": [json.as_i64().unwrap() / prime, {"symbol": id}]});
        }
        match json {
            Json::Array(items) => items.iter_mut().for_each(replace),
            Json::Object(fields) => fields.values_mut().for_each(replace),
            _ => {}
        }
    }
    replace(&mut program);
    program["symbols"] = json!(["m", "n"]);
    Executable::decode(&bytes(&program)).unwrap()
}

/// Queues a call on small whole numbers, whose first input starts at `offset`.
pub fn queue(
    runtime: &mut Runtime,
    executable: &Executable,
    symbols: [i64; 2],
    offset: usize,
) -> Result<Storage, Error> {
    let mut storages = Vec::new();
    for (number, buffer) in executable.program.buffers.iter().enumerate() {
        let len = buffer.len.evaluate(&symbols).unwrap().value as usize;
        let places = 0..len + if number == 0 { offset } else { 0 };
        let numbers = places.map(|at| (((at + number) * 2_654_435_761) >> 9) % 3).map(|n| n as f32);
        storages.push(runtime.upload(bytemuck::cast_slice(&numbers.collect::<Vec<_>>()))?);
    }
    let starts = std::iter::once(4 * offset as u64).chain(std::iter::repeat(0));
    let arguments =
        storages.iter().zip(starts).map(|(each, start)| Argument::Resident(each, start));
    runtime.run(
        executable,
        Call { symbols: &symbols, scalars: &[], arguments: arguments.collect() },
    )?;
    Ok(storages.pop().unwrap())
}

fn read(runtime: &mut Runtime, storage: &Storage) -> Vec<f32> {
    let mut floats = vec![0.0; storage.bytes() as usize / 4];
    runtime.read(storage, bytemuck::cast_slice_mut(&mut floats), Patience::Endless).unwrap();
    floats
}

/// Queues all the calls before it reads any, so each must keep its own parameters.
fn assert_ranged_equals_exact(program: &Json, calls: &[([i64; 2], usize)], tolerance: f32) {
    for runtime in &*RUNTIMES {
        let runtime = &mut *runtime.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let [ranged, exact] = [false, true].map(|is_deterministic| {
            let executable = dynamic(program.clone());
            executable.set_deterministic(is_deterministic);
            let queued =
                calls.iter().map(|call| queue(runtime, &executable, call.0, call.1).unwrap());
            let queued: Vec<_> = queued.collect();
            queued.iter().map(|storage| read(runtime, storage)).collect::<Vec<_>>()
        });
        for ((ranged, exact), call) in ranged.iter().zip(&exact).zip(calls) {
            let is_far = |(a, b): (&f32, &f32)| (a - b).abs() > tolerance * b.abs() || a.is_nan();
            assert_eq!(ranged.iter().zip(exact).position(is_far), None, "at {call:?}");
        }
    }
}

/// `out[i] = x[source]` for `i` below `len`.
fn gather(len: Json, source: Json) -> Json {
    let buffers = [("f32", M * N); 2];
    let mut program =
        support::program("map", &[0], &buffers, json!([{"load": [0, source]}]), index(&[(1, 0)]));
    program["kernels"][0]["bodies"][0]["axes"] = json!([len]);
    program
}

/// Each with its tolerance. Sums of small whole numbers are exact in any order.
fn programs() -> Vec<(Json, f32)> {
    let at = index(&[(1, 0)]);
    let transposed = json!({"offset": 0, "terms": [[1, {"div": [at, M]}], [N, {"mod": [at, M]}]]});
    let reversed = json!({"offset": {"add": [M * N, -1]}, "terms": [[-1, {"axis": 0}]]});
    // For both plans, one rounding for each level of a sum and a few for exp and div.
    let rounding = 32.0 * f32::EPSILON;
    vec![
        (support::multiply_add(M * N), 0.0),
        (gather(json!(M * N), transposed), 0.0),
        (gather(json!(M * N), reversed), 0.0),
        (support::cumulative_sum(M, N), 0.0),
        (support::ranks(M, N), 0.0),
        (support::linear(M, 8, N), 0.0),
        (support::softmax(M, N), rounding),
        (support::attention(1, N, 8), rounding),
    ]
}

proptest! {
    #![proptest_config(crate::cases(1))]

    #[test]
    fn creeping_sizes_and_offsets(
        first in [0..40i64, 9..300],
        steps in prop::collection::vec(([0..2i64, -1..5], 0..9usize), 10),
    ) {
        let calls = steps.into_iter().scan(first, |sizes, (step, offset)| {
            *sizes = [sizes[0] + step[0], sizes[1] + step[1]];
            Some((*sizes, offset))
        });
        let calls: Vec<_> = calls.collect();
        for (program, tolerance) in programs() {
            assert_ranged_equals_exact(&program, &calls, tolerance);
        }
    }
}

#[test]
fn large_kernels_keep_to_their_alignment() {
    let calls = [(260, 4), (264, 8), (268, 12), (265, 8), (266, 5), (272, 7), (276, 16), (280, 24)];
    let calls = calls.map(|(n, offset)| ([64, n], offset));
    assert_ranged_equals_exact(&support::linear(M, 64, N), &calls, 0.0);
}

#[test]
fn an_access_that_leaves_its_buffer_in_part_of_a_range_is_clamped() {
    // It stays inside from a length of 110 on, and so at the top of its range.
    let program = gather(json!(10), json!({"offset": 100, "terms": [[1, {"axis": 0}]]}));
    let calls = [120, 119, 111, 110, 109, 105, 101, 118].map(|n| ([1, n], 0));
    assert_ranged_equals_exact(&program, &calls, 0.0);
}

#[test]
fn an_axis_may_run_empty_inside_a_range() {
    let mut program = support::linear(M, 8, N);
    program["kernels"][0]["bodies"][0]["axes"][3] = json!({"add": [N, -101]});
    let calls = [106, 105, 103, 102, 101].map(|n| ([9, n], 0));
    assert_ranged_equals_exact(&program, &calls, 0.0);
}

#[test]
fn an_offset_past_its_storage_is_refused() {
    let runtime = &mut *RUNTIMES[0].lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let at = index(&[(1, 0)]);
    let copy = support::program("map", &[4], &[("u8", 4); 2], json!([{"load": [0, at]}]), at);
    let executable = Executable::decode(&support::bytes(&copy)).unwrap();
    let [from, to] = [(); 2].map(|()| runtime.upload(&[0; 64]).unwrap());
    for (offset, is_inside) in [(1, true), (2, true), (61, false), (65, false), (u64::MAX, false)] {
        let arguments = vec![Argument::Resident(&from, offset), Argument::Resident(&to, 0)];
        let result = runtime.run(&executable, Call { symbols: &[], scalars: &[], arguments });
        assert_eq!(result.is_ok(), is_inside, "at {offset}");
    }
}
