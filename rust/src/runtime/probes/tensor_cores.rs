//! Tries the cooperative schedules against the host's arithmetic. Their SPIR-V breaks two of
//! Vulkan's rules, for the layout of workgroup arrays and for barriers, and a driver may mind.

use serde_json::json;

use super::programs::{agree, bytes, index, program, scrambled};
use super::trial::Trial;
use crate::runtime::Error;
use crate::target::Target;

/// Numbers whose sums and products are exact, each with its bits as a float16.
const HALVES: [(f32, u16); 5] =
    [(-1.0, 0xbc00), (-0.5, 0xb800), (0.0, 0), (0.5, 0x3800), (1.0, 0x3c00)];

/// Between them they load both kinds of fragment in both layouts, and take several steps each.
pub fn trials(target: &Target) -> Result<Vec<Trial>, Error> {
    let Some(_) = target.tensor_cores else { return Ok(Vec::new()) };
    Ok(vec![product(target)?, attention(target)?])
}

fn factor(len: usize, seed: usize) -> (Vec<f32>, Vec<u8>) {
    let element = |place| HALVES[scrambled((seed << 20) + place) as usize % HALVES.len()];
    let (numbers, bits): (Vec<_>, Vec<_>) = (0..len).map(element).unzip();
    (numbers, bytes(&bits))
}

/// `left.T @ right`.
fn product(target: &Target) -> Result<Trial, Error> {
    let (side, inner) = (64, 384);
    let [(left, left_bits), (right, right_bits)] = [0, 1].map(|seed| factor(side * inner, seed));
    let values = json!([
        {"load": [0, index(0, &[(1, 1), (side, 3)])]}, {"load": [1, index(0, &[(1, 2), (side, 3)])]},
        {"apply": ["mul", [0, 1]]}, {"fold": ["add", 2]},
    ]);
    let buffers = [("f16", left.len()), ("f16", right.len()), ("f32", side * side)];
    let stored = [(3, index(0, &[(side, 1), (1, 2)]))];
    let program = program(("matmul", &[1, side, side, inner]), &buffers, values, stored);
    let element = |at: usize| {
        (0..inner).map(|k| left[k * side + at / side] * right[k * side + at % side]).sum()
    };
    let expected: Vec<f32> = (0..side * side).map(element).collect();
    let inputs = vec![left_bits, right_bits];
    Trial::of_program(&program, target, inputs, move |got| agree(got, &expected, 0.0))
}

/// `softmax(queries @ keys.T) @ values`.
fn attention(target: &Target) -> Result<Trial, Error> {
    let (len, width) = (128, 16);
    let factors = [2, 3, 4].map(|seed| factor(len * width, seed));
    let at = |along, across| index(0, &[(width, along), (1, across)]);
    let values = json!([
        {"load": [0, at(1, 3)]}, {"load": [1, at(4, 3)]}, {"attend": ["dot", [0, 1]]},
        {"load": [2, at(4, 2)]}, {"attend": ["softened", [2, 3]]}, {"attend": ["total", [2]]},
        {"apply": ["div", [4, 5]]},
    ]);
    let buffers = ["f16", "f16", "f16", "f32"].map(|dtype| (dtype, len * width));
    let program =
        program(("attention", &[1, len, width, width, len]), &buffers, values, [(6, at(1, 2))]);
    let [queries, keys, values] = factors.each_ref().map(|factor| factor.0.chunks(width));
    let mut expected = Vec::new();
    for query in queries {
        let weight = |key: &[f32]| key.iter().zip(query).map(|(a, b)| a * b).sum::<f32>().exp();
        let weights: Vec<f32> = keys.clone().map(weight).collect();
        let total: f32 = weights.iter().sum();
        let mixed = |column: usize| {
            values.clone().zip(&weights).map(|(row, weight)| row[column] * weight).sum::<f32>()
        };
        expected.extend((0..width).map(|column| mixed(column) / total));
    }
    // The weights are rounded to float16, perhaps downwards, and no value is larger than one.
    let is_right = move |got: &[u8]| agree(got, &expected, 2.0 / 1024.0);
    Trial::of_program(&program, target, factors.map(|factor| factor.1).into(), is_right)
}
