//! A small download that waits only for the work before it, so that the GPU goes on with the rest.

use wgpu::{BufferUsages as Usage, MapMode};

use super::faults::{Contents, FAULT_BYTES};
use super::queue::UNIFORM_ALIGNMENT;
use super::submitter::Submission;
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
    staging: Option<wgpu::Buffer>,
    submission: Submission,
    len: usize,
    fault_bytes: u64,
    beats: Option<u32>,
    contents: Contents,
}

impl Runtime {
    /// Submits a copy of the first `len` bytes of `storage`, as they are after all queued work.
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
        let submission = self.queue.submit()?;
        self.queue.runs_ahead = true;
        staging.map_async(MapMode::Read, ..FAULTS_AT + fault_bytes, |_| {});
        let (owner, contents) = (self.gpu.id, storage.contents());
        Ok(Readback {
            owner,
            staging: Some(staging),
            submission,
            len,
            fault_bytes,
            beats,
            contents,
        })
    }

    /// Waits for the copy. It fails as a read would, if the work before it faulted.
    pub fn receive(
        &mut self,
        readback: &mut Readback,
        patience: Patience,
    ) -> Result<Vec<u8>, Error> {
        self.gpu.check_owner(readback.owner)?;
        self.gpu.wait_with(readback.submission.clone(), patience)?;
        let twice = || Error::Arguments("a readback was received twice".to_owned());
        let staging = readback.staging.take().ok_or_else(twice)?;
        let view = staging.get_mapped_range(..FAULTS_AT + readback.fault_bytes);
        let view = view.map_err(Error::device)?;
        let word = |at: u64| bytemuck::pod_read_unaligned::<u32>(&view[at as usize..][..4]);
        if readback.beats.is_some_and(|beats| beats != word(DATA_BYTES)) {
            self.gpu.abandon();
            return Err(Error::Lost);
        }
        // The first word is the one that nothing reads.
        let mut checks = (0..readback.fault_bytes).step_by(UNIFORM_ALIGNMENT).skip(1);
        let has_faulted = checks.any(|at| word(FAULTS_AT + at) != 0);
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
}
