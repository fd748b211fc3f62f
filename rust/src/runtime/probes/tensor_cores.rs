//! Tries GEMM and flash attention on tensor cores against the host's arithmetic, and turns off
//! what they get wrong: a dtype, access to a fragment's elements, or the tensor cores themselves.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::fragment_layouts;
use super::programs::{agree, bytes, contract, index, program, scrambled};
use super::trial::{Trial, all_pass};
use crate::runtime::{Error, Gpu, Settings};
use crate::target::{FragmentLayouts, Target, TensorCores};

/// What tensor cores that work can do beyond multiplying float16.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extras {
    pub bfloat16: bool,
    pub rounds_bfloat16: bool,
    pub float32: bool,
    pub layouts: Option<FragmentLayouts>,
}

/// Numbers whose sums and products are exact.
const NUMBERS: [f32; 5] = [-1.0, -0.5, 0.0, 0.5, 1.0];

struct Dtype {
    name: &'static str,
    /// Those of [`NUMBERS`].
    bits: [u16; 5],
    /// The distance from one to the next number.
    epsilon: f32,
}

const F16: Dtype =
    Dtype { name: "f16", bits: [0xbc00, 0xb800, 0, 0x3800, 0x3c00], epsilon: 1.0 / 1024.0 };
const BF16: Dtype =
    Dtype { name: "bf16", bits: [0xbf80, 0xbf00, 0, 0x3f00, 0x3f80], epsilon: 1.0 / 128.0 };

/// `None` if the target has no tensor cores that work.
pub fn proven(gpu: &Gpu, target: &Target, settings: &Settings) -> Result<Option<Extras>, Error> {
    let Some(claimed) = target.tensor_cores else { return Ok(None) };
    let has_layouts = gpu.takes_spirv() && claimed.may_have_layouts();
    let mut layouts = if has_layouts { fragment_layouts::find(gpu, claimed)? } else { None };
    if let Some(layouts) = layouts.as_mut().filter(|_| settings.injects("wrong-layouts")) {
        layouts.accumulator.lanes.swap(0, 1);
    }
    let with = |cores| Target { tensor_cores: Some(cores), ..target.clone() };
    // A sound driver passes at the first attempt, so start-up compiles only what kernels will use.
    for layouts in layouts.map(Some).into_iter().chain([None]) {
        let target = with(TensorCores { layouts, ..claimed });
        let in_bf16 = if claimed.bfloat16 { trials(&target, &BF16)? } else { Vec::new() };
        let trusting = with(TensorCores { layouts, rounds_bfloat16: true, ..claimed });
        let rounding = Vec::from_iter(claimed.bfloat16.then(|| rounding(&trusting)).transpose()?);
        let in_f32 = Vec::from_iter(claimed.float32.then(|| float32(&target)).transpose()?);
        let lists = [trials(&target, &F16)?, in_bf16, rounding, in_f32];
        if let [true, true, rounds, is_exact] = all_pass(gpu, lists)? {
            let (bfloat16, float32) = (claimed.bfloat16, claimed.float32 && is_exact);
            let rounds_bfloat16 = bfloat16 && rounds;
            return Ok(Some(Extras { bfloat16, rounds_bfloat16, float32, layouts }));
        }
    }
    // bfloat16 gains more than the layouts do, so it is given up last.
    if claimed.bfloat16 {
        return proven(gpu, &with(TensorCores { bfloat16: false, ..claimed }), settings);
    }
    Ok(None)
}

/// Between them they load both operands in both orders, and take several steps each.
fn trials(target: &Target, dtype: &Dtype) -> Result<Vec<Trial>, Error> {
    let trials = vec![gemm(target, dtype)?, attention(target, dtype)?];
    debug_assert!(trials.iter().all(Trial::uses_tensor_cores), "a trial would prove nothing");
    Ok(trials)
}

fn operand(dtype: &Dtype, len: usize, seed: usize) -> (Vec<f32>, Vec<u8>) {
    let choices = (0..len).map(|place| scrambled((seed << 20) + place) as usize % NUMBERS.len());
    let (numbers, bits): (Vec<_>, Vec<_>) =
        choices.map(|choice| (NUMBERS[choice], dtype.bits[choice])).unzip();
    (numbers, bytes(&bits))
}

/// `a.T @ b`.
fn gemm(target: &Target, dtype: &Dtype) -> Result<Trial, Error> {
    let (side, depth) = (64, 384);
    let [(a, a_bits), (b, b_bits)] = [0, 1].map(|seed| operand(dtype, side * depth, seed));
    let values = json!([
        {"load": [0, index(0, &[(1, 1), (side, 3)])]}, {"load": [1, index(0, &[(1, 2), (side, 3)])]},
        contract(dtype.name),
    ]);
    let buffers = [(dtype.name, a.len()), (dtype.name, b.len()), ("f32", side * side)];
    let stored = [(2, index(0, &[(side, 1), (1, 2)]))];
    let program = program(("gemm", &[1, side, side, depth]), &buffers, values, stored);
    let element =
        |at: usize| (0..depth).map(|k| a[k * side + at / side] * b[k * side + at % side]).sum();
    let expected: Vec<f32> = (0..side * side).map(element).collect();
    // Tensor cores need not round as IEEE does. An element out of place costs a quarter or more.
    let within = (depth * depth) as f32 * f32::EPSILON;
    let is_right = move |got: &[u8]| agree(got, &expected, within);
    Trial::of_program(&program, target, vec![a_bits, b_bits], is_right)
}

/// `[x, 1] @ [1, y].T`, where 1 is the identity. That is `x + y.T`, unless an operand loses bits.
fn float32(target: &Target) -> Result<Trial, Error> {
    let (side, depth) = (32, 64);
    let number = |place: usize| (scrambled(place) % (1 << 23)) as f32;
    let [a, b] = [0, 1].map(|half| {
        let element = |at: usize| match (at / depth, at % depth) {
            (_, k) if k / side == half => number(at),
            (row, k) => f32::from(k % side == row),
        };
        (0..side * depth).map(element).collect::<Vec<_>>()
    });
    let sum = |[row, column]: [usize; 2]| a[row * depth + column] + b[column * depth + side + row];
    let expected: Vec<f32> = (0..side * side).map(|at| sum([at / side, at % side])).collect();
    let along_k = |own| index(0, &[(depth, own), (1, 3)]);
    let values = json!([{"load": [0, along_k(1)]}, {"load": [1, along_k(2)]}, contract("exact")]);
    let buffers = [a.len(), b.len(), expected.len()].map(|len| ("f32", len));
    let stored = [(2, index(0, &[(side, 1), (1, 2)]))];
    let program = program(("gemm", &[1, side, side, depth]), &buffers, values, stored);
    let is_right = move |got: &[u8]| agree(got, &expected, 0.0);
    let trial = Trial::of_program(&program, target, vec![bytes(&a), bytes(&b)], is_right)?;
    debug_assert!(trial.uses_tensor_cores(), "it would prove nothing");
    Ok(trial)
}

/// Floats that an epilogue adds to a product of zeros, and rounds to bfloat16.
fn rounding(target: &Target) -> Result<Trial, Error> {
    let side = 32;
    let highs = [0x3f80, 0x3f81, 0xc2fe, 0xc2ff, 0x0080, 0x7f7f, 0xff7f];
    let finite = highs.into_iter().flat_map(|high: u32| {
        [0, 0x7fff, 0x8000, 0x8001].map(|low| {
            let is_up = low > 0x8000 || low == 0x8000 && high % 2 == 1;
            [high << 16 | low, (high + u32::from(is_up)) << 16].map(f32::from_bits)
        })
    });
    let special = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN].map(|each| [each; 2]);
    let (given, expected): (Vec<f32>, Vec<f32>) =
        finite.chain(special).cycle().take(side * side).map(|[x, y]| (x, y)).unzip();
    let at = |down, across| index(0, &[(side, down), (1, across)]);
    let values = json!([
        {"load": [0, at(1, 3)]}, {"load": [0, at(2, 3)]}, contract("bf16"),
        {"load": [1, at(1, 2)]}, {"apply": ["add", [2, 3]]}, {"cast": ["bf16", 4]},
    ]);
    let buffers = ["bf16", "f32", "f32"].map(|dtype| (dtype, side * side));
    let program = program(("gemm", &[1, side, side, side]), &buffers, values, [(5, at(1, 2))]);
    let inputs = vec![vec![0; 2 * side * side], bytes(&given)];
    let trial = Trial::of_program(&program, target, inputs, move |got| agree(got, &expected, 0.0))?;
    debug_assert!(trial.uses_tensor_cores(), "it would prove nothing");
    Ok(trial)
}

/// Causal `softmax(queries @ keys.T) @ values`, in which a mask also drops every third key.
fn attention(target: &Target, dtype: &Dtype) -> Result<Trial, Error> {
    let (len, width) = (128, 16);
    let operands = [2, 3, 4].map(|seed| operand(dtype, len * width, seed));
    let at = |along, across| index(0, &[(width, along), (1, across)]);
    let values = json!([
        {"load": [0, at(1, 3)]}, {"load": [1, at(4, 3)]}, contract(dtype.name),
        {"load": [2, at(4, 2)]}, {"softmax": [2, {"contract": {"b": 3, "precision": dtype.name}}]},
        {"softmax": [2, "row_sum"]}, {"apply": ["div", [4, 5]]},
        {"index": index(0, &[(1, 1)])}, {"load": [3, index(0, &[(1, 4)])]},
    ]);
    let keep: Vec<u8> = (0..len).map(|key| u8::from(key % 3 != 2)).collect();
    let half = (dtype.name, len * width);
    let buffers = [half, half, half, ("bool", len), ("f32", len * width)];
    let mut program =
        program(("attention", &[1, len, width, width, len]), &buffers, values, [(6, at(1, 2))]);
    program["kernels"][0]["bodies"][0]["mask"] = json!({"last": 7, "keep": 8});
    let [queries, keys, values] = operands.each_ref().map(|operand| operand.0.chunks(width));
    let mut expected = Vec::new();
    for (row, query) in queries.enumerate() {
        let weight = |(key, keep): (&[f32], &u8)| {
            f32::from(*keep) * key.iter().zip(query).map(|(a, b)| a * b).sum::<f32>().exp()
        };
        let weights: Vec<f32> = keys.clone().zip(&keep[..=row]).map(weight).collect();
        let row_sum: f32 = weights.iter().sum();
        let mixed = |column: usize| {
            values.clone().zip(&weights).map(|(row, weight)| row[column] * weight).sum::<f32>()
        };
        expected.extend((0..width).map(|column| mixed(column) / row_sum));
    }
    // The weights are rounded to the dtype, perhaps downwards, and no value is larger than one.
    let within = 2.0 * dtype.epsilon;
    let is_right = move |got: &[u8]| agree(got, &expected, within);
    let inputs = operands.into_iter().map(|operand| operand.1).chain([keep]).collect();
    Trial::of_program(&program, target, inputs, is_right)
}
