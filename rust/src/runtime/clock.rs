//! The GPU's timestamps, if it has some that work. Otherwise the host's clock does the timing.

use wgpu::BufferUsages as Usage;

use super::heartbeat::Heartbeat;
use super::transfer::Download;
use super::{Error, Patience, Runtime, STATS};

/// The most that wgpu allows in a set.
pub(super) const QUERIES: u32 = 4096;

pub(super) struct Clock {
    /// The only one: Metal loses the device once 32 are alive.
    pub queries: wgpu::QuerySet,
    /// Metal gives an empty pass no timestamp, so each stamp dispatches this.
    filler: Heartbeat,
    next: u32,
}

impl Runtime {
    /// Whether times come from the GPU's own clock.
    pub fn has_timestamps(&self) -> bool {
        self.clock.is_some()
    }

    /// Keeps the GPU's clock if it runs. Some releases of macOS offer one that always reads zero.
    pub(super) fn probe_clock(&mut self) -> Result<(), Error> {
        let device = &self.gpu.device;
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Ok(());
        }
        let (label, ty) = (None, wgpu::QueryType::Timestamp);
        let queries =
            device.create_query_set(&wgpu::QuerySetDescriptor { label, ty, count: QUERIES });
        self.clock = Some(Clock { queries, filler: Heartbeat::new(&self.gpu)?, next: 0 });
        let ticks = match (self.stamp()?, self.stamp()?) {
            (Some(first), Some(second)) => self.ticks([&first, &second], Patience::Endless)?,
            _ => [0, 0],
        };
        // The totals tell of the user's work, and no probe is in them.
        STATS.submits.subtract(self.queue.closed);
        if !(0 < ticks[0] && ticks[0] <= ticks[1]) {
            self.clock = None;
        }
        Ok(())
    }

    /// A buffer that will hold the GPU's time at the end of the work that is queued now.
    pub(super) fn stamp(&mut self) -> Result<Option<wgpu::Buffer>, Error> {
        let Some(Clock { queries, filler, next }) = &mut self.clock else { return Ok(None) };
        let ticks = self.gpu.create_buffer(8, Usage::QUERY_RESOLVE | Usage::COPY_SRC)?;
        let query = std::mem::replace(next, (*next + 1) % QUERIES);
        let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
            query_set: queries,
            beginning_of_pass_write_index: None,
            end_of_pass_write_index: Some(query),
        });
        let encoder = self.queue.encoder();
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
        filler.beat(&mut encoder.begin_compute_pass(&descriptor));
        if !self.settings.injects("zero-timestamps") {
            encoder.resolve_query_set(queries, query..query + 1, &ticks, 0);
        }
        Ok(Some(ticks))
    }

    /// Waits for two stamps.
    pub(super) fn ticks(
        &mut self,
        stamps: [&wgpu::Buffer; 2],
        patience: Patience,
    ) -> Result<[u64; 2], Error> {
        let mut ticks = [0u64; 2];
        let download = |(source, ticks)| Download::new(source, bytemuck::bytes_of_mut(ticks));
        self.fetch(stamps.into_iter().zip(&mut ticks).map(download).collect(), patience)?;
        Ok(ticks)
    }

    pub(super) fn seconds_a_tick(&self) -> f64 {
        f64::from(self.gpu.queue.get_timestamp_period()) * 1e-9
    }
}
