//! Writes the probes' programs in the Low IR, so that they try the very kernels that users get.

use serde_json::{Value as Json, json};

/// `offset` plus each axis times its stride.
pub fn index(offset: usize, strides: &[(usize, usize)]) -> Json {
    let terms: Vec<_> =
        strides.iter().map(|(stride, axis)| json!([stride, {"axis": axis}])).collect();
    json!({"offset": offset, "terms": terms})
}

/// The product of the first two values, summed along axis 3.
pub fn contract(precision: &str) -> Json {
    json!({"contract": {"axis": 3, "a": 0, "b": 1, "precision": precision}})
}

/// One kernel, which stores some of its `values`, each at an index, in the last of its `buffers`.
pub fn program(
    (family, axes): (&str, &[usize]),
    buffers: &[(&str, usize)],
    values: Json,
    stored: impl IntoIterator<Item = (usize, Json)>,
) -> Json {
    let last = buffers.len() - 1;
    let buffer = |(number, (dtype, len)): (usize, &(&str, usize))| {
        let role = if number == last { "output" } else { "input" };
        json!({"name": number.to_string(), "dtype": dtype, "len": len, "role": role})
    };
    let store = |(value, index)| json!({"operand": last, "index": index, "value": value});
    let stores: Vec<_> = stored.into_iter().map(store).collect();
    let body = json!({"family": family, "axes": axes, "values": values, "stores": stores});
    json!({
        "version": 2,
        "symbols": [],
        "scalars": 0,
        "buffers": buffers.iter().enumerate().map(buffer).collect::<Vec<_>>(),
        "kernels": [{"name": "probe", "operands": (0..=last).collect::<Vec<_>>(), "bodies": [body]}],
    })
}

pub fn bytes<T: bytemuck::Pod>(numbers: &[T]) -> Vec<u8> {
    bytemuck::cast_slice(numbers).to_vec()
}

pub fn numbers<T: bytemuck::Pod>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}

/// Bits that look random, and are the same in every run.
pub fn scrambled(number: usize) -> u64 {
    let mixed = (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 8
}

/// Whether the floats in `bytes` are NaN, infinite or `within` a distance where `expected` is.
pub fn agree(bytes: &[u8], expected: &[f32], within: f32) -> bool {
    let is_close = |(got, wanted): (f32, &f32)| {
        got == *wanted || (got - wanted).abs() <= within || (got.is_nan() && wanted.is_nan())
    };
    numbers(bytes).into_iter().zip(expected).all(is_close)
}
