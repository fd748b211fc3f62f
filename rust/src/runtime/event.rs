//! A point in the queue: whether the GPU has passed it, and when it did.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use wgpu::BufferUsages as Usage;

use super::submitter::Submission;
use super::transfer::Download;
use super::{Error, Runtime};

pub struct Event {
    /// The id of its device.
    owner: u64,
    submission: Submission,
    passed: Arc<AtomicBool>,
    ticks: Option<wgpu::Buffer>,
}

impl Runtime {
    pub fn has_timestamps(&self) -> bool {
        self.gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY)
    }

    /// Marks the end of the work that is queued now.
    pub fn record(&mut self, timed: bool) -> Result<Event, Error> {
        let ticks = timed.then(|| self.stamp()).transpose()?;
        let submission = self.queue.submit()?;
        let passed = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&passed);
        self.gpu.queue.on_submitted_work_done(move || flag.store(true, Ordering::Release));
        Ok(Event { owner: self.gpu.id, submission, passed, ticks })
    }

    pub fn has_passed(&self, event: &Event, wait: bool) -> Result<bool, Error> {
        self.gpu.check_owner(event.owner)?;
        if wait {
            return self.gpu.wait(event.submission.clone()).map(|()| true);
        }
        self.gpu.device.poll(wgpu::PollType::Poll).map_err(Error::device)?;
        Ok(event.passed.load(Ordering::Acquire))
    }

    /// Waits for both.
    pub fn seconds_between(&mut self, start: &Event, end: &Event) -> Result<f64, Error> {
        let mut ticks = [0u64; 2];
        let pairs = [start, end].into_iter().zip(&mut ticks).map(|(event, ticks)| {
            self.gpu.check_owner(event.owner)?;
            let source = event.ticks.as_ref().ok_or(Error::NoTimestamps)?;
            Ok(Download { source, target: bytemuck::bytes_of_mut(ticks) })
        });
        self.finish(pairs.collect::<Result<_, Error>>()?)?;
        let period = f64::from(self.gpu.queue.get_timestamp_period()) * 1e-9;
        Ok(ticks[1].wrapping_sub(ticks[0]) as i64 as f64 * period)
    }

    fn stamp(&mut self) -> Result<wgpu::Buffer, Error> {
        if !self.has_timestamps() {
            return Err(Error::NoTimestamps);
        }
        let descriptor =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 1 };
        let query_set = &self.gpu.device.create_query_set(&descriptor);
        let ticks = self.gpu.create_buffer(8, Usage::QUERY_RESOLVE | Usage::COPY_SRC)?;
        let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(0),
        });
        let encoder = self.queue.encoder();
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        encoder.resolve_query_set(query_set, 0..1, &ticks, 0);
        Ok(ticks)
    }
}
