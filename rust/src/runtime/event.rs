//! A point in the queue: whether the GPU has passed it, and when it did.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::faults::Contents;
use super::submitter::Submission;
use super::{Error, Patience, Runtime};

pub struct Event {
    /// The id of its device.
    owner: u64,
    submission: Submission,
    passed: Arc<AtomicBool>,
    time: Option<Time>,
    /// Whether the work before it faulted, as if that had written a storage.
    outcome: Contents,
}

enum Time {
    Gpu(wgpu::Buffer),
    Host(Instant),
}

impl Runtime {
    /// Marks the end of the work that is queued now. To time it by the host's clock, it waits.
    pub fn record(&mut self, timed: bool) -> Result<Event, Error> {
        let mut time = if timed { self.stamp()?.map(Time::Gpu) } else { None };
        let submission = self.queue.flush()?;
        let passed = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&passed);
        self.gpu.queue.on_submitted_work_done(move || flag.store(true, Ordering::Release));
        if timed && time.is_none() {
            self.gpu.wait_with(submission.clone(), Patience::UntilInterrupted)?;
            time = Some(Time::Host(Instant::now()));
        }
        let outcome = Contents::depending_on(self.faults.latest().as_ref());
        Ok(Event { owner: self.gpu.id, submission, passed, time, outcome })
    }

    pub fn has_passed(&self, event: &Event) -> Result<bool, Error> {
        self.gpu.check_owner(event.owner)?;
        self.gpu.device.poll(wgpu::PollType::Poll).map_err(Error::device)?;
        Ok(event.passed.load(Ordering::Acquire))
    }

    pub fn wait_for(&self, event: &Event, patience: Patience) -> Result<(), Error> {
        self.gpu.check_owner(event.owner)?;
        self.gpu.wait_with(event.submission.clone(), patience)
    }

    /// Reports this thread's fault, if the work before an event met one. Only a wait
    /// for all work can tell, so it waits just if some of that work could have.
    pub fn report_faults(&mut self, event: &Event, patience: Patience) -> Result<(), Error> {
        let mut outcome = event.outcome.clone();
        outcome.refresh();
        match outcome {
            Contents::Pending(_) => self.read_all(Vec::new(), patience),
            _ => self.faults.report(),
        }
    }

    /// Waits for both.
    pub fn seconds_between(
        &mut self,
        [start, end]: [&Event; 2],
        patience: Patience,
    ) -> Result<f64, Error> {
        self.gpu.check_owner(start.owner).and(self.gpu.check_owner(end.owner))?;
        self.report_faults(end, patience)?;
        match (&start.time, &end.time) {
            (Some(Time::Gpu(start)), Some(Time::Gpu(end))) => {
                let [start, end] = self.ticks([start, end], patience)?;
                Ok(end.wrapping_sub(start) as i64 as f64 * self.seconds_a_tick())
            }
            (Some(Time::Host(start)), Some(Time::Host(end))) => {
                Ok((*end - *start).as_secs_f64() - (*start - *end).as_secs_f64())
            }
            _ => Err(Error::Arguments("an event was recorded without its time".to_owned())),
        }
    }
}
