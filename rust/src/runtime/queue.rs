//! Work on its way to the GPU, in order. It is submitted in batches, and only a read waits.

use std::sync::{Arc, Mutex};

use wgpu::BufferUsages as Usage;

use super::gpu::lock;
use super::heartbeat::Heartbeat;
use super::pool::Page;
use super::submitter::{Batch, Mapping, Submission, Submitter};
use super::{Error, Gpu, Patience};
use crate::ir::Program;
use crate::plan::Work;

/// The dispatches in a submit. A long program's first has few, so that the GPU starts while the host
/// encodes the rest, and each next one twice as many.
pub(super) const FIRST_SUBMIT: usize = 8;
const LARGEST_SUBMIT: usize = 64;
/// Likewise for a submit's [`Work::cost`], from each wait on.
const FIRST_COST: u64 = 1 << 31;
const LARGEST_COST: u64 = 1 << 36;
/// The fewest dispatches in a long program.
const LONG_PROGRAM: usize = 2 * FIRST_SUBMIT + 1;
/// How many submits the host may be ahead, which bounds the memory that they hold.
const MOST_IN_FLIGHT: u64 = 32;

/// What one binding of scalars spans.
pub(super) const SCALAR_BYTES: u64 = 8 * Program::MAX_SCALARS as u64;
const SCALAR_RING_BYTES: usize = 64 << 10;
/// Where recorded commands find their call's scalars: past the ring, so always at one place.
pub(super) const RECORDED_SCALARS: u32 = SCALAR_RING_BYTES as u32;
/// The alignment of a uniform binding at baseline limits.
pub(super) const UNIFORM_ALIGNMENT: usize = 256;

/// Commands for a later submit. They are there once the submitter has caught up.
pub(super) type Recording = Arc<Mutex<Option<wgpu::CommandBuffer>>>;

pub(super) struct Queue {
    pub gpu: Arc<Gpu>,
    /// The open pass. It is declared before its encoder, so that it ends first.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    dispatches: usize,
    batch_size: usize,
    cost: u64,
    batch_cost: u64,
    /// The open batch's [`Work::worst_cost`], which stays within a part of the longest work.
    worst_cost: u64,
    /// What the open batch uses.
    held: Vec<Arc<Page>>,
    pub submitter: Submitter,
    /// How many batches were closed, and how many of them the GPU is known to have run.
    pub closed: u64,
    finished: u64,
    /// Whether the host stays ahead of the GPU by readbacks. Small submits then gain nothing.
    runs_ahead: bool,
    /// A ring that holds the scalars of many calls, so that no copy comes between their dispatches.
    pub scalars: wgpu::Buffer,
    scalar_bytes: Vec<u8>,
    scalars_sent: usize,
    /// The upload buffer that the open batch reads.
    pub staging: Option<wgpu::Buffer>,
    /// Where a submit can fail unreported, it beats at the end of every pass and every batch.
    heartbeat: Option<Heartbeat>,
}

impl Queue {
    pub fn new(gpu: Arc<Gpu>, fails_silently: bool) -> Result<Self, Error> {
        let ring = SCALAR_RING_BYTES as u64 + SCALAR_BYTES;
        Ok(Self {
            scalars: gpu.create_buffer(ring, Usage::UNIFORM | Usage::COPY_DST)?,
            submitter: Submitter::new(Arc::clone(&gpu)),
            heartbeat: fails_silently.then(|| Heartbeat::new(&gpu)).transpose()?,
            gpu,
            pass: None,
            encoder: None,
            dispatches: 0,
            batch_size: LARGEST_SUBMIT,
            cost: 0,
            batch_cost: FIRST_COST,
            worst_cost: 0,
            held: Vec::new(),
            closed: 0,
            finished: 0,
            runs_ahead: false,
            scalar_bytes: Vec::new(),
            scalars_sent: 0,
            staging: None,
        })
    }

    pub fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.end_pass();
        self.encoder
            .get_or_insert_with(|| self.gpu.device.create_command_encoder(&Default::default()))
    }

    fn end_pass(&mut self) {
        if let (Some(mut pass), Some(heartbeat)) = (self.pass.take(), &mut self.heartbeat) {
            heartbeat.beat(&mut pass);
        }
    }

    /// Queues a copy of the heartbeat's counter to `buffer`, and returns what it should then hold.
    pub fn fetch_heartbeat(&mut self, buffer: &wgpu::Buffer, offset: u64) -> Option<u32> {
        let counter = self.heartbeat.as_ref()?.counter.clone();
        self.pass();
        self.encoder().copy_buffer_to_buffer(&counter, 0, buffer, offset, 4);
        self.heartbeat.as_ref().map(|heartbeat| heartbeat.expected)
    }

    /// Drops the open batch's commands, as a submit that fails does.
    pub fn discard(&mut self) {
        self.pass();
        self.end_pass();
        self.encoder = None;
    }

    pub fn hold<'a>(&mut self, pages: impl IntoIterator<Item = &'a Arc<Page>>) {
        self.held.extend(pages.into_iter().cloned());
    }

    /// Returns where a call's dispatches find these scalars.
    pub fn push_scalars(&mut self, scalars: &[u64]) -> Result<u32, Error> {
        let bytes: &[u8] = bytemuck::cast_slice(scalars);
        if self.scalar_bytes.len() + bytes.len() > SCALAR_RING_BYTES {
            self.hand_over(false, Patience::Endless)?;
            self.scalar_bytes.clear();
            self.scalars_sent = 0;
        }
        let start = self.scalar_bytes.len();
        self.scalar_bytes.extend(bytes);
        self.scalar_bytes.resize((start + bytes.len()).next_multiple_of(UNIFORM_ALIGNMENT), 0);
        Ok(start as u32)
    }

    /// Whether the GPU would stand idle while the host encodes and submits so many dispatches.
    pub fn would_delay(&self, dispatches: usize) -> bool {
        dispatches >= LONG_PROGRAM && self.has_caught_up()
    }

    /// Whether the GPU is known to have run all that was submitted.
    pub fn has_caught_up(&self) -> bool {
        self.finished == self.closed
    }

    /// Whether nothing was queued after the first `count` batches, and no one has seen them finish.
    pub fn is_waiting_for(&self, count: u64) -> bool {
        self.closed == count && self.encoder.is_none() && !self.has_caught_up()
    }

    /// Notes that this many dispatches are about to follow.
    pub fn expect(&mut self, dispatches: usize) {
        if dispatches >= LONG_PROGRAM {
            let first = if self.runs_ahead { LARGEST_SUBMIT } else { FIRST_SUBMIT };
            (self.dispatches, self.batch_size) = (0, first);
            self.submitter.wake();
        }
    }

    /// Counts the dispatch that was just encoded, and submits if the batch is full.
    pub fn count(&mut self, work: Work, patience: Patience) -> Result<(), Error> {
        (self.dispatches, self.cost) = (self.dispatches + 1, self.cost + work.cost());
        self.worst_cost += work.worst_cost();
        let is_long = self.is_long(self.worst_cost);
        if self.dispatches >= self.batch_size || self.cost >= self.batch_cost || is_long {
            // A batch is cut short only so that the GPU need not wait for it.
            self.hand_over(self.dispatches < LARGEST_SUBMIT, patience)?;
            self.batch_size = LARGEST_SUBMIT.min(2 * self.batch_size);
            self.batch_cost = LARGEST_COST.min(2 * self.batch_cost);
        }
        Ok(())
    }

    /// Whether a batch of this [`Work::worst_cost`] must end.
    pub fn is_long(&self, worst_cost: u64) -> bool {
        worst_cost >= self.gpu.target.longest_work / 4
    }

    /// Has the submitter's thread finish these commands, which use `pages`, and keep them.
    pub fn record<'a>(
        &mut self,
        mut pass: wgpu::ComputePass<'static>,
        encoder: wgpu::CommandEncoder,
        pages: impl Iterator<Item = &'a Arc<Page>>,
    ) -> Recording {
        self.heartbeat.iter().for_each(|heartbeat| heartbeat.encode(&mut pass));
        drop(pass);
        let (recording, held) = (Recording::default(), pages.cloned().collect());
        let kept_in = Some(Arc::clone(&recording));
        let batch = Batch { encoder: Some(encoder), held, kept_in, ..Batch::default() };
        self.submitter.hand_over(batch, false);
        recording
    }

    /// Puts all that is queued on the GPU now, and then the recording.
    pub fn submit_recording(
        &mut self,
        recording: &Recording,
        scalars: &[u64],
        patience: Patience,
    ) -> Result<(), Error> {
        self.submitter.flush();
        // It is missing only if wgpu has failed.
        let missing = || Error::device("a call could not be recorded");
        let recorded = Some(lock(recording).take().ok_or_else(missing)?);
        let mut batch = Batch { recorded, ..self.close() };
        if !scalars.is_empty() {
            let bytes = bytemuck::cast_slice(scalars).to_vec();
            batch.writes.push((self.scalars.clone(), RECORDED_SCALARS.into(), bytes));
        }
        self.heartbeat.iter_mut().for_each(Heartbeat::count);
        self.submitter.submit(batch);
        self.keep_pace(patience)
    }

    pub fn pass(&mut self) -> &mut wgpu::ComputePass<'static> {
        let pass = self.pass.take().unwrap_or_else(|| {
            self.encoder().begin_compute_pass(&Default::default()).forget_lifetime()
        });
        self.pass.insert(pass)
    }

    /// Puts all that is queued on the GPU now.
    pub fn submit(&mut self) -> Result<Submission, Error> {
        let batch = self.close();
        let submission = self.submitter.submit(batch);
        self.keep_pace(Patience::Endless).map(|()| submission)
    }

    /// As [`Queue::submit`], but with nothing queued it gives the latest submit.
    pub fn flush(&mut self) -> Result<Submission, Error> {
        if self.encoder.is_none() { Ok(self.submitter.recent(0)) } else { self.submit() }
    }

    /// Has all that is queued submitted soon, and then the buffer mapped. The host need not wait.
    pub fn hand_over_mapping(&mut self, mapping: Arc<Mapping>) -> Result<(), Error> {
        let batch = Batch { mapping: Some(mapping), ..self.close() };
        self.submitter.hand_over(batch, false);
        self.runs_ahead = true;
        self.keep_pace(Patience::Endless)
    }

    /// Notes that the GPU has run the first `count` batches.
    pub fn note_finished(&mut self, count: u64) {
        self.finished = self.finished.max(count);
    }

    fn hand_over(&mut self, is_urgent: bool, patience: Patience) -> Result<(), Error> {
        let batch = self.close();
        self.submitter.hand_over(batch, is_urgent);
        self.keep_pace(patience)
    }

    fn close(&mut self) -> Batch {
        if self.heartbeat.is_some() {
            self.pass();
        }
        self.end_pass();
        (self.dispatches, self.cost, self.worst_cost) = (0, 0, 0);
        self.closed += 1;
        let sent = std::mem::replace(&mut self.scalars_sent, self.scalar_bytes.len());
        let unsent = &self.scalar_bytes[sent..];
        Batch {
            encoder: self.encoder.take(),
            writes: Vec::from_iter(
                (!unsent.is_empty()).then(|| (self.scalars.clone(), sent as u64, unsent.to_vec())),
            ),
            staging: self.staging.take(),
            held: std::mem::take(&mut self.held),
            ..Batch::default()
        }
    }

    fn keep_pace(&mut self, patience: Patience) -> Result<(), Error> {
        if self.closed - self.finished > MOST_IN_FLIGHT {
            // For half of them at once, since every wait also waits for the submitter.
            self.wait_for(self.closed - MOST_IN_FLIGHT / 2, patience)?;
        }
        self.gpu.check()
    }

    /// Waits until the GPU has run the first `count` batches.
    pub fn wait_for(&mut self, count: u64, patience: Patience) -> Result<(), Error> {
        if count > self.finished {
            self.gpu.wait_with(self.submitter.recent((self.closed - count) as usize), patience)?;
            self.finished = count;
        }
        Ok(())
    }

    /// Whether all work is known to have run, so that the host may change any buffer.
    pub fn is_idle(&self) -> bool {
        self.encoder.is_none() && self.has_caught_up()
    }

    /// Notes that the GPU has caught up.
    pub fn drained(&mut self) {
        (self.finished, self.batch_cost, self.runs_ahead) = (self.closed, FIRST_COST, false);
    }
}
