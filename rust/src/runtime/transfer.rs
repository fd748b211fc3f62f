//! Moves bytes between host and GPU through two rings of reused staging buffers.
//!
//! A large transfer goes chunk by chunk, so that the host copies one while the GPU copies another.
//! On unified memory the host skips the rings, except to upload behind work that has yet to run.

use std::collections::VecDeque;
use std::hint::black_box;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use wgpu::{BufferUsages as Usage, MapMode, WriteOnly};

use super::gpu::lock;
use super::submitter::Submission;
use super::unified::{self, HostAddress};
use super::{Error, Gpu, Patience, Queue, STATS, Storage};

const CHUNK_BYTES: usize = 4 << 20;
/// Room after a chunk for the heartbeat's counter.
const SPARE_BYTES: usize = 256;
const RING_LEN: usize = 4;
const HOST_PAGE_BYTES: usize = 4096;
/// One core cannot copy as fast as the bus delivers, so a copy of this size is shared out.
const PARALLEL_BYTES: usize = 1 << 20;
const SHARE_BYTES: usize = 256 << 10;

pub(super) struct Transfers {
    /// Each with the count of batches after which it is mapped again. The first is being filled.
    uploads: VecDeque<(wgpu::Buffer, u64)>,
    /// Bytes used in the first upload buffer.
    staged: usize,
    downloads: Vec<wgpu::Buffer>,
}

impl Transfers {
    pub fn new(gpu: &Gpu) -> Result<Self, Error> {
        let bytes = (CHUNK_BYTES + SPARE_BYTES) as u64;
        let ring = |usage| (0..RING_LEN).map(move |_| gpu.create_buffer(bytes, usage));
        Ok(Self {
            uploads: ring(Usage::MAP_WRITE | Usage::COPY_SRC)
                .map(|b| Ok((b?, 0)))
                .collect::<Result<_, Error>>()?,
            staged: 0,
            downloads: ring(Usage::MAP_READ | Usage::COPY_DST).collect::<Result<_, _>>()?,
        })
    }
}

/// Bytes to fetch from the start of a buffer.
pub(super) struct Download<'a> {
    source: &'a wgpu::Buffer,
    host: Option<HostAddress>,
    pub target: &'a mut [u8],
}

impl<'a> Download<'a> {
    pub fn new(source: &'a wgpu::Buffer, target: &'a mut [u8]) -> Self {
        Self { source, host: None, target }
    }

    pub fn of(
        storage: &'a Storage,
        target: &'a mut [u8],
        gpu: &Gpu,
    ) -> impl Iterator<Item = Self> + use<'a> {
        let parts = target.chunks_mut(gpu.target.page_bytes as usize);
        storage.pages.iter().zip(parts).map(|(page, target)| Self {
            source: &page.buffer,
            host: page.host,
            target,
        })
    }
}

/// A download buffer that is being filled, and where each part of it goes.
struct InFlight<'a> {
    buffer: wgpu::Buffer,
    submission: Submission,
    parts: Vec<(usize, &'a mut [u8])>,
    /// Where the heartbeat's counter lies, and what it should hold.
    heartbeat: Option<(u64, u32)>,
}

/// The one point at which a download may end early: all work has run, and no target has changed.
pub(super) struct Gate<'a> {
    pub patience: Patience,
    /// How many bytes of which buffer `open` needs.
    pub evidence: (&'a wgpu::Buffer, usize),
    pub open: &'a mut dyn FnMut(&[u8]) -> Result<(), Error>,
}

impl Transfers {
    /// Queues a copy of `bytes` into `storage` from the byte `at` on, in whole words.
    pub fn upload(
        &mut self,
        queue: &mut Queue,
        storage: &Storage,
        mut at: u64,
        mut bytes: &[u8],
    ) -> Result<(), Error> {
        STATS.bytes_uploaded.add(bytes.len() as u64);
        let page_bytes = queue.gpu.target.page_bytes;
        while !bytes.is_empty() {
            let (page, within) = (&storage.pages[(at / page_bytes) as usize], at % page_bytes);
            let len = bytes.len().min((page_bytes - within) as usize);
            if let Some(HostAddress(start)) = page.host.filter(|_| queue.is_idle()) {
                // A lost device has freed its memory.
                queue.gpu.check()?;
                assert!(within + len as u64 <= page.buffer.size());
                // SAFETY: the range is within the buffer, which neither the GPU nor a thread uses.
                let place = unsafe { from_raw_parts_mut(start.add(within as usize).as_ptr(), len) };
                copy(WriteOnly::from_mut(place), &bytes[..len]);
                (at, bytes) = (at + len as u64, &bytes[len..]);
                continue;
            }
            let len = len.min(CHUNK_BYTES);
            STATS.bytes_staged.add(len as u64);
            let padded = len.next_multiple_of(4);
            let (staging, start) = self.reserve(queue, padded)?;
            let range = start..start + padded as u64;
            let mut view = staging.get_mapped_range_mut(range).map_err(Error::device)?;
            copy(view.slice(..len), &bytes[..len]);
            let encoder = queue.encoder();
            encoder.copy_buffer_to_buffer(&staging, start, &page.buffer, within, padded as u64);
            queue.hold([page]);
            (at, bytes) = (at + len as u64, &bytes[len..]);
        }
        Ok(())
    }

    /// A mapped upload buffer, and where it has room for `bytes`.
    fn reserve(&mut self, queue: &mut Queue, bytes: usize) -> Result<(wgpu::Buffer, u64), Error> {
        if queue.staging.is_some() && self.staged + bytes > CHUNK_BYTES {
            queue.submit()?;
        }
        if queue.staging.is_none() {
            if std::mem::take(&mut self.staged) > 0 {
                self.uploads[0].1 = queue.closed;
                self.uploads.rotate_left(1);
            }
            queue.wait_for(self.uploads[0].1, Patience::Endless)?;
            queue.staging = Some(self.uploads[0].0.clone());
        }
        let start = self.staged;
        self.staged = (start + bytes).next_multiple_of(256);
        Ok((self.uploads[0].0.clone(), start as u64))
    }

    /// Submits what is queued, fetches `downloads`, and waits for everything.
    pub fn finish(
        &mut self,
        queue: &mut Queue,
        downloads: Vec<Download>,
        gate: Gate,
    ) -> Result<(), Error> {
        let (mut direct, staged): (Vec<_>, Vec<_>) =
            downloads.into_iter().partition(|download| download.host.is_some());
        if !direct.is_empty() {
            unified::show_to_host(queue.encoder(), direct.iter().map(|download| download.source));
        }
        let mut in_flight = VecDeque::new();
        let result = self.stream(queue, (staged, &mut direct), gate, &mut in_flight);
        // After a failure the ring must still be unmapped for the next call.
        in_flight.iter().for_each(|chunk| chunk.buffer.unmap());
        if matches!(result, Err(Error::Busy)) {
            // They will be made again. Counting them twice would make the total depend on timing.
            STATS.submits.subtract(in_flight.len() as u64);
        }
        result?;
        queue.drained();
        for Download { source, host, target } in direct {
            let HostAddress(start) = host.expect("it is direct");
            assert!(target.len() as u64 <= source.size());
            // SAFETY: the range is within the buffer, and the GPU is idle.
            let source = unsafe { from_raw_parts(start.as_ptr(), target.len()) };
            copy(WriteOnly::from_mut(target), source);
        }
        Ok(())
    }

    fn stream<'a>(
        &mut self,
        queue: &mut Queue,
        (downloads, direct): (Vec<Download<'a>>, &mut [Download]),
        gate: Gate,
        in_flight: &mut VecDeque<InFlight<'a>>,
    ) -> Result<(), Error> {
        let pieces = downloads.into_iter().flat_map(|Download { source, target, .. }| {
            (0..)
                .step_by(CHUNK_BYTES)
                .zip(target.chunks_mut(CHUNK_BYTES))
                .map(move |(at, part)| (source, at, part))
        });
        let (mut pieces, mut gate) = (pieces.peekable(), Some(gate));
        for number in 0.. {
            if in_flight.len() == RING_LEN {
                Self::receive(&queue.gpu, in_flight, gate.take())?;
            }
            let buffer = self.downloads[number % RING_LEN].clone();
            let (mut used, mut parts) = (0, Vec::new());
            if let (0, Some(Gate { evidence: (source, len @ 1..), .. })) = (number, &gate) {
                queue.encoder().copy_buffer_to_buffer(source, 0, &buffer, 0, *len as u64);
                used = len.next_multiple_of(256);
            }
            while let Some((source, at, part)) =
                pieces.next_if(|(.., part)| used + part.len() <= CHUNK_BYTES)
            {
                let padded = part.len().next_multiple_of(4);
                queue.encoder().copy_buffer_to_buffer(
                    source,
                    at,
                    &buffer,
                    used as u64,
                    padded as u64,
                );
                parts.push((used, part));
                used = (used + padded).next_multiple_of(256);
            }
            let end = used as u64;
            let heartbeat = queue.fetch_heartbeat(&buffer, end).map(|beats| (end, beats));
            let submission = queue.submit()?;
            buffer.map_async(MapMode::Read, ..end + 4, |_| {});
            parts.iter_mut().for_each(|(_, part)| fault_in(part));
            in_flight.push_back(InFlight { buffer, submission, parts, heartbeat });
            if pieces.peek().is_none() {
                break;
            }
        }
        direct.iter_mut().for_each(|download| fault_in(download.target));
        while !in_flight.is_empty() {
            Self::receive(&queue.gpu, in_flight, gate.take())?;
        }
        Ok(())
    }

    /// Waits for the oldest chunk, and copies it out.
    fn receive(
        gpu: &Gpu,
        in_flight: &mut VecDeque<InFlight>,
        gate: Option<Gate>,
    ) -> Result<(), Error> {
        let InFlight { buffer, submission, parts, heartbeat } = &mut in_flight[0];
        let patience = gate.as_ref().map_or(Patience::Endless, |gate| gate.patience);
        gpu.wait_with(submission.clone(), patience)?;
        let view = |at, len| buffer.get_mapped_range(at..at + len).map_err(Error::device);
        if let Some((at, beats)) = *heartbeat
            && *view(at, 4)? != beats.to_le_bytes()
        {
            gpu.abandon();
            return Err(Error::Lost);
        }
        if let Some(Gate { evidence: (_, len), open, .. }) = gate {
            open(&view(0, len.max(4) as u64)?)?;
        }
        for (at, target) in parts {
            let view = view(*at as u64, target.len().next_multiple_of(4) as u64)?;
            STATS.bytes_staged.add(target.len() as u64);
            let source = &view[..target.len()];
            copy(WriteOnly::from_mut(&mut **target), source);
        }
        buffer.unmap();
        in_flight.pop_front();
        Ok(())
    }
}

fn copy(mut target: WriteOnly<[u8]>, source: &[u8]) {
    if source.len() < PARALLEL_BYTES {
        return target.copy_from_slice(source);
    }
    let helpers = (source.len() / SHARE_BYTES).min(rayon::current_num_threads()) - 1;
    let shares = Mutex::new((target, source.chunks(SHARE_BYTES)));
    let next = || {
        let (rest, sources) = &mut *lock(&shares);
        let source = sources.next()?;
        Some((rest.split_off(..source.len()).expect("both have one length"), source))
    };
    let work = || {
        std::iter::from_fn(next).for_each(|(mut target, source)| target.copy_from_slice(source));
    };
    // This thread works too, and takes the shares of helpers that are slow to wake.
    rayon::in_place_scope(|scope| {
        (0..helpers).for_each(|_| scope.spawn(|_| work()));
        work();
    });
}

/// A fresh tensor's page faults cost more than the copy, so they are taken while the GPU works.
/// It writes to each page, and changes nothing.
fn fault_in(bytes: &mut [u8]) {
    for byte in bytes.iter_mut().step_by(HOST_PAGE_BYTES) {
        // SAFETY: the reference is valid and exclusive.
        unsafe { AtomicU8::from_ptr(byte) }.fetch_or(black_box(0), Relaxed);
    }
}
