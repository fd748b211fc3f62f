//! Runs a file from `torch_webgpu.export` with no Python, on zeros at its smallest sizes.
//!
//! `cargo run --release --example run_model -- tests/compat/v1/golden.safetensors`

use std::process::ExitCode;

use torch_webgpu::export::{EntryPoint, Error, Input, Model};
use torch_webgpu::ir::DType;
use torch_webgpu::runtime::{Runtime, Settings};

fn run(path: &str) -> Result<(), Error> {
    let mut runtime = Runtime::open(&Settings::from_environment()?)?;
    let model = Model::load(&mut runtime, path)?;
    for entry_point in model.entry_points() {
        println!("entry point {}", entry_point.name());
        show(&mut runtime, entry_point)?;
    }
    Ok(())
}

fn show(runtime: &mut Runtime, entry_point: EntryPoint) -> Result<(), Error> {
    let manifest = entry_point.manifest();
    let mut tensors = Vec::new();
    for port in &manifest.inputs {
        let shape = manifest.smallest_shape(port);
        let bytes = vec![0; (shape.iter().product::<u64>() * port.dtype.bytes()) as usize];
        println!("input {}: {} {shape:?}", port.name, port.dtype.name());
        tensors.push((port, shape, bytes));
    }
    let inputs: Vec<Input> = (tensors.iter())
        .map(|(port, shape, bytes)| Input { name: &port.name, dtype: port.dtype, shape, bytes })
        .collect();

    for output in entry_point.run(runtime, &inputs)? {
        print!("output {}: {} {:?}", output.name, output.dtype.name(), output.shape);
        if output.dtype == DType::F32 {
            let words = output.bytes.as_chunks().0.iter().take(6);
            print!(", starting {:?}", words.copied().map(f32::from_le_bytes).collect::<Vec<_>>());
        }
        println!();
    }
    Ok(())
}

fn main() -> ExitCode {
    let Some(path) = std::env::args().nth(1) else {
        eprintln!("Usage: run_model FILE");
        return ExitCode::FAILURE;
    };
    run(&path)
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
