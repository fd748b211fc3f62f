//! Runs programs of floats on a runtime of a test's own.

use serde_json::Value as Json;
use torch_webgpu::runtime::{Argument, Call, Error, Executable, Runtime, Settings};

use crate::support::bytes;

/// Settings with nothing from earlier runs, under which the adapter shows this fault.
pub fn injecting(fault: &str) -> Settings {
    let usual = Settings::from_environment().unwrap();
    Settings { injected: vec![fault.into()], baseline: false, cache_folder: None, ..usual }
}

pub fn open(settings: Settings) -> Runtime {
    Runtime::open(&settings).unwrap()
}

/// The program's last buffer, given the others.
pub fn run(runtime: &mut Runtime, program: &Json, inputs: &[&[f32]]) -> Result<Vec<f32>, Error> {
    let len = program["buffers"][inputs.len()]["len"].as_u64().unwrap();
    let mut output = vec![f32::NAN; len as usize];
    let mut arguments: Vec<_> =
        inputs.iter().map(|input| Argument::Read(bytemuck::cast_slice(input))).collect();
    arguments.push(Argument::Write(bytemuck::cast_slice_mut(&mut output)));
    let call = Call { symbols: &[], scalars: &[], arguments };
    runtime.run(&Executable::decode(&bytes(program))?, call)?;
    Ok(output)
}

/// Likewise on zeros, of which each input has a whole number of words.
pub fn run_on_zeros(runtime: &mut Runtime, program: &Json) -> Result<Vec<f32>, Error> {
    let (_, inputs) = program["buffers"].as_array().unwrap().split_last().unwrap();
    let words =
        |buffer: &Json| buffer["len"].as_u64().unwrap() >> u32::from(buffer["dtype"] == "f16");
    let zeros: Vec<_> = inputs.iter().map(|buffer| vec![0.0; words(buffer) as usize]).collect();
    run(runtime, program, &zeros.iter().map(Vec::as_slice).collect::<Vec<_>>())
}
