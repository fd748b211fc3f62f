//! Runs a model on inputs and outputs that stay on the GPU.

use super::{Description, EntryPoint, Error, Input, elements, resize};
use crate::runtime::{Argument, Patience, Runtime, Storage};

impl EntryPoint<'_> {
    /// As [`EntryPoint::run_into`]. Each tensor starts its storage, and an empty one has none.
    /// Only a model with a journal waits.
    pub(crate) fn run_resident(
        self,
        runtime: &mut Runtime,
        inputs: &[(Description, Option<&Storage>)],
        outputs: &[Option<&Storage>],
        seed: u64,
    ) -> Result<(), Error> {
        let described: Vec<_> = inputs.iter().map(|(description, _)| *description).collect();
        let symbols = self.manifest().bind(&described)?;
        // They come from the common pool, and the program may leave parts of them unwritten.
        outputs.iter().flatten().try_for_each(|storage| runtime.clear(storage))?;
        let target = |storage: &Option<_>| {
            storage.map_or(Argument::Write(&mut []), |storage| Argument::Resident(storage, 0))
        };
        let outputs = outputs.iter().map(target).collect();
        if self.model.journal.is_none() {
            let inputs = inputs.iter().map(|((name, ..), storage)| {
                (*name, storage.map_or(Argument::Read(&[]), |each| Argument::Resident(each, 0)))
            });
            return self.launch(runtime, &symbols, inputs.collect(), outputs, seed).map(drop);
        }

        // The journal keeps inputs on the host.
        let mut copies = vec![Vec::new(); inputs.len()];
        for ((_, dtype, shape), bytes) in described.iter().zip(&mut copies) {
            resize(bytes, elements(shape).saturating_mul(dtype.bytes()))?;
        }
        let pairs = inputs.iter().zip(&mut copies);
        let pairs = pairs.filter_map(|((_, storage), bytes)| Some(((*storage)?, &mut bytes[..])));
        runtime.read_all(pairs.collect(), Patience::UntilInterrupted)?;
        let inputs = described.iter().zip(&copies);
        let inputs =
            inputs.map(|(&(name, dtype, shape), bytes)| Input { name, dtype, shape, bytes });
        let mut started = self.start(runtime, &inputs.collect::<Vec<_>>(), outputs, seed)?;
        Ok(started.finish(runtime, Patience::UntilInterrupted)?)
    }
}
