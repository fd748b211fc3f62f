use std::collections::HashSet;

use serde_json::{Value as Json, json};
use torch_webgpu::ir::{Op, Program};
use torch_webgpu::plan::{Config, Error, Plan};
use torch_webgpu::shader::{Binding, translate};
use torch_webgpu::target::Target;

use crate::support::{self, bytes, index, program};

const RICH: Target = Target {
    page_bytes: 1 << 30,
    bindings: 27,
    workgroup_bytes: 48 << 10,
    subgroup_size: Some(32),
    component_stores: true,
    float_atomics: true,
    float64: true,
    ..Target::BASELINE
};

fn try_plan(program: &Json, symbols: &[i64], target: &Target) -> Result<Plan, Error> {
    let program = Program::decode(&bytes(program)).unwrap();
    Plan::new(&program, symbols, target, &Config::default())
}

fn plan(program: &Json, target: &Target) -> Plan {
    try_plan(program, &[], target).unwrap()
}

fn assert_translates(plan: &Plan) {
    for shader in plan.dispatches().map(|dispatch| &dispatch.shader).collect::<HashSet<_>>() {
        let translation = translate(shader).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(translation.msl.is_empty(), shader.features.float64);
    }
}

#[test]
fn every_op_and_cast_translates_in_every_type() {
    let at = index(&[(1, 0)]);
    for op in Op::ALL {
        for of in op.types() {
            let values = json!([{"load": [0, at]}, {"apply": [op.name(), vec![0; op.arity()]]}]);
            let buffers = [(&*of.name(), 8), (&*op.result(*of).name(), 8)];
            assert_translates(&plan(&program("map", &[8], &buffers, values, at.clone()), &RICH));
        }
    }
    let dtypes = ["bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"];
    for (from, to) in dtypes.iter().flat_map(|from| dtypes.map(|to| (*from, to))) {
        for len in [7, 8] {
            let values = json!([{"load": [0, at]}, {"cast": [to, 0]}]);
            assert_translates(&plan(
                &program("map", &[len], &[(from, len), (to, len)], values, at.clone()),
                &RICH,
            ));
        }
    }
}

#[test]
fn huge_kernels_keep_to_the_baseline_limits() {
    for huge in [
        support::multiply_add(500_000_001),
        support::softmax(1, 1 << 29),
        support::softmax(100_000_000, 5),
        support::cumulative_sum(3, 150_000_000),
        support::linear(20_000, 30_000, 9_000),
        support::linear(1, 2, 600_000_000),
        support::ranks(4000, 50_000),
        support::scatter(400_000_000),
    ] {
        let plan = plan(&huge, &Target::BASELINE);
        assert!(plan.dispatches().count() > 0);
        for dispatch in plan.dispatches() {
            let is_storage =
                |binding: &&Binding| matches!(binding, Binding::Storage { .. } | Binding::Faults);
            assert!(dispatch.shader.bindings.iter().filter(is_storage).count() <= 8);
            assert!(dispatch.grid.iter().all(|side| (1..=65_535).contains(side)));
        }
        assert_translates(&plan);
    }
}

#[test]
fn a_tensor_beyond_32_bit_indices_is_refused() {
    let error = try_plan(&support::multiply_add(1 << 31), &[], &RICH).unwrap_err();
    assert!(matches!(error, Error::TooLarge { .. }), "{error}");
}

#[test]
fn only_an_unproven_access_is_clamped() {
    let is_clamped = |program: &Json| {
        plan(program, &RICH).dispatches().any(|dispatch| dispatch.shader.wgsl.contains("within("))
    };
    let mut program = support::multiply_add(100);
    assert!(!is_clamped(&program));
    program["buffers"][0]["len"] = json!(99);
    assert!(is_clamped(&program));
}

#[test]
fn small_dynamic_sizes_share_one_shader() {
    for sized in [support::multiply_add(777), support::softmax(1, 777), support::linear(9, 10, 777)]
    {
        let text = sized.to_string().replace("\"symbols\":[]", "\"symbols\":[\"n\"]");
        let symbol = r#"{"symbol":0}"#;
        let times = |factor| format!(r#"{{"mul":[{factor},{symbol}]}}"#);
        let text =
            text.replace("6993", &times(9)).replace("7770", &times(10)).replace("777", symbol);
        let dynamic: Json = serde_json::from_str(&text).unwrap();
        let shaders = (2..300).flat_map(|size| {
            let plan = try_plan(&dynamic, &[size], &RICH).unwrap();
            plan.dispatches().map(|dispatch| dispatch.shader.wgsl.clone()).collect::<Vec<_>>()
        });
        assert_eq!(shaders.collect::<HashSet<_>>().len(), 1);
    }
}

#[test]
fn aligned_accesses_are_vectors() {
    let uses_vectors = |len| {
        let plan = plan(&support::multiply_add(len), &Target::BASELINE);
        plan.dispatches().all(|dispatch| dispatch.shader.wgsl.contains("array<vec4<u32>>"))
    };
    assert!(uses_vectors(1000) && !uses_vectors(1001));
}

#[test]
fn a_browser_hides_uniforms_in_long_expressions_only() {
    let hides = |values: Json| {
        let program = program("map", &[1], &[("i64", 1); 2], values, index(&[]));
        let plan = plan(&program, &Target::BASELINE);
        plan.dispatches().any(|dispatch| dispatch.shader.wgsl.contains("workgroup.z"))
    };
    let (key, loaded) = (json!({"const": ["i64", 7]}), json!({"load": [0, index(&[])]}));
    let chain = |first: &Json, len: usize| {
        let steps = (0..len).map(|id| json!({"apply": ["mul", [id, id]]}));
        Json::from_iter([first.clone()].into_iter().chain(steps))
    };
    assert!(hides(json!([key, {"apply": ["random", [0, 0]]}])) && hides(chain(&key, 9)));
    assert!(!hides(chain(&key, 1)) && !hides(chain(&loaded, 9)));
}

#[test]
fn heavy_ops_and_scattered_accesses_weigh_more_for_the_watchdog_alone() {
    let work = |program: &Json| plan(program, &RICH).dispatches().next().unwrap().work;
    let len = 1 << 24;
    let of = |op: &str, dtype| {
        let at = index(&[(1, 0)]);
        let values = json!([{"load": [0, at]}, {"apply": [op, [0, 0]]}]);
        work(&program("map", &[len], &[(dtype, len); 2], values, at))
    };
    for (op, dtype) in [("pow", "f32"), ("div", "i64"), ("atan2", "f64")] {
        let (light, heavy) = (of("add", dtype), of(op, dtype));
        assert!(heavy.worst_cost() > 3 * light.worst_cost(), "{op}");
        assert_eq!((heavy.cost(), heavy.bytes), (light.cost(), light.bytes));
    }

    let mut scatter = support::scatter(len);
    let plain = work(&scatter);
    scatter["kernels"][0]["bodies"][0]["stores"][0]["atomic"] = json!("max");
    scatter["buffers"][2]["role"] = json!("state");
    assert!(plain.worst_cost() > 4 * plain.cost());
    assert!(work(&scatter).worst_cost() > 100 * plain.worst_cost());

    let mut product = support::linear(1024, 1024, 1024);
    let plain = work(&product);
    assert!(plain.worst_cost() < 3 * plain.cost());
    let values = product["kernels"][0]["bodies"][0]["values"].as_array_mut().unwrap();
    values[2] = json!({"apply": ["pow", [0, 1]]});
    values.extend([json!({"apply": ["mul", [2, 1]]}), json!({"reduce": ["add", 3]})]);
    product["kernels"][0]["bodies"][0]["stores"][0]["value"] = json!(4);
    assert!(work(&product).worst_cost() > 20 * plain.worst_cost());
}
