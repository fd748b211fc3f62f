//! The upgrade of a version 1 program infers what version 2 states, and trusts nothing.

use proptest::prelude::*;
use serde_json::{Value as Json, json};
use torch_webgpu::ir::{Body, Mask, Precision, Program, Size, Softmax, Value};

use crate::ir::{assert_refused_or_valid, damaged, preprocessed_and_fused};
use crate::support::{self, bytes, index};

/// The program in the words of version 1. It must have no contraction.
fn in_version_1(program: &Json) -> Json {
    let text = program.to_string().replace(r#"{"reduce":"#, r#"{"fold":"#);
    let mut old: Json = serde_json::from_str(&text.replace("preprocessing", "setup")).unwrap();
    old["version"] = json!(1);
    for kernel in old["kernels"].as_array_mut().unwrap() {
        let mut bodies = kernel.as_object_mut().unwrap().remove("bodies").unwrap();
        kernel["body"] = bodies.as_array_mut().unwrap().remove(0);
        kernel["beside"] = bodies;
    }
    old
}

fn plain_programs() -> [Json; 6] {
    [
        support::multiply_add(8),
        support::softmax(3, 8),
        support::cumulative_sum(3, 8),
        support::ranks(2, 5),
        support::scatter(8),
        preprocessed_and_fused(),
    ]
}

/// A norm of `x`, and two products of the result, the second with its factors swapped.
fn gate_and_up([x, gate, up]: [&str; 3]) -> Json {
    let weight = index(&[(8, 2), (1, 3)]);
    let values = json!([
        {"load": [0, index(&[(1, 3)])]}, {"apply": ["mul", [0, 0]]}, {"fold": ["add", 1]},
        {"apply": ["div", [0, 2]]}, {"cast": [x, 3]},
        {"load": [1, weight]}, {"apply": ["mul", [4, 5]]}, {"fold": ["add", 6]},
        {"load": [2, weight]}, {"apply": ["mul", [8, 4]]}, {"fold": ["add", 9]},
        {"apply": ["mul", [7, 10]]},
    ]);
    let buffers = [(x, 8), (gate, 64), (up, 64), ("f32", 8)];
    in_version_1(&support::program("matmul", &[1, 1, 8, 8], &buffers, values, index(&[(1, 2)])))
}

/// Its weight, v9, is the score where `test` holds and otherwise `hidden`. `sums` follow it.
fn attention([q, k, v]: [&str; 3], test: Json, hidden: f32, sums: Json) -> Json {
    let at = |along, across| index(&[(4, along), (1, across)]);
    let mut values = json!([
        {"load": [0, at(1, 3)]}, {"load": [1, at(4, 3)]}, {"attend": ["dot", [0, 1]]},
        {"load": [2, at(4, 2)]}, {"index": index(&[(1, 1)])}, {"index": index(&[(1, 4)])},
        {"const": ["f32", hidden.to_bits()]}, {"const": ["f32", 0]}, {"apply": test},
        {"select": [8, 2, 6]},
    ]);
    let attend = |sum: &Json| json!({"attend": sum});
    values.as_array_mut().unwrap().extend(sums.as_array().unwrap().iter().map(attend));
    let buffers = [q, k, v, "f32"].map(|dtype| (dtype, 20));
    in_version_1(&support::program("attention", &[1, 5, 4, 4, 5], &buffers, values, at(1, 2)))
}

fn causal(dtypes: [&str; 3]) -> Json {
    let sums = json!([["total", [9]], ["softened", [9, 3]]]);
    attention(dtypes, json!(["le", [5, 4]]), f32::NEG_INFINITY, sums)
}

fn upgraded(old: &Json) -> Body<Size> {
    Program::decode(&bytes(old)).unwrap().kernels.remove(0).bodies.remove(0)
}

fn precisions(body: &Body<Size>) -> Vec<Precision> {
    let precision = |value: &Value<Size>| match value {
        Value::Contract(found) => Some(found.precision),
        Value::Softmax(_, Softmax::Contract { precision, .. }) => Some(*precision),
        _ => None,
    };
    body.values.iter().filter_map(precision).collect()
}

#[test]
fn a_program_without_contractions_only_changes_its_words() {
    for program in plain_programs() {
        let text = |program| Program::decode(&bytes(program)).unwrap().to_string();
        assert_eq!(text(&in_version_1(&program)), text(&program));
    }
}

#[test]
fn each_product_becomes_a_contraction_and_a_norm_stays_a_reduction() {
    let body = upgraded(&gate_and_up(["f32"; 3]));
    assert!(matches!(body.values[2], Value::Reduce(..)));
    assert!(matches!(body.values[7], Value::Contract(found) if (found.a, found.b) == (4, 5)));
    assert!(matches!(body.values[10], Value::Contract(found) if (found.a, found.b) == (4, 8)));
}

#[test]
fn a_contraction_may_round_only_to_what_its_operands_are() {
    use Precision::{Bf16, Exact, F16};
    for (dtypes, of_gemm, of_attention) in [
        (["f32", "f32", "f32"], [Exact, Exact], [Exact, Exact]),
        (["f16", "f16", "f16"], [F16, F16], [F16, F16]),
        (["bf16", "bf16", "bf16"], [Bf16, Bf16], [Bf16, Bf16]),
        (["f16", "f16", "bf16"], [F16, Exact], [F16, Exact]),
        (["f16", "f32", "f16"], [Exact, F16], [Exact, Exact]),
    ] {
        assert_eq!(precisions(&upgraded(&gate_and_up(dtypes))), of_gemm, "{dtypes:?}");
        assert_eq!(precisions(&upgraded(&causal(dtypes))), of_attention, "{dtypes:?}");
    }
}

#[test]
fn a_select_that_hides_keys_becomes_the_mask() {
    let none = Mask::default();
    let (softmax, plain) = (("softened", f32::NEG_INFINITY), ("weighted", 0.0));
    for (test, (part, hidden), mask) in [
        (json!(["le", [5, 4]]), softmax, Mask { last: Some(4), ..none }),
        (json!(["le", [4, 5]]), plain, Mask { first: Some(4), ..none }),
        (json!(["lt", [5, 4]]), plain, Mask { keep: Some(8), ..none }),
        (json!(["le", [5, 5]]), softmax, Mask { keep: Some(8), ..none }),
        (json!(["le", [2, 7]]), softmax, none),
        (json!(["le", [5, 4]]), ("softened", 0.0), none),
        (json!(["le", [5, 4]]), ("weighted", f32::NEG_INFINITY), none),
    ] {
        let body = upgraded(&attention(["f32"; 3], test.clone(), hidden, json!([[part, [9, 3]]])));
        let weight = if mask == none { 9 } else { 2 };
        assert_eq!((body.mask, body.values[10].arguments()), (mask, vec![weight, 3]), "{test}");
    }
}

#[test]
fn a_softmax_may_list_its_output_twice() {
    let sums = json!([["softened", [9, 3]], ["softened", [9, 3]]]);
    let body = upgraded(&attention(["f32"; 3], json!(["le", [5, 4]]), 0.0, sums));
    assert_eq!(body.values[11].arguments(), [10]);
}

#[test]
fn neither_version_takes_the_words_of_the_other() {
    for (mut program, version) in [(causal(["f32"; 3]), 2), (support::softmax(3, 8), 1)] {
        program["version"] = json!(version);
        let message = Program::decode(&bytes(&program)).unwrap_err().to_string();
        assert!(message.contains("unknown") && message.contains("Fix:"), "{message}");
    }
}

fn examples() -> Vec<Json> {
    let backward = attention(["f32"; 3], json!(["le", [4, 5]]), 0.0, json!([["weighted", [9, 3]]]));
    let inferred = [gate_and_up(["f16"; 3]), causal(["f16"; 3]), backward];
    inferred.into_iter().chain([in_version_1(&preprocessed_and_fused())]).collect()
}

proptest! {
    #![proptest_config(crate::cases(1500))]

    #[test]
    fn a_damaged_old_program_is_refused_or_gives_valid_shaders(program in damaged(examples())) {
        assert_refused_or_valid(&program);
    }
}
