//! Undoes what a failed run did to a model's states.
//!
//! Copying a large KV cache before every run would cost as much as the run. So it is copied now
//! and then, and the runs since are kept: undoing goes back to the copy and repeats them.

use super::{Error, Input};
use crate::ir::DType;
use crate::runtime::{Runtime, Storage};

/// The runs between two copies. Each pays for that share of a copy.
const MOST_RUNS: usize = 32;
/// Copying states of this size costs less than keeping a run's inputs would.
const CHEAP_BYTES: u64 = 1 << 20;

struct Run {
    entry_point: usize,
    /// The name, dtype, shape and bytes of each.
    inputs: Vec<(String, DType, Vec<u64>, Vec<u8>)>,
    seed: u64,
}

pub(super) struct Journal {
    copies: Vec<Storage>,
    /// The runs since the copies were made, but for the last.
    earlier: Vec<Run>,
    /// Only this one can have failed. It is `None` if new copies are cheaper than keeping it.
    last: Option<Run>,
    /// An undoing that fails, as for lack of memory, starts again with the next run.
    is_undoing: bool,
}

impl Journal {
    pub fn new<'a>(
        runtime: &mut Runtime,
        states: impl Iterator<Item = &'a Storage>,
    ) -> Result<Self, Error> {
        let copies = states.map(|state| runtime.zeros(state.bytes())).collect::<Result<_, _>>()?;
        Ok(Self { copies, earlier: Vec::new(), last: None, is_undoing: false })
    }

    /// For when the states are about to be overwritten.
    pub fn forget(&mut self) {
        (self.last, self.is_undoing) = (None, false);
    }

    /// Undoes the last run if it failed, and gets ready to undo the next.
    pub fn begin(
        &mut self,
        runtime: &mut Runtime,
        states: &[&Storage],
        repeat: impl Fn(&mut Runtime, usize, &[Input], u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let pairs = || states.iter().zip(&self.copies);
        for state in states {
            self.is_undoing |= runtime.is_spoiled(state)?;
        }
        if self.is_undoing {
            pairs().try_for_each(|(state, copy)| runtime.copy(copy, state))?;
            for Run { entry_point, inputs, seed } in &self.earlier {
                let inputs = inputs.iter();
                let inputs = inputs.map(|(name, dtype, shape, bytes)| Input {
                    name,
                    dtype: *dtype,
                    shape,
                    bytes,
                });
                repeat(runtime, *entry_point, &inputs.collect::<Vec<_>>(), *seed)?;
            }
            (self.last, self.is_undoing) = (None, false);
        }
        match self.last.take().filter(|_| self.earlier.len() < MOST_RUNS) {
            Some(last) => self.earlier.push(last),
            None => {
                pairs().try_for_each(|(state, copy)| runtime.copy(state, copy))?;
                self.earlier.clear();
            }
        }
        Ok(())
    }

    /// Notes the run that was queued after [`Journal::begin`].
    pub fn record(&mut self, entry_point: usize, inputs: &[Input], seed: u64) {
        let state_bytes: u64 = self.copies.iter().map(Storage::bytes).sum();
        let input_bytes: u64 = inputs.iter().map(|input| input.bytes.len() as u64).sum();
        let is_worth_it = state_bytes > CHEAP_BYTES.max(input_bytes * MOST_RUNS as u64);
        let keep = |each: &Input| {
            (each.name.to_owned(), each.dtype, each.shape.to_vec(), each.bytes.to_vec())
        };
        self.last = is_worth_it.then(|| Run {
            entry_point,
            inputs: inputs.iter().map(keep).collect(),
            seed,
        });
    }
}
