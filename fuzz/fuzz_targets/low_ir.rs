//! Decodes, validates and plans a Low IR program.
//!
//! Random bytes are almost never JSON, so most mutations here edit the document's tree instead.

#![no_main]

#[path = "../../rust/tests/support/mod.rs"]
mod support;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use serde_json::{Value as Json, json};
use torch_webgpu::plan::{Config, Plan};
use torch_webgpu::target::{Target};
use torch_webgpu::ir::Program;

fn any_family(random: &mut fastrand::Rng) -> Json {
    let mut program = match random.u8(..8) {
        0 => support::multiply_add(8),
        1 => support::softmax(3, 8),
        2 => support::cumulative_sum(3, 8),
        3 => support::ranks(2, 5),
        4 => support::linear(8, 8, 8),
        5 => support::scatter(8),
        6 => support::attention(2, 5, 4),
        _ => support::causal_attention(2, 5, 4),
    };
    (program["symbols"], program["scalars"]) = (json!(["s0", "s1"]), json!(1));
    program
}

/// Every node of a document, as a JSON pointer.
fn pointers(json: &Json, at: String, found: &mut Vec<String>) {
    match json {
        Json::Array(items) => (items.iter().enumerate())
            .for_each(|(key, item)| pointers(item, format!("{at}/{key}"), found)),
        Json::Object(fields) => {
            fields.iter().for_each(|(key, field)| pointers(field, format!("{at}/{key}"), found))
        }
        _ => {}
    }
    found.push(at);
}

fn any_node<'a>(json: &'a mut Json, random: &mut fastrand::Rng) -> Option<&'a mut Json> {
    let mut found = Vec::new();
    pointers(json, String::new(), &mut found);
    json.pointer_mut(&random.choice(found)?)
}

fn any_size(random: &mut fastrand::Rng) -> Json {
    match random.u8(..8) {
        0 => json!({"symbol": random.u8(..2)}),
        1 => {
            let op = ["add", "mul", "div", "min", "max"][random.usize(..5)];
            json!({op: [any_size(random), any_size(random)]})
        }
        2 | 3 => json!((1i64 << random.u8(..64)).wrapping_add(random.i64(-1..2))),
        _ => json!(random.i64(-2..10)),
    }
}

fn any_term(random: &mut fastrand::Rng) -> Json {
    let (size, small) = (any_size(random), random.u8(..4));
    match ["axis", "value", "div", "mod", "within"][random.usize(..5)] {
        "axis" => json!({"axis": small}),
        "value" => json!({"value": [small, size]}),
        op => json!({op: [{"offset": any_size(random), "terms": [[1, any_term(random)]]}, size]}),
    }
}

fn edit(program: &mut Json, random: &mut fastrand::Rng) -> Option<()> {
    let mut donor = if random.bool() { program.clone() } else { any_family(random) };
    let graft = any_node(&mut donor, random)?.take();
    match any_node(program, random)? {
        node @ Json::Number(_) => *node = any_size(random),
        node if node.get("axis").is_some() => *node = any_term(random),
        Json::Array(items) if !items.is_empty() && random.bool() => {
            let item = items.remove(random.usize(..items.len()));
            items.extend(vec![item; random.usize(..3)]);
        }
        node => *node = graft,
    }
    Some(())
}

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let random = &mut fastrand::Rng::with_seed(seed.into());
    let known = serde_json::from_slice(&data[..size]).ok().filter(|_| random.u8(..) > 0);
    let mut program = known.unwrap_or_else(|| any_family(random));
    edit(&mut program, random);
    let edited = support::bytes(&program);
    if edited.len() > most || random.u8(..8) == 0 {
        return fuzzer_mutate(data, size, most);
    }
    data[..edited.len()].copy_from_slice(&edited);
    edited.len()
});

fuzz_target!(|bytes: &[u8]| {
    let Ok(program) = Program::decode(bytes) else { return };
    std::hint::black_box(program.to_string());
    let symbols: Vec<i64> = [5, 1024, 0].into_iter().cycle().take(program.symbols.len()).collect();
    let _ = Plan::new(&program, &symbols, &Target::BASELINE, &Config::default());
});
