//! Tries an adapter that is not known to conform on a plain GEMM, before it is preferred.

use serde_json::json;

use super::programs::{agree, bytes, contract, index, program, scrambled};
use super::trial::{Trial, all_pass};
use crate::runtime::{Error, Gpu};

/// It takes workgroup memory, barriers and loops, and has ragged edges.
pub fn passes(gpu: &Gpu) -> Result<bool, Error> {
    let (side, depth) = (37, 50);
    let operand: Vec<f32> = (0..side * depth).map(|place| (scrambled(place) % 9) as f32).collect();
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let rows = || operand.chunks(depth);
    let expected: Vec<f32> = rows().flat_map(|a| rows().map(move |b| dot(a, b))).collect();
    let values = json!([
        {"load": [0, index(0, &[(depth, 1), (1, 3)])]}, {"load": [0, index(0, &[(depth, 2), (1, 3)])]},
        contract("exact"),
    ]);
    let buffers = [("f32", operand.len()), ("f32", expected.len())];
    let stored = [(2, index(0, &[(side, 1), (1, 2)]))];
    let program = program(("gemm", &[1, side, side, depth]), &buffers, values, stored);
    let is_right = move |got: &[u8]| agree(got, &expected, 0.0);
    let target = super::plain(&gpu.target);
    let trial = Trial::of_program(&program, &target, vec![bytes(&operand)], is_right)?;
    all_pass(gpu, [vec![trial]]).map(|[verdict]| verdict)
}
