//! A loaded model: its weights and states on the GPU, and its program planned for that adapter.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Seek};
use std::path::Path;

use super::{Archive, Description, Error, Manifest, Scalar, resize};
use crate::ir::{DType, Role};
use crate::runtime::{Argument, Call, Executable, Runtime, Storage};

/// Elements are little-endian, in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub name: &'a str,
    pub dtype: DType,
    pub shape: &'a [u64],
    pub bytes: &'a [u8],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub bytes: Vec<u8>,
}

/// It belongs to the [`Runtime`] that loaded it.
pub struct Model {
    manifest: Manifest,
    executable: Executable,
    /// One for each of the manifest's stored buffers.
    storages: Vec<Storage>,
    /// The first contents of each state, by its place among those. Empty stands for zeros.
    states: Vec<(usize, Vec<u8>)>,
}

impl Model {
    pub fn load(runtime: &mut Runtime, path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(runtime, Archive::open(File::open(path)?)?)
    }

    /// Uploads the weights block by block, so the host never holds a whole one.
    pub fn new(
        runtime: &mut Runtime,
        mut archive: Archive<impl Read + Seek>,
    ) -> Result<Self, Error> {
        let executable = Executable::decode(&archive.low_ir)?;
        let (mut storages, mut states) = (Vec::new(), Vec::new());
        for number in 0..archive.manifest.stored.len() {
            let buffer = archive.manifest.stored[number].buffer;
            let is_state = archive.program.buffers[buffer].role == Role::State;
            let (storage, mut first) = (runtime.zeros(archive.stored_bytes(number))?, Vec::new());
            archive.stream_stored(number, |at, block| {
                if is_state {
                    first.extend_from_slice(block);
                }
                Ok(runtime.write_at(&storage, at, block)?)
            })?;
            storages.push(storage);
            states.extend(is_state.then_some((number, first)));
        }
        Ok(Self { manifest: archive.manifest, executable, storages, states })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Gives every state, such as a KV cache, the contents that it was exported with.
    pub fn reset(&self, runtime: &mut Runtime) -> Result<(), Error> {
        for (number, first) in &self.states {
            match first.as_slice() {
                [] => runtime.clear(&self.storages[*number])?,
                bytes => runtime.write(&self.storages[*number], bytes)?,
            }
        }
        Ok(())
    }

    pub fn run(&self, runtime: &mut Runtime, inputs: &[Input]) -> Result<Vec<Output>, Error> {
        let mut outputs = Vec::new();
        for (port, shape) in self.manifest.outputs.iter().zip(self.output_shapes(inputs)?) {
            let mut bytes = Vec::new();
            resize(&mut bytes, elements(&shape) * port.dtype.bytes())?;
            outputs.push(Output { name: port.name.clone(), dtype: port.dtype, shape, bytes });
        }
        let targets = outputs.iter_mut().map(|output| output.bytes.as_mut_slice()).collect();
        self.run_into(runtime, inputs, targets, RandomState::new().hash_one(0))?;
        Ok(outputs)
    }

    pub fn output_shapes(&self, inputs: &[Input]) -> Result<Vec<Vec<u64>>, Error> {
        self.manifest.output_shapes(&self.executable.program, &self.bind(inputs)?)
    }

    /// As [`Self::run`], into the caller's memory. `seed` sets the model's random numbers.
    pub fn run_into(
        &self,
        runtime: &mut Runtime,
        inputs: &[Input],
        outputs: Vec<&mut [u8]>,
        seed: u64,
    ) -> Result<(), Error> {
        let (manifest, symbols) = (&self.manifest, self.bind(inputs)?);
        let mut arguments: Vec<(Option<usize>, Argument)> = Vec::new();
        for port in &manifest.inputs {
            let given = inputs.iter().find(|input| input.name == port.name);
            arguments.extend(given.map(|input| (port.buffer, Argument::Read(input.bytes))));
        }
        for (port, bytes) in manifest.outputs.iter().zip(outputs) {
            arguments.push((port.buffer, Argument::Write(bytes)));
        }
        for (stored, storage) in manifest.stored.iter().zip(&self.storages) {
            arguments.push((Some(stored.buffer), Argument::Resident(storage, 0)));
        }
        arguments.retain(|(buffer, _)| buffer.is_some());
        arguments.sort_by_key(|(buffer, _)| *buffer);
        let arguments = arguments.into_iter().map(|(_, argument)| argument).collect();

        // Two draws in one run must differ.
        let bits = |(number, scalar): (u64, &Scalar)| {
            scalar.bits(&symbols, seed.wrapping_add(number.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
        };
        let scalars: Vec<u64> = (0..).zip(&manifest.scalars).map(bits).collect();
        runtime.run(&self.executable, Call { symbols: &symbols, scalars: &scalars, arguments })?;
        // With nothing to download a run does not wait, and a fault would blame the next.
        if manifest.outputs.is_empty() {
            runtime.synchronize()?;
        }
        Ok(())
    }

    fn bind(&self, inputs: &[Input]) -> Result<Vec<i64>, Error> {
        let described: Vec<Description> =
            inputs.iter().map(|input| (input.name, input.dtype, input.shape)).collect();
        let symbols = self.manifest.bind(&described)?;
        for Input { name, dtype, shape, bytes } in inputs {
            let (found, wanted) = (bytes.len(), elements(shape).saturating_mul(dtype.bytes()));
            if found as u64 != wanted {
                return Err(Error::Input(
                    format!("Input {name:?} has {found} bytes, and shape {shape:?} has {wanted}."),
                    "pass all its elements, in row-major order".to_owned(),
                ));
            }
        }
        Ok(symbols)
    }
}

fn elements(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |all, size| all.saturating_mul(*size))
}
