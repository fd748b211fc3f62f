//! A small download that waits only for the work before it, so that the GPU goes on with the rest.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use wgpu::BufferUsages as Usage;

use super::faults::{Contents, FAULT_BYTES};
use super::queue::UNIFORM_ALIGNMENT;
use super::submitter::Mapping;
use super::{Error, Patience, Runtime, STATS, Storage};

/// Its staging buffer holds the data, the heartbeat's counter, and the fault bits, in that order.
const DATA_BYTES: u64 = 64 << 10;
const FAULTS_AT: u64 = DATA_BYTES + UNIFORM_ALIGNMENT as u64;
/// How many idle staging buffers the runtime keeps.
const KEPT: usize = 8;

pub struct Readback {
    /// The id of its device.
    owner: u64,
    /// Until it has been received.
    mapping: Option<Arc<Mapping>>,
    /// How many batches were closed with it.
    batches: u64,
    len: usize,
    beats: Option<u32>,
    contents: Contents,
}

impl Runtime {
    /// Queues a copy of the first `len` bytes of `storage`, as they are after all queued work.
    pub fn start_readback(&mut self, storage: &Storage, len: usize) -> Result<Readback, Error> {
        self.gpu.check_owner(storage.owner)?;
        if len as u64 > storage.bytes().min(DATA_BYTES) {
            return Err(Error::Arguments(format!("{len} bytes cannot be read back there")));
        }
        let usage = Usage::MAP_READ | Usage::COPY_DST;
        let new = || self.gpu.create_buffer(FAULTS_AT + FAULT_BYTES, usage);
        let staging = self.idle_readbacks.pop().map_or_else(new, Ok)?;

        let (page_bytes, padded) = (self.gpu.target.page_bytes, len.next_multiple_of(4) as u64);
        for (at, page) in (0..padded).step_by(page_bytes as usize).zip(&storage.pages) {
            let bytes = page_bytes.min(padded - at);
            self.queue.encoder().copy_buffer_to_buffer(&page.buffer, 0, &staging, at, bytes);
            self.queue.hold([page]);
        }
        let fault_bytes = self.faults.pending_bytes().max(4) as u64;
        let faults = &self.faults.buffer;
        self.queue.encoder().copy_buffer_to_buffer(faults, 0, &staging, FAULTS_AT, fault_bytes);
        let beats = self.queue.fetch_heartbeat(&staging, DATA_BYTES);
        let (submission, is_settled) = Default::default();
        let bytes = FAULTS_AT + fault_bytes;
        let mapping = Arc::new(Mapping { buffer: staging, bytes, submission, is_settled });
        self.queue.hand_over_mapping(Arc::clone(&mapping))?;
        let (owner, batches, contents) = (self.gpu.id, self.queue.closed, storage.contents());
        Ok(Readback { owner, mapping: Some(mapping), batches, len, beats, contents })
    }

    /// Waits for the copy. It fails as a read would, if the work before it faulted.
    pub fn receive(
        &mut self,
        readback: &mut Readback,
        patience: Patience,
    ) -> Result<Vec<u8>, Error> {
        self.gpu.check_owner(readback.owner)?;
        let twice = || Error::Arguments("a readback was received twice".to_owned());
        let mapping = readback.mapping.clone().ok_or_else(twice)?;
        self.wait_until_mapped(&mapping, patience)?;
        readback.mapping = None;
        self.queue.note_finished(readback.batches);
        let staging = mapping.buffer.clone();
        let view = staging.get_mapped_range(..mapping.bytes).map_err(Error::device)?;
        let word = |at: u64| bytemuck::pod_read_unaligned::<u32>(&view[at as usize..][..4]);
        if readback.beats.is_some_and(|beats| beats != word(DATA_BYTES)) {
            self.gpu.abandon();
            return Err(Error::Lost);
        }
        // The first word is the one that nothing reads.
        let mut checks = (FAULTS_AT..mapping.bytes).step_by(UNIFORM_ALIGNMENT).skip(1);
        let has_faulted = checks.any(|at| word(at) != 0);
        let bytes = view[..readback.len].to_vec();
        drop(view);
        staging.unmap();
        if self.idle_readbacks.len() < KEPT {
            self.idle_readbacks.push(staging);
        }

        if has_faulted {
            // Only a wait for all work can tell whose fault it was.
            self.synchronize()?;
        }
        self.faults.report()?;
        readback.contents.refresh();
        if let Contents::Spoiled(fault) = readback.contents {
            return Err(Error::Spoiled(fault));
        }
        STATS.bytes_downloaded.add(bytes.len() as u64);
        Ok(bytes)
    }

    fn wait_until_mapped(&self, mapping: &Mapping, patience: Patience) -> Result<(), Error> {
        if mapping.submission.get().is_none() {
            self.queue.submitter.flush();
        }
        self.gpu.check()?;
        let refused = || Error::device("a readback was not submitted");
        let submission = mapping.submission.get().ok_or_else(refused)?;
        // The submitter's thread may be the one that maps it, a moment after the wait has ended.
        while !mapping.is_settled.load(Acquire) {
            self.gpu.wait_with(submission.clone(), patience)?;
            std::thread::yield_now();
        }
        Ok(())
    }
}
