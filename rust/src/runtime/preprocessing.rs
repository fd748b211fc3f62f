//! What a program's weight preprocessing left, which serves every call until a weight changes.

use super::faults::Contents;
use super::pool::Pool;
use super::{Argument, Error, Storage};
use crate::ir::{Program, Role};

pub(super) struct Preprocessing {
    /// The arguments that the preprocessing reads, by position.
    sources: Vec<usize>,
    /// The version and the offset of each, when the results were computed.
    stamp: Option<Vec<(u64, u64)>>,
    pub results: Vec<Storage>,
}

/// The temporaries that the preprocessing hands to the other kernels.
pub(super) fn results_of(program: &Program) -> Vec<usize> {
    let (preprocessing, rest) = program.kernels.split_at(program.preprocessing);
    let mut found: Vec<usize> =
        preprocessing.iter().flat_map(|kernel| &kernel.operands).copied().collect();
    found.sort_unstable();
    found.dedup();
    found.retain(|id| {
        program.buffers[*id].role == Role::Temporary && rest.iter().any(|k| k.operands.contains(id))
    });
    found
}

impl Preprocessing {
    pub fn new(program: &Program) -> Self {
        let is_read =
            |id| program.kernels[..program.preprocessing].iter().any(|k| k.operands.contains(&id));
        let arguments = program.arguments().enumerate();
        let sources = arguments.filter(|(_, (id, _))| is_read(*id)).map(|(position, _)| position);
        Self { sources: sources.collect(), stamp: None, results: Vec::new() }
    }

    /// `None` if a source is on the host, where it may change unseen.
    fn stamp_of(&self, arguments: &[Argument]) -> Option<Vec<(u64, u64)>> {
        let of = |position: &usize| match arguments[*position] {
            Argument::Resident(storage, offset) => Some((storage.version(), offset)),
            _ => None,
        };
        self.sources.iter().map(of).collect()
    }

    /// Whether the results hold for these arguments. If not, there is now room for new ones.
    pub fn prepare(
        &mut self,
        arguments: &[Argument],
        bytes: &[u64],
        pool: &Pool,
    ) -> Result<bool, Error> {
        // Preprocessing that faulted runs again, so that every call reports it.
        let is_sound = |storage: &Storage| !matches!(storage.contents(), Contents::Spoiled(_));
        if self.stamp.is_some()
            && self.stamp == self.stamp_of(arguments)
            && self.results.iter().all(is_sound)
        {
            return Ok(true);
        }
        self.stamp = None;
        if self.results.len() != bytes.len() {
            self.results =
                bytes.iter().map(|each| pool.dedicated(*each)).collect::<Result<_, _>>()?;
        }
        Ok(false)
    }

    pub fn note_queued(&mut self, arguments: &[Argument]) {
        self.stamp = self.stamp_of(arguments);
    }
}
