//! Every family at random sizes against plain Rust, with pages so small that most are split.

pub mod ranges;

use std::sync::{LazyLock, Mutex};

use proptest::prelude::*;
use serde_json::{Value as Json, json};
use torch_webgpu::runtime::{Argument, Call, Error, Executable, Runtime, Settings};

use crate::support::{self, bytes};

static RUNTIMES: LazyLock<[Mutex<Runtime>; 2]> = LazyLock::new(|| {
    let usual = Settings::from_environment().unwrap();
    let cramped =
        Settings { baseline: true, checked: true, page_bytes: Some(1024), ..usual.clone() };
    [usual, cramped].map(|settings| Mutex::new(Runtime::open(&settings).unwrap()))
});

fn run_on(
    runtime: usize,
    program: &Json,
    inputs: &[&[f32]],
    len: usize,
) -> Result<Vec<f32>, Error> {
    let mut output = vec![f32::NAN; len];
    let mut arguments: Vec<_> =
        inputs.iter().map(|input| Argument::Read(bytemuck::cast_slice(input))).collect();
    arguments.push(Argument::Write(bytemuck::cast_slice_mut(&mut output)));
    let call = Call { symbols: &[], scalars: &[], arguments };
    RUNTIMES[runtime].lock().unwrap().run(&Executable::decode(&bytes(program))?, call)?;
    Ok(output)
}

fn assert_gives(program: &Json, inputs: &[&[f32]], expected: &[f32], tolerance: f32) {
    for runtime in 0..RUNTIMES.len() {
        let got = run_on(runtime, program, inputs, expected.len()).unwrap();
        for (place, (got, expected)) in got.iter().zip(expected).enumerate() {
            let is_close = (got - expected).abs() <= tolerance * expected.abs();
            assert!(is_close, "runtime {runtime} has {got} at {place}, not {expected}");
        }
    }
}

/// Small whole numbers, whose sums and products are exact in any order.
fn numbers(len: usize, seed: usize) -> Vec<f32> {
    (0..len)
        .map(|place| ((place + seed).wrapping_mul(2_654_435_761) >> 9) % 11)
        .map(|n| n as f32)
        .collect()
}

proptest! {
    #![proptest_config(crate::cases(6))]

    #[test]
    fn maps(len in 1..5000usize) {
        let (x, y) = (numbers(len, 1), numbers(len, 2));
        let expected: Vec<f32> = x.iter().zip(&y).map(|(x, y)| x * y + x).collect();
        assert_gives(&support::multiply_add(len as i64), &[&x, &y], &expected, 0.0);
    }

    #[test]
    fn reductions(rows in 1..9usize, len in 1..3000usize) {
        let x = numbers(rows * len, 3);
        let softmax = |row: &[f32]| {
            let total: f64 = row.iter().map(|x| f64::from(*x).exp()).sum();
            row.iter().map(|x| (f64::from(*x).exp() / total) as f32).collect::<Vec<_>>()
        };
        let expected: Vec<f32> = x.chunks(len).flat_map(softmax).collect();
        // One rounding for each level of a sum of up to 3,000 terms, and a few for exp and div.
        assert_gives(&support::softmax(rows as i64, len as i64), &[&x], &expected, 16.0 * f32::EPSILON);
    }

    #[test]
    fn scans(rows in 1..9usize, len in 1..3000usize) {
        let x = numbers(rows * len, 4);
        let mut expected = x.clone();
        for row in expected.chunks_mut(len) {
            (1..len).for_each(|place| row[place] += row[place - 1]);
        }
        assert_gives(&support::cumulative_sum(rows as i64, len as i64), &[&x], &expected, 0.0);
    }

    #[test]
    fn sorts(rows in 1..4usize, len in 1..500usize) {
        let x = numbers(rows * len, 5);
        let rank = |row: &[f32], own: usize| (0..len).filter(|other| (row[*other], *other) < (row[own], own)).count();
        let expected: Vec<f32> = x.chunks(len).flat_map(|row| (0..len).map(|own| rank(row, own) as f32)).collect();
        assert_gives(&support::ranks(rows as i64, len as i64), &[&x], &expected, 0.0);
    }

    #[test]
    fn matmuls(rows in 1..50usize, columns in 1..50usize, inner in 1..90usize) {
        let (left, right) = (numbers(rows * inner, 6), numbers(columns * inner, 7));
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let expected: Vec<f32> = left.chunks(inner).flat_map(|a| right.chunks(inner).map(|b| dot(a, b))).collect();
        let program = support::linear(rows as i64, columns as i64, inner as i64);
        assert_gives(&program, &[&left, &right], &expected, 0.0);
    }

    #[test]
    fn scatters(places in (1..3000usize).prop_flat_map(|len| Just((0..len).collect::<Vec<_>>()).prop_shuffle())) {
        let x = numbers(places.len(), 8);
        let mut expected = x.clone();
        places.iter().zip(&x).for_each(|(place, x)| expected[*place] = *x);
        let places: Vec<f32> = places.iter().map(|place| *place as f32).collect();
        assert_gives(&support::scatter(x.len() as i64), &[&places, &x], &expected, 0.0);
    }
}

#[test]
fn a_bad_index_is_an_error_and_the_next_call_works() {
    let scatter = |places: &[f32]| run_on(0, &support::scatter(2), &[places, &[5.0, 6.0]], 2);
    assert!(matches!(scatter(&[0.0, 2.0]), Err(Error::IndexOutOfRange)));
    assert_eq!(scatter(&[1.0, 0.0]).unwrap(), [6.0, 5.0]);
}

#[test]
fn a_program_that_reaches_outside_its_buffer_reads_the_edge() {
    let mut program = support::multiply_add(3);
    program["kernels"][0]["bodies"][0]["values"][1]["load"][1]["offset"] = json!(1_000_000);
    assert_gives(&program, &[&[1.0, 2.0, 3.0], &[0.0, 0.0, 9.0]], &[10.0, 20.0, 30.0], 0.0);
}

#[test]
fn a_buffer_of_the_wrong_size_is_refused() {
    let result = run_on(0, &support::multiply_add(3), &[&[1.0; 3], &[1.0; 2]], 3);
    assert!(matches!(result, Err(Error::Arguments(_))));
}
