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

/// An input's name, dtype, shape and bytes.
type Kept = (String, DType, Vec<u64>, Vec<u8>);

pub(super) struct Journal {
    copies: Vec<Storage>,
    /// The inputs and the seed of each run since the copies were made. `None` if they are stale.
    runs: Option<Vec<(Vec<Kept>, u64)>>,
    /// Whether a run has begun and not been committed.
    is_open: bool,
}

impl Journal {
    pub fn new<'a>(
        runtime: &mut Runtime,
        states: impl Iterator<Item = &'a Storage>,
    ) -> Result<Self, Error> {
        let copies = states.map(|state| runtime.zeros(state.bytes())).collect::<Result<_, _>>()?;
        Ok(Self { copies, runs: None, is_open: false })
    }

    /// For when the states are about to be overwritten.
    pub fn forget(&mut self) {
        (self.runs, self.is_open) = (None, false);
    }

    /// Makes the states those of the last committed run, and gets ready to undo the next.
    pub fn begin(
        &mut self,
        runtime: &mut Runtime,
        states: &[&Storage],
        repeat: impl Fn(&mut Runtime, &[Input], u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let pairs = || states.iter().zip(&self.copies);
        if self.is_open {
            // A run that was interrupted may yet turn out to have faulted.
            runtime.synchronize()?;
            pairs().try_for_each(|(state, copy)| runtime.copy(copy, state))?;
            for (inputs, seed) in self.runs.iter().flatten() {
                let inputs = inputs.iter().map(|(name, dtype, shape, bytes)| Input {
                    name,
                    dtype: *dtype,
                    shape,
                    bytes,
                });
                repeat(runtime, &inputs.collect::<Vec<_>>(), *seed)?;
            }
            self.runs = None;
            self.is_open = false;
        }
        if self.runs.is_none() {
            pairs().try_for_each(|(state, copy)| runtime.copy(state, copy))?;
            self.runs = Some(Vec::new());
        }
        self.is_open = true;
        Ok(())
    }

    pub fn commit(&mut self, inputs: &[Input], seed: u64) {
        let state_bytes: u64 = self.copies.iter().map(Storage::bytes).sum();
        let input_bytes: u64 = inputs.iter().map(|input| input.bytes.len() as u64).sum();
        let is_worth_it = state_bytes > CHEAP_BYTES.max(input_bytes * MOST_RUNS as u64);
        let keep = |each: &Input| {
            (each.name.to_owned(), each.dtype, each.shape.to_vec(), each.bytes.to_vec())
        };
        match &mut self.runs {
            Some(runs) if is_worth_it && runs.len() < MOST_RUNS => {
                runs.push((inputs.iter().map(keep).collect(), seed));
            }
            runs => *runs = None,
        }
        self.is_open = false;
    }
}
