//! Turns recorded commands into submits, on a thread of its own while the caller carries on.
//!
//! wgpu validates and encodes only when an encoder is finished, which is most of what a dispatch
//! costs the host. A caller that needs a batch to be on the GPU sends what is left itself.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::Release};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::error::without_panics;
use super::gpu::{SPIN, lock};
use super::pool::Page;
use super::queue::Recording;
use super::{Error, Gpu, STATS};

/// How long the thread looks for more work before it sleeps, since it wakes late.
const LINGER: Duration = Duration::from_micros(200);
/// Past this many waiting batches the caller helps.
const MOST_WAITING: usize = 8;
/// How many of the latest submits [`Submitter::recent`] knows.
const REMEMBERED: usize = 64;

/// What to wait for. `None` stands for all work.
pub(super) type Submission = Option<wgpu::SubmissionIndex>;

/// A buffer that a batch fills, and that is then mapped for reading.
pub(super) struct Mapping {
    pub buffer: wgpu::Buffer,
    pub bytes: u64,
    pub submission: OnceLock<Submission>,
    /// Whether wgpu has mapped it, or has failed to.
    pub is_settled: AtomicBool,
}

impl Mapping {
    fn request(self: Arc<Self>, submission: &Submission) {
        let own = Arc::clone(&self);
        let settle = move |_| own.is_settled.store(true, Release);
        self.buffer.map_async(wgpu::MapMode::Read, ..self.bytes, settle);
        self.submission.get_or_init(|| submission.clone());
    }
}

/// What one submit does.
#[derive(Default)]
pub(super) struct Batch {
    pub encoder: Option<wgpu::CommandEncoder>,
    /// Commands that run after the encoder's.
    pub recorded: Option<wgpu::CommandBuffer>,
    /// If there is one, the encoder's commands go there, and nothing is submitted.
    pub kept_in: Option<Recording>,
    /// Bytes that go into a buffer first, and where.
    pub writes: Vec<(wgpu::Buffer, u64, Vec<u8>)>,
    /// The upload buffer that the commands read. It is unmapped for the submit.
    pub staging: Option<wgpu::Buffer>,
    pub mapping: Option<Arc<Mapping>>,
    /// What the commands use. wgpu refuses a command on a buffer that was destroyed.
    pub held: Vec<Arc<Page>>,
}

type Commands = Result<Option<wgpu::CommandBuffer>, Error>;

impl Batch {
    fn finish(&mut self) -> Commands {
        without_panics(|| Ok(self.encoder.take().map(wgpu::CommandEncoder::finish)))
    }

    fn submit(self, queue: &wgpu::Queue, commands: Option<wgpu::CommandBuffer>) -> Submission {
        for (buffer, start, bytes) in &self.writes {
            queue.write_buffer(buffer, *start, bytes);
        }
        self.staging.iter().for_each(wgpu::Buffer::unmap);
        let submission = queue.submit(commands.into_iter().chain(self.recorded));
        drop(self.held);
        self.mapping.into_iter().for_each(|mapping| mapping.request(&submission));
        // A failure to map shows when the range is asked for.
        self.staging.iter().for_each(|buffer| buffer.map_async(wgpu::MapMode::Write, .., |_| {}));
        submission
    }
}

pub(super) struct Submitter {
    shared: Arc<Shared>,
    /// It starts with the first batch that is handed over.
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    gpu: Arc<Gpu>,
    waiting: Mutex<VecDeque<Batch>>,
    /// The latest submits. Whoever takes a waiting batch holds this lock, which keeps the order.
    sent: Mutex<VecDeque<Submission>>,
    is_awake: AtomicBool,
    is_closed: AtomicBool,
}

impl Submitter {
    pub fn new(gpu: Arc<Gpu>) -> Self {
        let (waiting, sent, is_awake, is_closed) = Default::default();
        Self { shared: Arc::new(Shared { gpu, waiting, sent, is_awake, is_closed }), thread: None }
    }

    /// Lets the thread get ready for batches that are about to come.
    pub fn wake(&self) {
        self.thread.iter().for_each(|handle| handle.thread().unpark());
    }

    /// Has the batch submitted soon, and without the wait for a sleeping thread if it `is_urgent`.
    pub fn hand_over(&mut self, batch: Batch, is_urgent: bool) {
        STATS.submits.add(batch.kept_in.is_none().into());
        let mut waiting = lock(&self.shared.waiting);
        waiting.push_back(batch);
        let is_behind = waiting.len() > MOST_WAITING;
        drop(waiting);
        // OpenGL has one context, and wgpu panics if another thread holds it for long.
        if self.thread.is_none() && self.shared.gpu.summary.backend != wgpu::Backend::Gl.to_str() {
            let shared = Arc::clone(&self.shared);
            let builder = thread::Builder::new().name("webgpu-submit".to_owned());
            self.thread = builder.spawn(move || shared.serve()).ok();
        }
        let is_late = is_urgent && !self.shared.is_awake.load(Relaxed);
        self.wake();
        if is_late || is_behind || self.thread.is_none() {
            self.flush();
        }
    }

    /// Submits the batch after all that wait.
    pub fn submit(&self, mut batch: Batch) -> Submission {
        STATS.submits.add(1);
        if !self.shared.is_awake.load(Relaxed) {
            self.flush();
        }
        let commands = batch.finish();
        self.flush();
        self.shared.send(batch, commands, &mut self.shared.take_turn())
    }

    /// Returns once every batch is submitted.
    pub fn flush(&self) {
        self.shared.send_waiting();
    }

    /// The submit of the batch that came `age` batches before the last, or else a later one.
    pub fn recent(&self, age: usize) -> Submission {
        self.flush();
        let sent = lock(&self.shared.sent);
        sent.get(sent.len().saturating_sub(age + 1)).cloned().flatten()
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Relaxed);
        self.wake();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn serve(&self) {
        let linger = if self.gpu.summary.software { Duration::ZERO } else { LINGER };
        while !self.is_closed.load(Relaxed) {
            self.is_awake.store(true, Relaxed);
            self.send_waiting();
            let (since, is_idle) = (Instant::now(), || lock(&self.waiting).is_empty());
            while is_idle() && since.elapsed() < linger {
                thread::yield_now();
            }
            if is_idle() {
                self.is_awake.store(false, Relaxed);
                thread::park();
            }
        }
    }

    /// Spins, since the other thread is soon done and sleeping would take longer.
    fn take_turn(&self) -> MutexGuard<'_, VecDeque<Submission>> {
        let since = Instant::now();
        while !self.gpu.summary.software && since.elapsed() < SPIN {
            match self.sent.try_lock() {
                Ok(sent) => return sent,
                Err(_) => thread::yield_now(),
            }
        }
        lock(&self.sent)
    }

    fn send_waiting(&self) {
        let mut sent = self.take_turn();
        let next = || lock(&self.waiting).pop_front();
        while let Some(mut batch) = next() {
            let commands = batch.finish();
            match &batch.kept_in {
                Some(recording) => *lock(recording) = commands.ok().flatten(),
                None => drop(self.send(batch, commands, &mut sent)),
            }
        }
    }

    /// A failure shows at the device's next check. The batch is counted all the same.
    fn send(
        &self,
        batch: Batch,
        commands: Commands,
        sent: &mut VecDeque<Submission>,
    ) -> Submission {
        let outcome = without_panics(|| {
            let scope = self.gpu.device.push_error_scope(wgpu::ErrorFilter::Validation);
            let submission = batch.submit(&self.gpu.queue, commands?);
            pollster::block_on(scope.pop())
                .map_or(Ok(submission), |error| Err(Error::device(error)))
        });
        if let Err(Error::Device(cause)) = &outcome {
            self.gpu.report_dropped_work(cause.clone());
        }
        let submission = outcome.ok().flatten();
        if sent.len() == REMEMBERED {
            sent.pop_front();
        }
        sent.push_back(submission.clone());
        submission
    }
}
