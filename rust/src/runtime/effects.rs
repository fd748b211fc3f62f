//! What a call does to its arguments, as far as a fault bears on it.

use std::sync::Arc;

use super::faults::{Check, Contents};
use super::{Argument, Call, Error, Runtime, Storage};
use crate::ir::{Body, Family, Program, Size, Store, Type, Value, value_types};

impl Runtime {
    /// Refuses a call that reads what a fault spoiled, and otherwise returns the check that its
    /// inputs depend on. That is one of this thread's, since it waits for those of any other.
    pub(super) fn vet(
        &mut self,
        program: &Program,
        call: &Call,
        preprocessing: &[Storage],
    ) -> Result<Option<Arc<Check>>, Error> {
        if self.faults.are_ruled_out() {
            return Ok(None);
        }
        let mut inherited: Option<Arc<Check>> = None;
        let arguments = program.arguments().zip(&call.arguments).filter_map(|pair| match pair {
            ((id, _), Argument::Resident(storage, _)) => Some((Some(id), *storage)),
            _ => None,
        });
        for (id, storage) in arguments.chain(preprocessing.iter().map(|storage| (None, storage))) {
            match storage.contents() {
                Contents::Pending(check) if !check.is_of_this_thread() => {
                    self.synchronize()?;
                    return self.vet(program, call, preprocessing);
                }
                Contents::Pending(check) => {
                    inherited =
                        inherited.filter(|later| later.offset > check.offset).or(Some(check));
                }
                Contents::Spoiled(fault) if id.is_some_and(|id| is_loaded(program, id)) => {
                    return Err(Error::Spoiled(fault));
                }
                _ => {}
            }
        }
        Ok(inherited)
    }
}

/// The checks that bear on what one call writes.
pub(super) struct Doubts {
    /// On its results: its own, or else that of its inputs.
    pub results: Option<Arc<Check>>,
    /// On what it changes. Eager PyTorch would not have got here after any fault of the thread.
    pub changes: Option<Arc<Check>>,
}

impl Doubts {
    /// Notes a write to `storage`. `is_whole` says whether it leaves nothing of the old contents.
    pub fn mark(&self, storage: &Storage, is_whole: impl FnOnce() -> bool) {
        storage.note_write(|contents| self.after_write(contents, is_whole));
    }

    fn after_write(&self, contents: &Contents, is_whole: impl FnOnce() -> bool) -> Contents {
        let check = match contents {
            Contents::Blank => &self.results,
            Contents::Spoiled(fault) if !is_whole() => return Contents::Spoiled(*fault),
            _ => &self.changes,
        };
        Contents::depending_on(check.as_ref())
    }
}

fn bodies_using(program: &Program, id: usize) -> impl Iterator<Item = (&Body<Size>, usize)> {
    program.kernels.iter().flat_map(move |kernel| {
        let operand = kernel.operands.iter().position(|each| *each == id);
        kernel.bodies.iter().filter_map(move |body| Some((body, operand?)))
    })
}

fn is_loaded(program: &Program, id: usize) -> bool {
    bodies_using(program, id).any(|(body, operand)| {
        body.values.iter().any(|value| matches!(value, Value::Load(read, _) if *read == operand))
    })
}

/// Whether one plain map stores as many elements of the buffer as `bytes` hold.
pub(super) fn overwrites(program: &Program, id: usize, symbols: &[i64], bytes: u64) -> bool {
    bodies_using(program, id).any(|(body, operand)| {
        let is_plain = |store: &Store<Size>| {
            (store.operand, store.mask, store.atomic) == (operand, None, None)
                && store.index.values().is_empty()
        };
        let times = |product: u64, axis: &Size| {
            product.checked_mul(axis.evaluate(symbols)?.value.try_into().ok()?)
        };
        body.family == Family::Map
            && body.stores.iter().any(is_plain)
            && body.axes.iter().try_fold(program.buffers[id].dtype.bytes(), times) == Some(bytes)
    })
}

/// Whether any of its kernels takes an index or a divisor from the data.
pub(super) fn can_fault(program: &Program) -> bool {
    has_value(program, Value::can_fault)
}

pub(super) fn can_divide_by_zero(program: &Program) -> bool {
    has_value(program, Value::divides_integers)
}

fn has_value(program: &Program, test: impl Fn(&Value<Size>, Type) -> bool) -> bool {
    program.kernels.iter().any(|kernel| {
        let dtypes: Vec<_> = kernel.operands.iter().map(|id| program.buffers[*id].dtype).collect();
        kernel.bodies.iter().any(|body| {
            let types = value_types(&body.values, &dtypes).unwrap_or_default();
            body.values.iter().zip(types).any(|(value, of)| test(value, of))
        })
    })
}
