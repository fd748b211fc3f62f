//! Finds out whether quotients at and next to whole numbers are the nearest floats, so that they
//! truncate as the CPU's do. Division may be 2.5 units off, and `fma` need not be fused.

use std::ops::Div;

use serde_json::json;

use super::programs::{bytes, index, numbers, program, scrambled};
use super::trial::Trial;
use crate::runtime::Error;
use crate::target::Target;

/// An odd number, so that a thread takes one and the shader is short.
const COUNT: usize = 1023;

/// A whole quotient, a divisor, and the last places by which the dividend misses their product.
fn case(number: usize) -> (f64, f64, i32) {
    let (quotient, bits) = ((scrambled(number) % 255 + 1) as f64, scrambled(COUNT + number));
    match number % 4 {
        3 => (quotient, (bits % 4095 + 1) as f64, 0),
        rest => (quotient, bits as f64 / 1e15, rest as i32 - 1),
    }
}

pub fn in_f32(target: &Target) -> Result<Trial, Error> {
    let pair = |(quotient, divisor, miss): (f64, f64, i32)| {
        let product = (quotient as f32 * divisor as f32).to_bits();
        (f32::from_bits(product.wrapping_add_signed(miss)), divisor as f32)
    };
    trial("f32", (0..COUNT).map(case).map(pair).unzip(), target)
}

pub fn in_f64(target: &Target) -> Result<Trial, Error> {
    let pair = |(quotient, divisor, miss): (f64, f64, i32)| {
        (f64::from_bits((quotient * divisor).to_bits().wrapping_add_signed(miss.into())), divisor)
    };
    trial("f64", (0..COUNT).map(case).map(pair).unzip(), target)
}

fn trial<T: bytemuck::Pod + Div<Output = T> + PartialEq>(
    dtype: &str,
    (tops, bottoms): (Vec<T>, Vec<T>),
    target: &Target,
) -> Result<Trial, Error> {
    let at = index(0, &[(1, 0)]);
    let values = json!([{"load": [0, at]}, {"load": [1, at]}, {"apply": ["div", [0, 1]]}]);
    let program = program(("map", &[COUNT]), &[(dtype, COUNT); 3], values, [(2, at)]);
    let expected: Vec<T> = tops.iter().zip(&bottoms).map(|(a, b)| *a / *b).collect();
    let inputs = vec![bytes(&tops), bytes(&bottoms)];
    Trial::of_program(&program, target, inputs, move |got| numbers::<T>(got) == expected)
}
