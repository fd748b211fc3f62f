//! One small program of each family, written in the Low IR. Tests and benchmarks share them.

#![allow(dead_code, reason = "each of its users takes only some")]

use serde_json::{Value as Json, json};

/// An index that is a sum of strided axes.
pub fn index(strides: &[(i64, usize)]) -> Json {
    let terms: Vec<Json> =
        strides.iter().map(|(stride, axis)| json!([stride, {"axis": axis}])).collect();
    json!({"offset": 0, "terms": terms})
}

/// A program of one kernel. Its last buffer is the output, and takes the last value at `target`.
pub fn program(
    family: &str,
    axes: &[i64],
    buffers: &[(&str, i64)],
    values: Json,
    target: Json,
) -> Json {
    let last = buffers.len() - 1;
    let buffer = |(number, (dtype, len)): (usize, &(&str, i64))| {
        let role = if number == last { "output" } else { "input" };
        json!({"name": format!("b{number}"), "dtype": dtype, "len": len, "role": role})
    };
    let value = values.as_array().map_or(0, |values| values.len() - 1);
    let store = json!({"operand": last, "index": target, "value": value});
    let body = json!({"family": family, "axes": axes, "values": values, "stores": [store]});
    json!({
        "version": 2,
        "symbols": [],
        "scalars": 0,
        "buffers": buffers.iter().enumerate().map(buffer).collect::<Vec<_>>(),
        "kernels": [{"name": family, "operands": (0..=last).collect::<Vec<_>>(), "bodies": [body]}],
    })
}

pub fn contract(axis: usize, [a, b]: [usize; 2], precision: &str) -> Json {
    json!({"contract": {"axis": axis, "a": a, "b": b, "precision": precision}})
}

pub fn bytes(program: &Json) -> Vec<u8> {
    program.to_string().into_bytes()
}

/// `x * y + x`.
pub fn multiply_add(len: i64) -> Json {
    let at = index(&[(1, 0)]);
    let values = json!([
        {"load": [0, at]}, {"load": [1, at]}, {"apply": ["mul", [0, 1]]}, {"apply": ["add", [2, 0]]},
    ]);
    program("map", &[len], &[("f32", len); 3], values, at)
}

pub fn softmax(rows: i64, len: i64) -> Json {
    let at = index(&[(len, 0), (1, 1)]);
    let values = json!([
        {"load": [0, at]}, {"reduce": ["max", 0]}, {"apply": ["sub", [0, 1]]}, {"apply": ["exp", [2]]},
        {"reduce": ["add", 3]}, {"apply": ["div", [3, 4]]},
    ]);
    program("reduce", &[rows, len], &[("f32", rows * len); 2], values, at)
}

pub fn cumulative_sum(rows: i64, len: i64) -> Json {
    let at = index(&[(len, 0), (1, 1)]);
    let values = json!([{"load": [0, at]}, {"scan": ["add", 0]}]);
    program("scan", &[rows, len], &[("f32", rows * len); 2], values, at)
}

/// The rank of each float in its row, for floats that are not negative.
pub fn ranks(rows: i64, len: i64) -> Json {
    let at = index(&[(len, 0), (1, 1)]);
    let values = json!([{"load": [0, at]}, {"bitcast": 0}, {"rank": 1}, {"cast": ["f32", 2]}]);
    program("sort", &[rows, len], &[("f32", rows * len); 2], values, at)
}

/// `left @ right.T`, as a linear layer has it.
pub fn linear(rows: i64, columns: i64, inner: i64) -> Json {
    let values = json!([
        {"load": [0, index(&[(inner, 1), (1, 3)])]}, {"load": [1, index(&[(inner, 2), (1, 3)])]},
        contract(3, [0, 1], "exact"),
    ]);
    let buffers = [rows * inner, columns * inner, rows * columns].map(|len| ("f32", len));
    program("gemm", &[1, rows, columns, inner], &buffers, values, index(&[(columns, 1), (1, 2)]))
}

/// `out[places[i]] = x[i]`, where the places are floats.
pub fn scatter(len: i64) -> Json {
    let at = index(&[(1, 0)]);
    let values =
        json!([{"load": [0, at]}, {"cast": ["i32", 0]}, {"checked": [1, len]}, {"load": [1, at]}]);
    let target = json!({"offset": 0, "terms": [[1, {"value": [2, len]}]]});
    program("map", &[len], &[("f32", len); 3], values, target)
}

/// `softmax(q @ k.T) @ v` for each head, where all three are `len` by `width`.
pub fn attention(heads: i64, len: i64, width: i64) -> Json {
    let at = |along, across| index(&[(len * width, 0), (width, along), (1, across)]);
    let values = json!([
        {"load": [0, at(1, 3)]}, {"load": [1, at(4, 3)]}, contract(3, [0, 1], "exact"),
        {"load": [2, at(4, 2)]}, {"softmax": [2, {"contract": {"b": 3, "precision": "exact"}}]},
        {"softmax": [2, "row_sum"]}, {"apply": ["div", [4, 5]]},
    ]);
    let buffers = [("f32", heads * len * width); 4];
    program("attention", &[heads, len, width, width, len], &buffers, values, at(1, 2))
}

/// [`attention`] in which a row sees no later key.
pub fn causal_attention(heads: i64, len: i64, width: i64) -> Json {
    let mut program = attention(heads, len, width);
    let body = &mut program["kernels"][0]["bodies"][0];
    body["values"].as_array_mut().expect("it is a list").push(json!({"index": index(&[(1, 1)])}));
    body["mask"] = json!({"last": 7});
    program
}
