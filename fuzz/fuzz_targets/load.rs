//! Takes a file through all of `load` and a first call that needs no GPU. Checksums are off.

#![no_main]

use std::io::Cursor;

use torch_webgpu::plan::{Config, Plan};
use torch_webgpu::target::{Target};
use torch_webgpu::export::{Archive, Description, Entry};

fn load(file: &[u8]) -> Option<Plan> {
    let mut archive = Archive::open(Cursor::new(file)).ok()?;
    for number in 0..archive.contents.len() {
        archive.stream_stored(number, |_, _| Ok(())).ok()?;
    }
    let Entry { manifest, program, .. } = archive.entries.pop()?;
    let shapes: Vec<_> = manifest.inputs.iter().map(|port| manifest.smallest_shape(port)).collect();
    let inputs: Vec<Description> = (manifest.inputs.iter().zip(&shapes))
        .map(|(port, shape)| (port.name.as_str(), port.dtype, shape.as_slice()))
        .collect();
    let symbols = manifest.bind(&inputs).ok()?;
    manifest.output_shapes(&program, &symbols).ok()?;
    for scalar in &manifest.scalars {
        scalar.bits(&symbols, 0);
    }
    Plan::new(&program, &symbols, &Target::BASELINE, &Config::default()).ok()
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    load(file);
});
