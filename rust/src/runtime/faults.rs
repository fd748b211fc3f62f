//! Finds out which call met a bad index or divisor, tells its thread, and keeps what was written
//! after it from being read.
//!
//! Eager PyTorch would have stopped at the fault, but here later calls are queued before it is
//! known. So each call that can fault gets a word of its own for the fault bits, and a [`Check`]
//! that the next wait resolves. A storage remembers the check that its contents depend on.

use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use wgpu::BufferUsages as Usage;

use super::queue::UNIFORM_ALIGNMENT;
use super::{Error, Gpu};
use crate::shader::{BOUNDS_FAULT, INDEX_FAULT};

/// The calls that may be unresolved at once. One more forces a wait.
const MOST_PENDING: usize = 2047;
pub(super) const FAULT_BYTES: u64 = ((MOST_PENDING + 1) * UNIFORM_ALIGNMENT) as u64;
/// Where a dispatch that is only being timed reports. Nothing reads it.
pub(super) const IGNORED_WORD: u32 = 0;
/// Where recorded commands report, whichever call submits them. It lies past all the others.
pub(super) const RECORDED_WORD: u32 = FAULT_BYTES as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("an index was out of range")]
    Index,
    #[error("an integer was divided by zero")]
    Division,
    #[error("a shader went out of bounds")]
    Bounds,
}

impl Fault {
    fn of(bits: u32) -> Option<Self> {
        match bits {
            0 => None,
            _ if bits & BOUNDS_FAULT != 0 => Some(Self::Bounds),
            _ if bits & INDEX_FAULT != 0 => Some(Self::Index),
            _ => Some(Self::Division),
        }
    }

    fn error(self) -> Error {
        match self {
            Self::Index => Error::IndexOutOfRange,
            Self::Division => Error::DivisionByZero,
            Self::Bounds => Error::device(self),
        }
    }
}

/// Whether a call faulted, or an earlier one of its thread did and had not yet said so.
pub(super) struct Check {
    thread: ThreadId,
    /// Its word's place in the buffer. Among pending checks, a later one has a higher place.
    pub offset: u32,
    outcome: OnceLock<Option<Fault>>,
}

/// What is known of a storage's contents.
#[derive(Clone, Default)]
pub(super) enum Contents {
    /// Nothing has written to it.
    #[default]
    Blank,
    Sound,
    /// They are sound if this check passes.
    Pending(Arc<Check>),
    Spoiled(Fault),
}

impl Contents {
    /// Replaces a check that has been resolved by its outcome.
    pub fn refresh(&mut self) {
        if let Self::Pending(check) = self
            && let Some(outcome) = check.outcome.get()
        {
            *self = outcome.map_or(Self::Sound, Self::Spoiled);
        }
    }

    pub fn depending_on(check: Option<&Arc<Check>>) -> Self {
        check.cloned().map_or(Self::Sound, Self::Pending)
    }
}

impl Check {
    pub fn is_of_this_thread(&self) -> bool {
        self.thread == thread::current().id()
    }
}

struct Unreported {
    thread: ThreadId,
    fault: Fault,
}

pub(super) struct Faults {
    /// What [`Binding::Faults`](crate::shader::Binding) binds one word of.
    pub buffer: wgpu::Buffer,
    /// One word, since a buffer cannot be copied into itself.
    relay: wgpu::Buffer,
    /// The checks since the last wait, in order.
    pending: Vec<Arc<Check>>,
    /// The last of those for each thread.
    latest: Vec<Arc<Check>>,
    /// At most one a thread, since a thread is told before it can queue more.
    unreported: Vec<Unreported>,
    has_ever_faulted: bool,
}

impl Faults {
    pub fn new(gpu: &Gpu) -> Result<Self, Error> {
        let copies = Usage::COPY_SRC | Usage::COPY_DST;
        Ok(Self {
            buffer: gpu.create_buffer(FAULT_BYTES + 4, Usage::STORAGE | copies)?,
            relay: gpu.create_buffer(4, copies)?,
            pending: Vec::new(),
            latest: Vec::new(),
            unreported: Vec::new(),
            has_ever_faulted: false,
        })
    }

    /// Whether every storage is known to be sound, so that none need be asked.
    pub fn are_ruled_out(&self) -> bool {
        self.pending.is_empty() && !self.has_ever_faulted
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() == MOST_PENDING
    }

    /// A check for the call that this thread is about to queue.
    pub fn open(&mut self) -> Arc<Check> {
        let (thread, offset) =
            (thread::current().id(), (self.pending.len() + 1) * UNIFORM_ALIGNMENT);
        let check = Arc::new(Check { thread, offset: offset as u32, outcome: OnceLock::new() });
        self.pending.push(Arc::clone(&check));
        self.latest.retain(|other| other.thread != thread);
        self.latest.push(Arc::clone(&check));
        check
    }

    /// Moves what recorded commands have reported to the word at `offset`.
    pub fn move_recorded(&self, encoder: &mut wgpu::CommandEncoder, offset: u32) {
        encoder.copy_buffer_to_buffer(&self.buffer, RECORDED_WORD.into(), &self.relay, 0, 4);
        encoder.copy_buffer_to_buffer(&self.relay, 0, &self.buffer, offset.into(), 4);
        self.forget_recorded(encoder);
    }

    pub fn forget_recorded(&self, encoder: &mut wgpu::CommandEncoder) {
        encoder.clear_buffer(&self.buffer, RECORDED_WORD.into(), None);
    }

    /// The check that covers all that this thread has queued since the last wait.
    pub fn latest(&self) -> Option<Arc<Check>> {
        self.latest.iter().find(|check| check.is_of_this_thread()).cloned()
    }

    /// How many of the buffer's bytes [`Faults::resolve`] needs.
    pub fn pending_bytes(&self) -> usize {
        self.pending.last().map_or(0, |check| check.offset as usize + 4)
    }

    /// Gives every pending check its outcome, and says whether the buffer must be cleared.
    pub fn resolve(&mut self, bytes: &[u8]) -> bool {
        let mut is_dirty = false;
        self.latest.clear();
        for check in self.pending.drain(..) {
            let bits = bytemuck::pod_read_unaligned(&bytes[check.offset as usize..][..4]);
            let earlier = self.unreported.iter().find(|each| each.thread == check.thread);
            let (earlier, own) = (earlier.map(|each| each.fault), Fault::of(bits));
            if let (None, Some(fault)) = (earlier, own) {
                self.unreported.push(Unreported { thread: check.thread, fault });
            }
            check.outcome.get_or_init(|| earlier.or(own));
            is_dirty |= own.is_some();
        }
        self.has_ever_faulted |= is_dirty;
        is_dirty
    }

    /// Fails, once, if a call of this thread is known to have faulted.
    pub fn report(&mut self) -> Result<(), Error> {
        let is_own = |each: &Unreported| each.thread == thread::current().id();
        match self.unreported.iter().position(is_own) {
            Some(position) => Err(self.unreported.remove(position).fault.error()),
            None => Ok(()),
        }
    }

    /// The faults that their threads never asked for.
    pub fn take_unreported(&mut self) -> Vec<Error> {
        self.unreported.drain(..).map(|each| each.fault.error()).collect()
    }
}
