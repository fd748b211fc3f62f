//! Finds out whether NaN and infinity survive the shader compiler. Metal's assumes by default that
//! there are none.

use serde_json::json;

use super::programs::{agree, bytes, index, program};
use super::trial::Trial;
use crate::runtime::Error;
use crate::target::Target;

const INFINITY: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;
/// These trials are about the special values, so ordinary ones need only be near.
const NEAR: f32 = 1e-2;

pub fn trials(target: &Target) -> Result<Vec<Trial>, Error> {
    Ok(vec![arithmetic(target)?, masked_softmax(target)?])
}

/// Its ops take a difference, since a compiler knows most about a float that it computed itself.
fn arithmetic(target: &Target) -> Result<Trial, Error> {
    const NUMBERS: [f32; 5] = [0.0, 2.0, INFINITY, -INFINITY, NAN];
    let pairs = NUMBERS.iter().flat_map(|x| NUMBERS.map(|y| (*x, y)));
    let (xs, ys): (Vec<_>, Vec<_>) = pairs.clone().unzip();
    let (at, len) = (index(0, &[(1, 0)]), xs.len());
    let values = json!([
        {"load": [0, at]}, {"load": [1, at]}, {"apply": ["sub", [0, 1]]},
        {"apply": ["is_nan", [2]]}, {"apply": ["eq", [2, 2]]}, {"apply": ["lt", [2, 1]]},
        {"cast": ["f32", 3]}, {"cast": ["f32", 4]}, {"cast": ["f32", 5]},
        {"apply": ["max", [2, 1]]}, {"apply": ["mul", [2, 1]]}, {"apply": ["div", [2, 1]]},
        {"apply": ["exp", [2]]}, {"apply": ["log", [2]]}, {"cast": ["f16", 2]},
        {"apply": ["sqrt", [2]]},
    ]);
    let results = |(x, y): (f32, f32)| {
        let d = x - y;
        let [is_nan, equals_itself, is_less] = [d.is_nan(), !d.is_nan(), d < y].map(f32::from);
        let larger = if d.is_nan() { NAN } else { d.max(y) };
        [is_nan, equals_itself, is_less, larger, d * y, d / y, d.exp(), d.ln(), d, d.sqrt()]
    };
    let expected: Vec<f32> = pairs.flat_map(results).collect();
    let (first, count) = (6, expected.len() / len);
    let stored = (0..count).map(|number| (first + number, index(number, &[(count, 0)])));
    let buffers = [("f32", len), ("f32", len), ("f32", expected.len())];
    let program = program(("map", &[len]), &buffers, values, stored);
    let inputs = vec![bytes(&xs), bytes(&ys)];
    Trial::of_program(&program, target, inputs, move |got| agree(got, &expected, NEAR))
}

/// The built-in exponential alone, on arguments whose results no float32 holds.
pub fn saturation(target: &Target) -> Result<Trial, Error> {
    let sizes = [110.0, 200.0, 1e4, 1e10, 1e30, f32::MAX, INFINITY, NAN];
    let xs: Vec<f32> = sizes.iter().flat_map(|size| [*size, -size]).chain([0.0]).collect();
    let at = index(0, &[(1, 0)]);
    let values = json!([{"load": [0, at]}, {"apply": ["rough_exp", [0]]}]);
    let program = program(("map", &[xs.len()]), &[("f32", xs.len()); 2], values, [(1, at)]);
    let expected: Vec<f32> = xs.iter().map(|x| x.exp()).collect();
    let trusting = Target { exp_saturates: true, ..target.clone() };
    Trial::of_program(&program, &trusting, vec![bytes(&xs)], move |got| agree(got, &expected, 0.0))
}

fn masked_softmax(target: &Target) -> Result<Trial, Error> {
    let rows = [
        ([1.0, -INFINITY, 1.0], [0.5, 0.0, 0.5]),
        ([-INFINITY, -INFINITY, -90.0], [0.0, 0.0, 1.0]),
        ([-INFINITY; 3], [NAN; 3]),
        ([0.0, INFINITY, 1.0], [NAN; 3]),
        ([0.0, NAN, 1.0], [NAN; 3]),
    ];
    let (logits, expected) = (rows.map(|row| row.0).concat(), rows.map(|row| row.1).concat());
    let at = index(0, &[(3, 0), (1, 1)]);
    let values = json!([
        {"load": [0, at]}, {"reduce": ["max", 0]}, {"apply": ["sub", [0, 1]]},
        {"apply": ["exp", [2]]}, {"reduce": ["add", 3]}, {"apply": ["div", [3, 4]]},
    ]);
    let program =
        program(("reduce", &[rows.len(), 3]), &[("f32", logits.len()); 2], values, [(5, at)]);
    Trial::of_program(&program, target, vec![bytes(&logits)], move |got| {
        agree(got, &expected, NEAR)
    })
}
