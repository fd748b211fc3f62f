//! Starts a loop's next call before the host has looked at its arguments.
//!
//! Checking a model's hundreds of tensors takes as long as a fifth of its dispatches at batch 1. So
//! the first recording of the call that a loop is expected to make goes to the GPU at once. It writes
//! only to idle memory, and so does no harm if the call turns out to be another one.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::gpu::lock;
use super::memory::Place;
use super::pool::Page;
use super::replay::{KEPT_CALLS, Slot, Steps, WeakSlot};
use super::{Error, Executable, Patience, Runtime, STATS};
use crate::shader::Binding;

/// A pattern of calls must have held so often in a row, since a wrong guess wastes the GPU's time.
const CONFIRMATIONS: usize = 3;
// They cover every call since the expected head's, so none has recorded its slot in other parts.
const _: () = assert!(CONFIRMATIONS + 1 >= KEPT_CALLS);

/// The first recording of a call. It keeps no memory alive.
pub(super) struct Head {
    slot: WeakSlot,
    read: Vec<Weak<Page>>,
    written: Vec<Weak<Page>>,
}

impl Head {
    /// That of these `numbers` of the steps, if they need no scalars and write only to the workspace.
    pub fn of(steps: &Steps, numbers: std::ops::Range<usize>, slot: &Slot) -> Option<Self> {
        let mut head = Self { slot: Arc::downgrade(slot), read: Vec::new(), written: Vec::new() };
        let ready = &steps.instance.ready;
        for step in &ready.steps[numbers] {
            let shader = &ready.plan.kernels[step.kernel].dispatches[step.dispatch].shader;
            let accesses = shader.bindings.iter().filter_map(|binding| match binding {
                Binding::Storage { writable, .. } => Some(*writable),
                _ => None,
            });
            for (&(place, page), is_written) in step.pages.iter().zip(accesses) {
                if step.takes_scalars || is_written && !matches!(place, Place::Workspace(_)) {
                    return None;
                }
                let list = if is_written { &mut head.written } else { &mut head.read };
                list.push(Arc::downgrade(&steps.storages.at(place).pages[page]));
            }
        }
        Some(head).filter(|head| !head.written.is_empty())
    }
}

/// The heads of a program's recent calls, the latest first.
#[derive(Default)]
pub(super) struct History(VecDeque<Option<Arc<Head>>>);

impl History {
    pub fn note(&mut self, head: Option<Head>) {
        self.0.push_front(head.map(Arc::new));
        self.0.truncate(KEPT_CALLS + CONFIRMATIONS);
    }

    /// The next call's, if the calls have been taking turns with the same few sets of buffers.
    fn expected(&self) -> Option<Arc<Head>> {
        let at = |age: usize| self.0.get(age)?.as_ref();
        let holds = |period: &usize| {
            let pair = |age| at(age).zip(at(age + period));
            (0..CONFIRMATIONS).all(|age| pair(age).is_some_and(|(a, b)| a.slot.ptr_eq(&b.slot)))
        };
        at((1..=KEPT_CALLS).find(holds)? - 1).cloned()
    }
}

/// A call whose first recording is on the GPU, and has left its slot.
pub(super) struct HeadStart {
    slot: Slot,
    /// The queue's count of batches, with that recording.
    batches: u64,
}

impl Executable {
    /// Whether [`Runtime::anticipate`] could do anything.
    pub fn is_in_a_loop(&self) -> bool {
        lock(&self.history).expected().is_some()
    }
}

impl Runtime {
    /// Says that a call of `executable` is about to be made.
    pub fn anticipate(&mut self, executable: &Executable) -> Result<(), Error> {
        self.end_head_start(None);
        let Some(head) = lock(&executable.history).expected() else { return Ok(()) };
        let alive =
            |pages: &[Weak<Page>]| pages.iter().map(Weak::upgrade).collect::<Option<Vec<_>>>();
        let (Some(slot), Some(read), Some(written)) =
            (head.slot.upgrade(), alive(&head.read), alive(&head.written))
        else {
            return Ok(());
        };
        if !self.queue.has_caught_up() || !self.pool.are_idle(&written) || lock(&slot).len() < 2 {
            return Ok(());
        }
        let recording = lock(&slot).remove(0);
        self.queue.hold(read.iter().chain(&written));
        let outcome = self.queue.submit_recording(&recording, &[], Patience::Endless);
        self.head_start = Some(HeadStart { slot, batches: self.queue.closed });
        outcome
    }

    /// Whether a first recording was the last thing to be queued, so that its results still hold.
    pub(super) fn has_head_start(&self) -> bool {
        self.head_start.as_ref().is_some_and(|it| self.queue.is_waiting_for(it.batches))
    }

    /// Calls it off, unless it was for this `slot`, which then holds the rest of its call.
    pub(super) fn end_head_start(&mut self, slot: Option<&Slot>) {
        let holds = self.has_head_start();
        let Some(started) = self.head_start.take() else { return };
        let mut rest = lock(&started.slot);
        let is_right =
            holds && !rest.is_empty() && slot.is_some_and(|it| Arc::ptr_eq(it, &started.slot));
        if !is_right {
            rest.clear();
            self.faults.forget_recorded(self.queue.encoder());
        }
        STATS.calls_anticipated.add(is_right.into());
    }
}
