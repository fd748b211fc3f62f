//! Replays a call that uses the same memory as an earlier one.
//!
//! wgpu's command buffers can be submitted once only. So each such call also records the commands
//! of the next while the GPU is busy, and the next has only to submit them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use super::call::Storages;
use super::faults::RECORDED_WORD;
use super::gpu::lock;
use super::head_start::Head;
use super::queue::{FIRST_SUBMIT, RECORDED_SCALARS, Recording};
use super::ready::Instance;
use super::recent::Recent;
use super::{Error, Patience, Runtime, STATS};

/// A loop that keeps its last result takes turns with a few sets of buffers.
pub(super) const KEPT_CALLS: usize = 4;
/// The recordings of all programs. Metal loses the device at 4,096 unsubmitted command buffers.
const MOST_RECORDINGS: usize = 128;
/// An idle GPU's first recording has one in so many of the steps, which lasts while the host gets to
/// the rest. It ends sooner at this [`Work::cost`](crate::plan::Work::cost).
const HEAD_SHARE: usize = 5;
const HEAD_COST: u64 = 1 << 33;

/// What an instance's recent calls left for the next one like them, by all that their commands name.
pub(super) struct Recordings(Mutex<Recent<Vec<u64>, Slot>>);

/// A recording for each submit of one call.
pub(super) type Slot = Arc<Mutex<Vec<Recording>>>;
pub(super) type WeakSlot = Weak<Mutex<Vec<Recording>>>;

impl Default for Recordings {
    fn default() -> Self {
        Self(Mutex::new(Recent::new(KEPT_CALLS)))
    }
}

/// The slots that may hold recordings, each with their number, the oldest first.
#[derive(Default)]
pub(super) struct Recorded(VecDeque<(WeakSlot, usize)>);

impl Recorded {
    /// Notes that `slot` gets `count` recordings, and drops the oldest to make room.
    fn note(&mut self, slot: &Slot, count: usize) {
        self.0.retain(|(other, _)| other.as_ptr() != Arc::as_ptr(slot));
        self.keep(MOST_RECORDINGS - count);
        self.0.push_back((Arc::downgrade(slot), count));
    }

    /// Drops all but the `most` latest recordings.
    pub fn keep(&mut self, most: usize) {
        let mut total: usize = self.0.iter().map(|(_, count)| count).sum();
        while total > most
            && let Some((slot, count)) = self.0.pop_front()
        {
            slot.upgrade().inspect(|slot| lock(slot).clear());
            total -= count;
        }
    }
}

/// The part of a call that is queued.
pub(super) struct Steps<'a> {
    pub instance: &'a Instance,
    pub first: usize,
    pub storages: &'a Storages<'a>,
    pub scalars: &'a [u64],
    /// Where its fault bits go.
    pub faults: u32,
    pub patience: Patience,
}

impl Runtime {
    /// Queues the steps, from a recording if there is one. Returns the head of the next call like it.
    /// `was_idle` says that the GPU had nothing but this call to do.
    pub(super) fn replay_or_encode(
        &mut self,
        steps: &Steps,
        was_idle: bool,
    ) -> Result<Option<Head>, Error> {
        let Storages { arguments, workspace, preprocessing } = steps.storages;
        let storages = arguments.iter().copied().chain(*workspace).chain(*preprocessing);
        let pages: Vec<_> = storages.flat_map(|storage| &storage.pages).collect();
        let mut key = vec![steps.first as u64];
        key.extend(pages.iter().map(|page| page.id));

        let known = lock(&steps.instance.recordings.0).get(&key).cloned();
        self.end_head_start(known.as_ref());
        let Some(slot) = known else {
            lock(&steps.instance.recordings.0).insert(key, Arc::default());
            return self.encode(steps).map(|()| None);
        };
        let recordings = std::mem::take(&mut *lock(&slot));
        if recordings.is_empty() {
            self.encode(steps)?;
            // The GPU must not wait for the recording.
            self.queue.flush()?;
        } else {
            STATS.calls_replayed.add(1);
            let outcome = recordings.iter().try_for_each(|recording| {
                self.queue.hold(pages.iter().copied());
                self.queue.submit_recording(recording, steps.scalars, steps.patience)
            });
            // These few commands go with the next submit.
            if steps.instance.ready.can_fault {
                self.faults.move_recorded(self.queue.encoder(), steps.faults);
            }
            outcome?;
        }

        let (parts, mut next) = (self.parts(steps, was_idle), Vec::new());
        if parts.len() > MOST_RECORDINGS {
            return Ok(None);
        }
        let head =
            parts.first().filter(|_| was_idle).and_then(|it| Head::of(steps, it.clone(), &slot));
        self.recorded.note(&slot, parts.len());
        for part in parts {
            let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default()).forget_lifetime();
            for number in part {
                let group = self.bind(steps.instance, number, steps.storages)?;
                let (step, grid) =
                    (&steps.instance.ready.steps[number], steps.instance.grids[number]);
                step.encode(&mut pass, &group, [RECORDED_SCALARS, RECORDED_WORD], grid);
            }
            next.push(self.queue.record(pass, encoder, pages.iter().copied()));
        }
        *lock(&slot) = next;
        Ok(head)
    }

    /// The steps of each submit, which must keep clear of the watchdog. A submit takes the host longer
    /// the more buffers it uses, so the first is short where the GPU `is_idle` until then.
    fn parts(&self, steps: &Steps, is_idle: bool) -> Vec<std::ops::Range<usize>> {
        let (all, mut parts) = (&steps.instance.ready.steps, Vec::new());
        let (mut start, mut cost, mut usual_cost) = (steps.first, 0, 0);
        let head_len = FIRST_SUBMIT.max((all.len() - steps.first) / HEAD_SHARE);
        for (number, step) in all.iter().enumerate().skip(steps.first) {
            cost += step.work.worst_cost();
            usual_cost += step.work.cost();
            let is_enough = number + 1 - start >= head_len || usual_cost >= HEAD_COST;
            if is_idle && parts.is_empty() && is_enough
                || self.queue.is_long(cost)
                || number + 1 == all.len()
            {
                parts.push(start..number + 1);
                (start, cost) = (number + 1, 0);
            }
        }
        parts
    }
}
