//! A loaded model: its weights and states on the GPU, and its programs planned for that adapter.

mod journal;
#[cfg(feature = "python")]
mod resident;

use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::Mutex;

use super::{Archive, Contents, Description, Error, Manifest, ModelFile, Scalar, resize};
use crate::ir::DType;
use crate::runtime::{self, Argument, Call, Executable, Leases, Patience, Runtime, Storage, lock};
use journal::Journal;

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
    programs: Vec<Program>,
    /// One for each of the archive's contents.
    storages: Vec<Storage>,
    /// The first contents of each state, by its place among those. Empty stands for zeros.
    states: Vec<(usize, Vec<u8>)>,
    /// It has one if a run that changes a state can fault.
    journal: Option<Mutex<Journal>>,
}

struct Program {
    name: String,
    manifest: Manifest,
    executable: Executable,
    /// The storage of each of the manifest's stored buffers.
    places: Vec<usize>,
}

/// One of a model's programs. All of them share its weights and states.
#[derive(Clone, Copy)]
pub struct EntryPoint<'m> {
    model: &'m Model,
    number: usize,
}

impl Model {
    pub fn load(runtime: &mut Runtime, path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(runtime, Archive::open(ModelFile::open(path.as_ref())?)?)
    }

    /// Uploads the weights block by block, so the host never holds a whole one.
    pub fn new(
        runtime: &mut Runtime,
        mut archive: Archive<impl Read + Seek>,
    ) -> Result<Self, Error> {
        let mut programs = Vec::new();
        for entry in std::mem::take(&mut archive.entries) {
            let mut executable = Executable::decode(&entry.low_ir)?;
            executable.is_isolated = true;
            let (name, manifest, places) = (entry.name, entry.manifest, entry.places);
            programs.push(Program { name, manifest, executable, places });
        }
        runtime.rule_out_faults()?;
        let (mut storages, mut states) = (Vec::new(), Vec::new());
        for number in 0..archive.contents.len() {
            let Contents { bytes, is_state, .. } = archive.contents[number];
            let (storage, mut first) = (runtime.zeros(bytes)?, Vec::new());
            archive.stream_stored(number, |at, block| {
                if is_state {
                    first.extend_from_slice(block);
                }
                Ok(runtime.write_at(&storage, at, block)?)
            })?;
            storages.push(storage);
            states.extend(is_state.then_some((number, first)));
        }
        let written = states.iter().map(|(number, _)| &storages[*number]);
        let needs_journal =
            !states.is_empty() && programs.iter().any(|each| each.executable.can_fault());
        let journal =
            needs_journal.then(|| Journal::new(runtime, written)).transpose()?.map(Mutex::new);
        Ok(Self { programs, storages, states, journal })
    }

    /// In the file's order. There is at least one.
    pub fn entry_points(&self) -> impl Iterator<Item = EntryPoint<'_>> {
        (0..self.programs.len()).map(|number| EntryPoint { model: self, number })
    }

    pub fn entry_point(&self, name: &str) -> Result<EntryPoint<'_>, Error> {
        self.entry_points().find(|each| each.name() == name).ok_or_else(|| {
            let names: Vec<_> = self.entry_points().map(EntryPoint::name).collect();
            let problem = format!("The model has no entry point named {name:?}.");
            Error::Input(problem, format!("use one of {names:?}"))
        })
    }

    /// The manifest of the first entry point.
    pub fn manifest(&self) -> &Manifest {
        &self.programs[0].manifest
    }

    /// Runs the only entry point, or else the one named `forward`.
    pub fn run(&self, runtime: &mut Runtime, inputs: &[Input]) -> Result<Vec<Output>, Error> {
        let name = if let [only] = &self.programs[..] { only.name.as_str() } else { "forward" };
        self.entry_point(name)?.run(runtime, inputs)
    }

    /// Gives every state, such as a KV cache, the contents that it was exported with.
    pub fn reset(&self, runtime: &mut Runtime) -> Result<(), Error> {
        runtime.rule_out_faults()?;
        self.journal.iter().for_each(|journal| lock(journal).forget());
        for (number, first) in &self.states {
            match first.as_slice() {
                [] => runtime.clear(&self.storages[*number])?,
                bytes => runtime.write(&self.storages[*number], bytes)?,
            }
        }
        Ok(())
    }
}

impl<'m> EntryPoint<'m> {
    fn program(self) -> &'m Program {
        &self.model.programs[self.number]
    }

    pub fn name(self) -> &'m str {
        &self.program().name
    }

    pub fn manifest(self) -> &'m Manifest {
        &self.program().manifest
    }

    pub fn executable(self) -> &'m Executable {
        &self.program().executable
    }

    pub fn run(self, runtime: &mut Runtime, inputs: &[Input]) -> Result<Vec<Output>, Error> {
        let mut outputs = self.new_outputs(inputs)?;
        self.run_into(runtime, inputs, targets(&mut outputs), RandomState::new().hash_one(0))?;
        Ok(outputs)
    }

    fn new_outputs(self, inputs: &[Input]) -> Result<Vec<Output>, Error> {
        let mut outputs = Vec::new();
        for (port, shape) in self.manifest().outputs.iter().zip(self.output_shapes(inputs)?) {
            let mut bytes = Vec::new();
            resize(&mut bytes, elements(&shape) * port.dtype.bytes())?;
            outputs.push(Output { name: port.name.clone(), dtype: port.dtype, shape, bytes });
        }
        Ok(outputs)
    }

    pub fn output_shapes(self, inputs: &[Input]) -> Result<Vec<Vec<u64>>, Error> {
        self.manifest().output_shapes(&self.executable().program, &self.bind(inputs)?)
    }

    /// As [`Self::run`], into the caller's memory. `seed` sets the model's random numbers.
    /// A run that faults leaves the states as they were.
    pub fn run_into(
        self,
        runtime: &mut Runtime,
        inputs: &[Input],
        outputs: Vec<&mut [u8]>,
        seed: u64,
    ) -> Result<(), Error> {
        let outputs = outputs.into_iter().map(Argument::Write).collect();
        Ok(self
            .start(runtime, inputs, outputs, seed)?
            .finish(runtime, Patience::UntilInterrupted)?)
    }

    /// The first half of [`Self::run_into`], which queues the run.
    pub(crate) fn start<'a>(
        self,
        runtime: &mut Runtime,
        inputs: &[Input<'a>],
        outputs: Vec<Argument<'a>>,
        seed: u64,
    ) -> Result<Started<'a>, Error>
    where
        'm: 'a,
    {
        let symbols = self.bind(inputs)?;
        let mut journal = self.model.journal.as_ref().map(lock);
        if let Some(journal) = &mut journal {
            runtime.rule_out_faults()?;
            let states: Vec<_> =
                self.model.states.iter().map(|(at, _)| &self.model.storages[*at]).collect();
            journal.begin(runtime, &states, |runtime, number, inputs, seed| {
                let entry = Self { number, ..self };
                let mut unused = entry.new_outputs(inputs)?;
                let outputs = targets(&mut unused).into_iter().map(Argument::Write).collect();
                entry.launch(runtime, &entry.bind(inputs)?, named(inputs), outputs, seed).map(drop)
            })?;
        }
        let started = self.launch(runtime, &symbols, named(inputs), outputs, seed)?;
        journal.iter_mut().for_each(|journal| journal.record(self.number, inputs, seed));
        Ok(started)
    }

    fn launch<'a>(
        self,
        runtime: &mut Runtime,
        symbols: &[i64],
        mut inputs: Vec<(&str, Argument<'a>)>,
        outputs: Vec<Argument<'a>>,
        seed: u64,
    ) -> Result<Started<'a>, Error>
    where
        'm: 'a,
    {
        if !self.model.states.is_empty() {
            runtime.rule_out_faults()?;
        }
        let manifest = self.manifest();
        let mut arguments: Vec<(Option<usize>, Argument)> = Vec::new();
        for port in &manifest.inputs {
            let given = inputs.iter().position(|(name, _)| *name == port.name);
            arguments.extend(given.map(|position| (port.buffer, inputs.swap_remove(position).1)));
        }
        arguments.extend(manifest.outputs.iter().map(|port| port.buffer).zip(outputs));
        for (stored, place) in manifest.stored.iter().zip(&self.program().places) {
            let storage = &self.model.storages[*place];
            arguments.push((Some(stored.buffer), Argument::Resident(storage, 0)));
        }
        arguments.retain(|(buffer, _)| buffer.is_some());
        arguments.sort_by_key(|(buffer, _)| *buffer);
        let arguments: Vec<_> = arguments.into_iter().map(|(_, argument)| argument).collect();

        // Two draws in one run must differ.
        let bits = |(number, scalar): (u64, &Scalar)| {
            scalar.bits(symbols, seed.wrapping_add(number.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
        };
        let scalars: Vec<u64> = (0..).zip(&manifest.scalars).map(bits).collect();
        let call = Call { symbols, scalars: &scalars, arguments };
        Ok(Started { leases: runtime.start(self.executable(), &call)?, arguments: call.arguments })
    }

    fn bind(self, inputs: &[Input]) -> Result<Vec<i64>, Error> {
        let described: Vec<Description> =
            inputs.iter().map(|input| (input.name, input.dtype, input.shape)).collect();
        let symbols = self.manifest().bind(&described)?;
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

/// A run that is queued.
pub(crate) struct Started<'a> {
    leases: Leases,
    arguments: Vec<Argument<'a>>,
}

impl Started<'_> {
    /// Waits for its outputs. With none it waits too, or a fault would blame the next run.
    pub fn finish(
        &mut self,
        runtime: &mut Runtime,
        patience: Patience,
    ) -> Result<(), runtime::Error> {
        runtime.read_all(self.leases.results(&mut self.arguments), patience)
    }
}

fn named<'a>(inputs: &[Input<'a>]) -> Vec<(&'a str, Argument<'a>)> {
    inputs.iter().map(|input| (input.name, Argument::Read(input.bytes))).collect()
}

fn targets(outputs: &mut [Output]) -> Vec<&mut [u8]> {
    outputs.iter_mut().map(|output| output.bytes.as_mut_slice()).collect()
}

fn elements(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |all, size| all.saturating_mul(*size))
}
