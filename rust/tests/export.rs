//! Model files: the golden one runs, no damage to it panics, and formulas equal what they stand for.

use std::io::Cursor;

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value as Json, json};
use torch_webgpu::export::{Archive, Entry, Error, Input, Manifest, Model};
use torch_webgpu::ir::{DType, Dim, Node, Size};
use torch_webgpu::runtime::{Runtime, Settings};

use crate::ir::{leaves, replacement};

const GOLDEN: &[u8] = include_bytes!("../../tests/compat/v1/golden.safetensors");

/// All of loading that needs no GPU.
fn read(file: &[u8]) -> Result<Archive<Cursor<&[u8]>>, Error> {
    let mut archive = Archive::open(Cursor::new(file))?;
    for number in 0..archive.contents.len() {
        archive.stream_stored(number, |_, _| Ok(()))?;
    }
    Ok(archive)
}

#[test]
fn the_golden_file_runs_and_keeps_its_state() {
    let runtime = &mut Runtime::open(&Settings::from_environment().unwrap()).unwrap();
    let model = Model::new(runtime, read(GOLDEN).unwrap()).unwrap();
    let input = Input { name: "ids", dtype: DType::I64, shape: &[1], bytes: &2i64.to_le_bytes() };
    let rows = |runtime: &mut Runtime| -> Vec<f32> {
        let outputs = model.run(runtime, &[input]).unwrap();
        outputs[0].bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
    };
    // Row 2 of the table is [1, 2, 3], and so is the total at first.
    assert_eq!(rows(runtime), [3.0, 6.0, 9.0]);
    assert_eq!(rows(runtime), [4.0, 8.0, 12.0]);
    model.reset(runtime).unwrap();
    assert_eq!(rows(runtime), [3.0, 6.0, 9.0]);

    for (inputs, cause) in [
        (vec![], "\"ids\" is missing"),
        (vec![input, input], "given twice"),
        (vec![Input { name: "x", ..input }], "no input named \"x\""),
        (vec![Input { shape: &[2], ..input }], "has 8 bytes"),
        (vec![Input { shape: &[u64::MAX], ..input }], "outside the exported range"),
    ] {
        let message = model.run(runtime, &inputs).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("Fix:"), "{message}");
    }
}

#[test]
fn entry_points_share_their_state() {
    let file = include_bytes!("../../tests/compat/v3/ledger.safetensors");
    let runtime = &mut Runtime::open(&Settings::from_environment().unwrap()).unwrap();
    let model = Model::new(runtime, read(file).unwrap()).unwrap();
    let item = Input { name: "items", dtype: DType::I64, shape: &[1], bytes: &1i64.to_le_bytes() };
    model.entry_point("deliver").unwrap().run(runtime, &[item]).unwrap();
    let outputs = model.entry_point("value").unwrap().run(runtime, &[]).unwrap();
    assert_eq!(outputs[0].bytes, [4f32, 10.0, 50.0].map(f32::to_le_bytes).concat());

    let message = model.run(runtime, &[]).unwrap_err().to_string();
    assert!(message.contains(r#"Fix: use one of ["deliver", "value"]"#), "{message}");
}

fn size() -> impl Strategy<Value = Size> {
    let leaf = prop_oneof![(0..2usize).prop_map(Size::Symbol), (-5..9i64).prop_map(Size::Const)];
    leaf.prop_recursive(4, 16, 2, |part| {
        (0..5, part.clone(), part).prop_map(|(op, left, right)| match op {
            0 => Size::Add(vec![left, right]),
            1 => Size::Mul(vec![left, right]),
            2 => Size::Min(vec![left, right]),
            3 => Size::Max(vec![left, right]),
            _ => Size::Div(Box::new(left), Box::new(right)),
        })
    })
}

/// As a browser works it out.
fn played(dim: Dim, symbols: &[i64]) -> i64 {
    match dim.formula().map(|formula| formula.node()) {
        None => dim.value,
        Some(Node::Symbol(id)) => symbols[id],
        Some(Node::Join(op, left, right)) => {
            op.apply(played(left, symbols), played(right, symbols))
        }
    }
}

proptest! {
    #![proptest_config(crate::cases(2000))]

    #[test]
    fn a_formula_gives_its_size_and_stays_within_its_bounds(
        size in size(),
        spans in [(0..9i64, 0..9i64, 0..9i64), (0..9i64, 0..9i64, 0..9i64)],
    ) {
        let values = spans.map(|(low, below, _)| low + below);
        let ranging = [0, 1].map(|id| Dim::ranging(id, spans[id].0, values[id] + spans[id].2));
        if let Some(exact) = size.evaluate(&values) {
            let dim = size.over(&ranging).unwrap() - ranging[0].div_ceil(4);
            let expected = exact.value - (values[0] + 3) / 4;
            prop_assert_eq!(played(dim, &values), expected);
            prop_assert!((dim.bounds()[0]..=dim.bounds()[1]).contains(&expected));
            prop_assert!(!dim.assume_factor(4).has_factor(4) || expected % 4 == 0);
        }
    }

    #[test]
    fn a_truncated_file_is_called_that(cut in any::<Index>()) {
        let error = read(&GOLDEN[..cut.index(GOLDEN.len())]).err();
        prop_assert!(matches!(error, Some(Error::Truncated { .. })), "{:?}", error);
    }

    #[test]
    fn a_flipped_bit_is_refused(at in prop_oneof![0..900usize, 0..GOLDEN.len()], bit in 0..8) {
        let mut file = GOLDEN.to_vec();
        file[at] ^= 1u8 << bit;
        let message = read(&file).err().map(|error| error.to_string());
        prop_assert!(message.is_some_and(|message| message.contains("Fix:")), "byte {}", at);
    }

    #[test]
    fn a_damaged_manifest_is_refused_or_fits_its_program(
        edits in prop::collection::vec((any::<Index>(), replacement()), 1..3),
        len in 0..10u64,
    ) {
        let Entry { manifest_text, program, .. } = read(GOLDEN).unwrap().entries.remove(0);
        let mut json: Json = serde_json::from_slice(&manifest_text).unwrap();
        (json["parameters"], json["results"]) = (json!([]), json!([]));
        for (place, value) in edits {
            let mut found = Vec::new();
            leaves(&mut json, &mut found);
            **place.get_mut(&mut found) = value;
        }
        let shapes = Manifest::decode(json.to_string().as_bytes(), &program).and_then(|manifest| {
            let symbols = manifest.bind(&[("ids", DType::I64, &[len])])?;
            Ok((manifest.output_shapes(&program, &symbols)?, symbols))
        });
        match shapes {
            Ok((shapes, symbols)) => {
                prop_assert_eq!(shapes[0].iter().product::<u64>() as i64, 3 * symbols[0]);
            }
            Err(error) => prop_assert!(error.to_string().contains("Fix:")),
        }
    }
}
