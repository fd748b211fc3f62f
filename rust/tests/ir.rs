use proptest::prelude::*;
use serde_json::{Value as Json, json};
use torch_webgpu::ir::{Program, Size};
use torch_webgpu::plan::{Config, Plan};
use torch_webgpu::shader::translate;
use torch_webgpu::target::Target;

use crate::support::{self, bytes, contract};

fn refusal(pointer: &str, replacement: Json) -> String {
    let mut program = support::softmax(3, 5);
    *program.pointer_mut(pointer).expect("the pointer is valid") = replacement;
    Program::decode(&bytes(&program)).expect_err("the program is refused").to_string()
}

#[test]
fn an_unknown_version_is_named_whatever_else_it_holds() {
    let message = Program::decode(br#"{"version": 7, "novelty": []}"#).unwrap_err().to_string();
    assert!(message.contains("version 7") && message.contains("Fix:"), "{message}");
}

#[test]
fn each_kind_of_mistake_is_named() {
    let body = "/kernels/0/bodies/0";
    for (pointer, replacement, cause) in [
        (format!("{body}/values/1"), json!({"reduce": ["max", 1]}), "reads a later value"),
        (format!("{body}/values/3"), json!({"apply": ["not", [2]]}), "wrong type"),
        (format!("{body}/values/3"), json!({"apply": ["exp", [1, 2]]}), "number of arguments"),
        (format!("{body}/values/3"), json!({"unpack": [{"int": 0}, 2, 2]}), "no known width"),
        (format!("{body}/values/3"), json!({"unpack": ["f16", 2, 2]}), "wrong type"),
        (format!("{body}/values/0"), json!({"scalar": ["f32", 0]}), "scalar is unknown"),
        (format!("{body}/values/0/load/0"), json!(1), "nothing wrote"),
        (format!("{body}/values/0/load/1/terms/0/1"), json!({"axis": 2}), "unknown axis"),
        (format!("{body}/axes/0"), json!({"symbol": 0}), "unknown symbol"),
        (format!("{body}/family"), json!("map"), "family does not allow"),
        (format!("{body}/stores/0/operand"), json!(0), "writes to an input"),
        (format!("{body}/values/1"), contract(3, [0, 0], "exact"), "family does not allow"),
        ("/kernels/0/bodies".to_owned(), json!([]), "no body"),
        ("/kernels/0/operands/1".to_owned(), json!(0), "operand twice"),
        ("/buffers/1/dtype".to_owned(), json!("i32"), "store has the wrong type"),
    ] {
        let message = refusal(&pointer, replacement);
        assert!(message.contains(cause) && message.contains("Fix:"), "{pointer}: {message}");
    }
}

#[test]
fn attention_is_refused_where_its_kernel_could_not_compute_a_value() {
    for (pointer, replacement) in [
        ("values/0/load/1/terms/1/1", json!({"axis": 4})),
        ("values/3/load/1/terms/1/1", json!({"axis": 1})),
        ("values/2/contract/axis", json!(2)),
        ("values/5", json!({"softmax": [3, "row_sum"]})),
        ("values/5", json!({"softmax": [2, {"contract": {"b": 3, "precision": "f16"}}]})),
        ("values/4/softmax/1/contract", json!({"b": 3, "precision": "exact", "factor": 2})),
        ("values/4/softmax/1/contract", json!({"b": 3, "precision": "exact", "factor": 3})),
        ("values/5", contract(4, [2, 3], "exact")),
        ("values/7/index/terms/0/1", json!({"axis": 4})),
        ("values/7", json!({"cast": ["i32", 2]})),
        ("mask", json!({"first": 0})),
        ("mask", json!({"last": 8})),
        ("mask", json!({"keep": 7})),
        ("stores/0/value", json!(2)),
        ("values/6", json!({"const": ["f32", 0]})),
    ] {
        let mut program = support::causal_attention(2, 5, 4);
        *program["kernels"][0]["bodies"][0].pointer_mut(&format!("/{pointer}")).unwrap() =
            replacement;
        let message = Program::decode(&bytes(&program)).unwrap_err().to_string();
        assert!(message.contains("do not form attention"), "{pointer}: {message}");
    }
}

#[test]
fn a_gemm_contracts_a_row_with_a_column_over_k_and_has_no_mask() {
    for (field, replacement, cause) in [
        ("/values/2", contract(3, [1, 0], "exact"), "do not form a GEMM"),
        ("/values/2", contract(2, [0, 1], "exact"), "do not form a GEMM"),
        ("/values/2", contract(3, [0, 1], "f8"), "unknown variant"),
        ("/values/2", json!({"softmax": [0, "row_max"]}), "family does not allow"),
        ("/mask", json!({"keep": 0}), "does not allow a mask"),
    ] {
        let mut program = support::linear(4, 4, 4);
        let body = &mut program["kernels"][0]["bodies"][0];
        body["mask"] = json!({});
        *body.pointer_mut(field).unwrap() = replacement;
        let message = Program::decode(&bytes(&program)).unwrap_err().to_string();
        assert!(message.contains(cause), "{field}: {message}");
    }
}

/// A preprocessing kernel, and then one of two bodies that read its result.
pub fn preprocessed_and_fused() -> Json {
    let mut program = support::softmax(3, 8);
    let (mut later, output) = (program["kernels"][0].clone(), program["buffers"][1].clone());
    let mut second = later["bodies"][0].clone();
    second["stores"][0]["operand"] = json!(2);
    later["operands"] = json!([1, 2, 3]);
    later["bodies"].as_array_mut().unwrap().push(second);
    (program["buffers"][1]["role"], program["preprocessing"]) = (json!("temporary"), json!(1));
    program["buffers"].as_array_mut().unwrap().extend([output.clone(), output]);
    program["kernels"].as_array_mut().unwrap().push(later);
    program
}

#[test]
fn bodies_share_a_dispatch_and_preprocessing_writes_no_argument() {
    let mut program = preprocessed_and_fused();
    let valid = Program::decode(&bytes(&program)).unwrap();
    let plan = Plan::new(&valid, &[], &Target::BASELINE, &Config::default()).unwrap();
    assert_eq!(plan.dispatches().count(), 2);
    program["preprocessing"] = json!(2);
    let message = Program::decode(&bytes(&program)).unwrap_err().to_string();
    assert!(message.contains("preprocessing writes to an argument"), "{message}");
}

#[test]
fn a_sort_too_large_to_page_is_refused() {
    for axes in [[i32::MAX, i32::MAX], [5, 1 << 28]] {
        let mut program = support::ranks(2, 5);
        program["kernels"][0]["bodies"][0]["axes"] = json!(axes);
        let valid = Program::decode(&bytes(&program)).unwrap();
        let plan = Plan::new(&valid, &[], &Target::BASELINE, &Config::default());
        assert!(plan.err().is_some_and(|error| error.to_string().contains("Fix:")));
    }
}

#[test]
fn the_text_form_shows_every_value() {
    let text = Program::decode(&bytes(&support::cumulative_sum(2, 3))).unwrap().to_string();
    let expected = "input b0: f32[6]  # b0\noutput b1: f32[6]  # b1\nscan [2, 3]:  # scan\n  \
                    v0 = b0[3*i0 + i1]\n  v1 = scan_add(v0)\n  b1[3*i0 + i1] = v1\n";
    assert_eq!(text, expected);
    let text = Program::decode(&bytes(&support::causal_attention(2, 3, 4))).unwrap().to_string();
    for line in ["contract_i3(v0, v1, exact)", "softmax_contract(v2, v3, exact)", "mask last v7"] {
        assert!(text.contains(line), "{text}");
    }
}

pub fn leaves<'a>(json: &'a mut Json, found: &mut Vec<&'a mut Json>) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(|item| leaves(item, found)),
        Json::Object(fields) => fields.values_mut().for_each(|field| leaves(field, found)),
        leaf => found.push(leaf),
    }
}

pub fn replacement() -> impl Strategy<Value = Json> {
    let words = "map reduce scan sort matmul gemm i64 f16 bf16 bool min pow row_max peak weighted";
    prop_oneof![
        4 => (-2..9i64).prop_map(Json::from),
        1 => prop::sample::select(vec![i64::MIN, i64::MAX, 1 << 31, (1 << 31) - 1, 1 << 20]).prop_map(Json::from),
        1 => prop::sample::select(words.split(' ').collect::<Vec<_>>()).prop_map(Json::from),
    ]
}

/// A program of each family, and one with several kernels and bodies.
pub fn examples() -> Vec<Json> {
    vec![
        support::multiply_add(8),
        support::softmax(3, 8),
        support::cumulative_sum(3, 8),
        support::ranks(2, 5),
        support::linear(8, 8, 8),
        support::scatter(8),
        support::attention(2, 5, 4),
        support::causal_attention(2, 5, 4),
        preprocessed_and_fused(),
    ]
}

/// One of `programs`, with a leaf or two replaced.
pub fn damaged(programs: Vec<Json>) -> impl Strategy<Value = Json> {
    let edits = prop::collection::vec((any::<prop::sample::Index>(), replacement()), 1..3);
    (prop::sample::select(programs), edits).prop_map(|(mut program, edits)| {
        for (place, value) in edits {
            let mut found = Vec::new();
            leaves(&mut program, &mut found);
            **place.get_mut(&mut found) = value;
        }
        program
    })
}

pub fn assert_refused_or_valid(program: &Json) {
    let plan = |valid| Plan::new(&valid, &[], &Target::BASELINE, &Config::default());
    let planned = Program::decode(&bytes(program))
        .map_err(|error| error.to_string())
        .and_then(|valid| plan(valid).map_err(|error| error.to_string()));
    match planned {
        Ok(plan) => plan.dispatches().take(3).for_each(|dispatch| {
            assert_eq!(translate(&dispatch.shader).err(), None, "{program}");
        }),
        Err(message) => assert!(message.contains("Fix:"), "{message}"),
    }
}

proptest! {
    #![proptest_config(crate::cases(3000))]

    #[test]
    fn a_damaged_program_is_refused_or_gives_valid_shaders(program in damaged(examples())) {
        assert_refused_or_valid(&program);
    }

    #[test]
    fn a_truncated_program_is_refused(cut in any::<prop::sample::Index>()) {
        let whole = bytes(&support::softmax(3, 5));
        prop_assert!(Program::decode(&whole[..cut.index(whole.len())]).is_err());
    }

    #[test]
    fn sizes_divide_as_python_does(top in -99..99i64, bottom in -9..9i64) {
        let size = Size::Div(Box::new(Size::Symbol(0)), Box::new(Size::Const(bottom)));
        let expected = (bottom != 0).then(|| (top as f64 / bottom as f64).floor() as i64);
        prop_assert_eq!(size.evaluate(&[top]).map(|dim| dim.value), expected);
    }
}
