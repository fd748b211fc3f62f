//! Work on its way to the GPU, in order. It is submitted in batches, and only a read waits.

use std::collections::VecDeque;
use std::sync::Arc;

use wgpu::BufferUsages as Usage;

use super::pool::Page;
use super::{Error, Gpu, STATS};
use crate::codegen::Work;
use crate::ir::Program;

/// The dispatches in a submit. A long program's first has few, so that the GPU starts while the host
/// encodes the rest, and each next one twice as many.
const FIRST_SUBMIT: usize = 8;
const LARGEST_SUBMIT: usize = 64;
/// Likewise for a submit's [`Work::cost`], from each wait on, up to a part of the longest work.
const FIRST_COST: u64 = 1 << 31;
/// How many submits the host may be ahead, which bounds the memory that they hold.
const MOST_IN_FLIGHT: usize = 32;

/// What one binding of scalars spans.
pub(super) const SCALAR_BYTES: u64 = 8 * Program::MAX_SCALARS as u64;
const SCALAR_RING_BYTES: usize = 64 << 10;
/// The alignment of a uniform binding at baseline limits.
pub(super) const UNIFORM_ALIGNMENT: usize = 256;

pub(super) struct Queue {
    pub gpu: Arc<Gpu>,
    /// The open pass. It is declared before its encoder, so that it ends first.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    dispatches: usize,
    batch_size: usize,
    cost: u64,
    batch_cost: u64,
    /// What the unsubmitted commands use. wgpu refuses a command on a buffer that was destroyed.
    held: Vec<Arc<Page>>,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    /// A ring that holds the scalars of many calls, so that no copy comes between their dispatches.
    pub scalars: wgpu::Buffer,
    scalar_bytes: Vec<u8>,
    scalars_sent: usize,
    /// The upload buffer that the commands read. It must be unmapped for the submit.
    pub staging: Option<wgpu::Buffer>,
}

impl Queue {
    pub fn new(gpu: Arc<Gpu>) -> Result<Self, Error> {
        let ring = SCALAR_RING_BYTES as u64 + SCALAR_BYTES;
        Ok(Self {
            scalars: gpu.create_buffer(ring, Usage::UNIFORM | Usage::COPY_DST)?,
            gpu,
            pass: None,
            encoder: None,
            dispatches: 0,
            batch_size: LARGEST_SUBMIT,
            cost: 0,
            batch_cost: FIRST_COST,
            held: Vec::new(),
            in_flight: VecDeque::new(),
            scalar_bytes: Vec::new(),
            scalars_sent: 0,
            staging: None,
        })
    }

    pub fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.pass = None;
        self.encoder
            .get_or_insert_with(|| self.gpu.device.create_command_encoder(&Default::default()))
    }

    pub fn hold<'a>(&mut self, pages: impl IntoIterator<Item = &'a Arc<Page>>) {
        self.held.extend(pages.into_iter().cloned());
    }

    /// Returns where a call's dispatches find these scalars.
    pub fn push_scalars(&mut self, scalars: &[u64]) -> Result<u32, Error> {
        let bytes: &[u8] = bytemuck::cast_slice(scalars);
        if self.scalar_bytes.len() + bytes.len() > SCALAR_RING_BYTES {
            self.submit()?;
            self.scalar_bytes.clear();
            self.scalars_sent = 0;
        }
        let start = self.scalar_bytes.len();
        self.scalar_bytes.extend(bytes);
        self.scalar_bytes.resize((start + bytes.len()).next_multiple_of(UNIFORM_ALIGNMENT), 0);
        Ok(start as u32)
    }

    /// Notes that this many dispatches are about to follow.
    pub fn expect(&mut self, dispatches: usize) {
        if dispatches > 2 * FIRST_SUBMIT {
            (self.dispatches, self.batch_size) = (0, FIRST_SUBMIT);
        }
    }

    /// Counts the dispatch that was just encoded, and submits if the batch is full.
    pub fn count(&mut self, work: Work) -> Result<(), Error> {
        (self.dispatches, self.cost) = (self.dispatches + 1, self.cost + work.cost());
        let most = self.batch_cost.min(self.gpu.capabilities.longest_work / 4);
        if self.dispatches >= self.batch_size || self.cost >= most {
            self.submit()?;
            self.batch_size = LARGEST_SUBMIT.min(2 * self.batch_size);
            self.batch_cost = 2 * most;
        }
        Ok(())
    }

    pub fn pass(&mut self) -> &mut wgpu::ComputePass<'static> {
        let pass = self.pass.take().unwrap_or_else(|| {
            self.encoder().begin_compute_pass(&Default::default()).forget_lifetime()
        });
        self.pass.insert(pass)
    }

    /// Returns what to wait for.
    pub fn submit(&mut self) -> Result<Option<wgpu::SubmissionIndex>, Error> {
        (self.pass, self.dispatches, self.cost) = (None, 0, 0);
        let sent = std::mem::replace(&mut self.scalars_sent, self.scalar_bytes.len());
        if sent < self.scalar_bytes.len() {
            self.gpu.queue.write_buffer(&self.scalars, sent as u64, &self.scalar_bytes[sent..]);
        }
        let staging = self.staging.take();
        staging.iter().for_each(wgpu::Buffer::unmap);
        let submission =
            self.gpu.queue.submit(self.encoder.take().map(wgpu::CommandEncoder::finish));
        STATS.submits.add(1);
        // A failure to map shows when the range is asked for.
        staging.iter().for_each(|buffer| buffer.map_async(wgpu::MapMode::Write, .., |_| {}));
        self.held.clear();
        self.in_flight.extend(submission.clone());
        if self.in_flight.len() > MOST_IN_FLIGHT {
            self.gpu.wait(self.in_flight.pop_front())?;
        }
        self.gpu.check().map(|()| submission)
    }

    pub fn last_submission(&self) -> Option<wgpu::SubmissionIndex> {
        self.in_flight.back().cloned()
    }

    /// Notes that the GPU has caught up.
    pub fn drained(&mut self) {
        self.in_flight.clear();
        self.batch_cost = FIRST_COST;
    }
}
