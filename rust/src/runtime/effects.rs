//! What a call does to its arguments, as far as a fault bears on it.

use std::sync::Arc;

use super::faults::{Check, Contents};
use super::{Argument, Call, Error, Runtime, Storage};
use crate::ir::{Body, Family, Kernel, Op, Program, Role, Size, Store, Type, Value, value_types};

impl Runtime {
    /// Refuses a call that reads what a fault spoiled, and otherwise returns the check that its
    /// inputs depend on. That is one of this thread's, since it waits for those of any other.
    pub(super) fn vet(
        &mut self,
        program: &Program,
        call: &Call,
        setup: &[Storage],
    ) -> Result<Option<Arc<Check>>, Error> {
        let mut inherited: Option<Arc<Check>> = None;
        let arguments = program.arguments().zip(&call.arguments).filter_map(|pair| match pair {
            ((id, _), Argument::Resident(storage, _)) => Some((Some(id), *storage)),
            _ => None,
        });
        for (id, storage) in arguments.chain(setup.iter().map(|storage| (None, storage))) {
            match storage.contents() {
                Contents::Pending(check) if !check.is_of_this_thread() => {
                    self.synchronize()?;
                    return self.vet(program, call, setup);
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
        let check = match storage.contents() {
            Contents::Blank => &self.results,
            spoiled @ Contents::Spoiled(_) if !is_whole() => return storage.note_write(spoiled),
            _ => &self.changes,
        };
        storage.note_write(Contents::depending_on(check.as_ref()));
    }
}

fn bodies_using(program: &Program, id: usize) -> impl Iterator<Item = (&Body<Size>, usize)> {
    program.kernels.iter().flat_map(move |kernel| {
        let operand = kernel.operands.iter().position(|each| *each == id);
        kernel.bodies().filter_map(move |body| Some((body, operand?)))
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
            (store.operand, store.mask, store.combine) == (operand, None, None)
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

/// Whether the program is one scatter into its one state, which a bad index leaves sound: the
/// faulty write is skipped, and whatever follows the scatter only copies.
pub(super) fn is_lone_scatter(program: &Program) -> bool {
    let bodies: Vec<_> =
        program.kernels.iter().flat_map(|k| k.bodies().map(move |body| (k, body))).collect();
    let Some(first) = bodies.iter().position(|(_, body)| checks_indices(body)) else {
        return false;
    };
    let copies = |value: &Value<Size>| matches!(value, Value::Load(..) | Value::Cast(..));
    program.buffers.iter().filter(|buffer| buffer.role == Role::State).count() == 1
        && !stores_garbage(bodies[first].1)
        && bodies[first + 1..].iter().all(|(_, body)| body.values.iter().all(copies))
        && !bodies.iter().any(|(kernel, body)| divides_integers(program, kernel, body))
}

/// Whether any of its kernels takes an index or a divisor from the data.
pub(super) fn can_fault(program: &Program) -> bool {
    program.kernels.iter().any(|kernel| {
        kernel.bodies().any(|body| checks_indices(body) || divides_integers(program, kernel, body))
    })
}

fn checks_indices(body: &Body<Size>) -> bool {
    body.values.iter().any(|value| matches!(value, Value::Checked(..)))
}

/// Whether a bad index can reach a stored value, or a store that no mask then skips.
fn stores_garbage(body: &Body<Size>) -> bool {
    let mut is_bad: Vec<bool> = Vec::with_capacity(body.values.len());
    for value in &body.values {
        let reads_bad = value.arguments().iter().any(|id| is_bad[*id]);
        is_bad.push(reads_bad || matches!(value, Value::Checked(..)));
    }
    let is_skipped = |store: &Store<Size>| store.mask.is_some_and(|id| is_bad[id]);
    body.stores.iter().any(|store| is_bad[store.value] || !is_skipped(store))
}

fn divides_integers(program: &Program, kernel: &Kernel, body: &Body<Size>) -> bool {
    let dtypes: Vec<_> = kernel.operands.iter().map(|id| program.buffers[*id].dtype).collect();
    let types = value_types(&body.values, &dtypes).unwrap_or_default();
    body.values
        .iter()
        .zip(types)
        .any(|pair| matches!(pair, (Value::Apply(Op::Div | Op::Rem, _), Type::I32 | Type::I64)))
}
