//! The frozen model files and programs in `tests/compat` give the answers stored beside them.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use torch_webgpu::export::{Input, Model};
use torch_webgpu::ir::{Program, Role};
use torch_webgpu::runtime::{Argument, Call, Executable, Runtime, Settings};

type Named<'a> = Vec<(String, TensorView<'a>)>;

/// Each file with this extension that has stored calls.
fn frozen(extension: &str) -> Vec<PathBuf> {
    let listed = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let versions = listed(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compat"));
    let files = versions.flat_map(|version| listed(&version.path())).map(|file| file.path());
    let found: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|own| own == extension))
        .filter(|path| path.with_extension("calls").exists())
        .collect();
    assert!(!found.is_empty());
    found
}

/// `run` takes the inputs and the expected outputs of each call, and gives those outputs.
fn assert_old_answers(path: &Path, mut run: impl FnMut(&Named, &Named) -> Vec<Vec<u8>>) {
    let bytes = fs::read(path.with_extension("calls")).unwrap();
    let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
    let terms: f32 = header.metadata().as_ref().unwrap()["terms"].parse().unwrap();
    let stored = SafeTensors::deserialize(&bytes).unwrap();
    let under = |prefix: String| -> Named {
        let named = |(key, view): (&str, _)| Some((key.strip_prefix(&prefix)?.to_owned(), view));
        stored.iter().filter_map(named).collect()
    };
    let calls = (0..).map(|n| ["input", "output"].map(|side| under(format!("{n}.{side}."))));
    for [inputs, outputs] in calls.take_while(|[_, outputs]| !outputs.is_empty()) {
        for (actual, (name, expected)) in run(&inputs, &outputs).iter().zip(&outputs) {
            assert!(agree(actual, expected, terms), "output {name} of {}", path.display());
        }
    }
}

/// Floats may differ by a few roundings of the largest, as each is a sum of that many `terms`.
fn agree(actual: &[u8], expected: &TensorView, terms: f32) -> bool {
    let epsilon = match expected.dtype() {
        Dtype::F32 if terms > 0.0 => f32::EPSILON * terms.sqrt(),
        Dtype::F16 => 1.0 / 1024.0,
        _ => return actual == expected.data(),
    };
    let [actual, expected] = [actual, expected.data()].map(|bytes| floats(bytes, expected.dtype()));
    let allowed = 4.0 * epsilon * expected.iter().fold(0.0, |most, each| each.abs().max(most));
    actual.len() == expected.len()
        && actual.iter().zip(expected).all(|(got, wanted)| (got - wanted).abs() <= allowed)
}

/// A float16 that is not finite becomes larger than all that are.
fn floats(bytes: &[u8], dtype: Dtype) -> Vec<f32> {
    let widened = |half: [u8; 2]| {
        let bits = u32::from(u16::from_le_bytes(half));
        f32::from_bits((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 2f32.powi(112)
    };
    match dtype {
        Dtype::F16 => bytes.as_chunks().0.iter().copied().map(widened).collect(),
        _ => bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
    }
}

fn open() -> Runtime {
    Runtime::open(&Settings::from_environment().unwrap()).unwrap()
}

#[test]
fn frozen_model_files_give_their_old_answers() {
    let runtime = &mut open();
    for path in frozen("safetensors") {
        let model = Model::load(runtime, &path).unwrap();
        assert_old_answers(&path, |inputs, outputs| {
            let ports = &model.manifest().inputs;
            let shapes: Vec<Vec<u64>> = (inputs.iter())
                .map(|(_, view)| view.shape().iter().map(|len| *len as u64).collect())
                .collect();
            let inputs: Vec<_> = (inputs.iter().zip(&shapes))
                .map(|((name, view), shape)| {
                    let dtype = ports.iter().find(|port| port.name == *name).unwrap().dtype;
                    Input { name, dtype, shape, bytes: view.data() }
                })
                .collect();
            let found = model.run(runtime, &inputs).unwrap();
            let named = |name| found.iter().find(|output| output.name == name).unwrap();
            outputs.iter().map(|(name, _)| named(name.clone()).bytes.clone()).collect()
        });
    }
}

#[test]
fn frozen_programs_give_their_old_answers() {
    let runtime = &mut open();
    for path in frozen("json") {
        let low_ir = fs::read(&path).unwrap();
        let program = Program::decode(&low_ir).unwrap();
        // Their tensors are named by argument number.
        let number = |name: &String| name.parse::<usize>().unwrap();
        assert_old_answers(&path, |inputs, outputs| {
            let mut memory = vec![Vec::new(); inputs.len() + outputs.len()];
            inputs.iter().for_each(|(name, view)| memory[number(name)] = view.data().to_vec());
            outputs
                .iter()
                .for_each(|(name, view)| memory[number(name)] = vec![0; view.data().len()]);
            let arguments = (program.arguments().zip(&mut memory))
                .map(|((_, buffer), bytes)| match buffer.role {
                    Role::Output => Argument::Write(bytes),
                    _ => Argument::Read(bytes),
                })
                .collect();
            let call = Call { symbols: &[], scalars: &[], arguments };
            runtime.run(&Executable::decode(&low_ir).unwrap(), call).unwrap();
            outputs.iter().map(|(name, _)| memory[number(name)].clone()).collect()
        });
    }
}
