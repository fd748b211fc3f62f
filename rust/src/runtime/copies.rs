//! Copies to, from and between storages, and the wait that every read is.

use super::effects::Doubts;
use super::faults::{Contents, Faults};
use super::transfer::{Download, Gate};
use super::{Error, Owner, Patience, Runtime, STATS, Storage};

impl Runtime {
    /// A copy of `bytes` that stays on the GPU, and is freed when dropped.
    pub fn upload(&mut self, bytes: &[u8]) -> Result<Storage, Error> {
        let storage = self.zeros(bytes.len() as u64)?;
        self.write(&storage, bytes)?;
        Ok(storage)
    }

    /// Like [`Self::upload`] but with no copy, if memory is unified and the driver takes this.
    /// Nothing may write to the result.
    ///
    /// # Safety
    ///
    /// `bytes` must stay valid and unchanged for as long as `owner` lives.
    pub unsafe fn share(&mut self, bytes: &[u8], owner: &Owner) -> Option<Storage> {
        let may = self.gpu.is_unified && !bytes.is_empty();
        // SAFETY: the caller vouches for it.
        may.then(|| unsafe { Storage::imported(&self.gpu, bytes, owner) })?
    }

    /// Room from the pool for a weight, which is not rounded up to a size class.
    pub fn allocate_exactly(&mut self, bytes: u64) -> Result<Storage, Error> {
        self.with_room(|pool| pool.lease_exactly(bytes))
    }

    /// As [`Self::upload`], for zeros, which is what a new buffer holds.
    pub fn zeros(&mut self, bytes: u64) -> Result<Storage, Error> {
        self.with_room(|pool| pool.dedicated(bytes))
    }

    /// Queues the zeroing of `storage`.
    pub fn clear(&mut self, storage: &Storage) -> Result<(), Error> {
        self.note_write(storage, true)?;
        for page in &storage.pages {
            self.queue.encoder().clear_buffer(&page.buffer, 0, None);
        }
        self.queue.hold(&storage.pages);
        Ok(())
    }

    /// Queues a copy of `bytes` into the start of `storage`.
    pub fn write(&mut self, storage: &Storage, bytes: &[u8]) -> Result<(), Error> {
        self.write_at(storage, 0, bytes)
    }

    /// Likewise from the byte `start` on.
    pub(crate) fn write_at(
        &mut self,
        storage: &Storage,
        start: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let (len, end) = (bytes.len(), start + bytes.len() as u64);
        // A copy moves whole words, so it must not start or end inside one that holds other data.
        let ends_well = end == storage.bytes() || (end < storage.bytes() && end.is_multiple_of(4));
        if !(start.is_multiple_of(4) && ends_well) {
            return Err(Error::Arguments(format!("{len} bytes cannot be written there")));
        }
        self.note_write(storage, len as u64 == storage.bytes())?;
        self.transfers.upload(&mut self.queue, storage, start, bytes)
    }

    /// Queues a copy between two storages of one size.
    pub(crate) fn copy(&mut self, source: &Storage, target: &Storage) -> Result<(), Error> {
        self.gpu.check_owner(source.owner).and(self.gpu.check_owner(target.owner))?;
        let contents = source.contents();
        target.note_write(|_| contents);
        for (from, to) in source.pages.iter().zip(&target.pages) {
            let bytes = from.buffer.size().min(to.buffer.size());
            self.queue.encoder().copy_buffer_to_buffer(&from.buffer, 0, &to.buffer, 0, bytes);
            self.queue.hold([from, to]);
        }
        Ok(())
    }

    fn note_write(&mut self, storage: &Storage, is_whole: bool) -> Result<(), Error> {
        self.gpu.check_owner(storage.owner)?;
        if matches!(storage.contents(), Contents::Pending(check) if !check.is_of_this_thread()) {
            self.synchronize()?;
        }
        self.faults.report()?;
        Doubts { results: None, changes: self.faults.latest() }.mark(storage, || is_whole);
        Ok(())
    }

    /// Waits, and fills `bytes` from the start of `storage`. A failure leaves them as they were,
    /// unless the device is lost on the way.
    pub fn read(
        &mut self,
        storage: &Storage,
        bytes: &mut [u8],
        patience: Patience,
    ) -> Result<(), Error> {
        if bytes.len() as u64 > storage.bytes() {
            return Err(Error::Arguments(format!("{} bytes cannot be read there", bytes.len())));
        }
        self.read_all(vec![(storage, bytes)], patience)
    }

    /// Waits for all queued work, and reports this thread's fault if it has one.
    pub fn synchronize(&mut self) -> Result<(), Error> {
        self.read_all(Vec::new(), Patience::UntilInterrupted)
    }

    /// Waits only if a call of this thread may yet turn out to have faulted. What is written next
    /// then cannot be spoiled by it.
    pub(crate) fn rule_out_faults(&mut self) -> Result<(), Error> {
        if self.faults.latest().is_some() { self.synchronize() } else { Ok(()) }
    }

    /// Waits, if that is not yet known.
    pub(crate) fn is_spoiled(&mut self, storage: &Storage) -> Result<bool, Error> {
        if matches!(storage.contents(), Contents::Pending(_)) {
            self.synchronize()?;
        }
        Ok(matches!(storage.contents(), Contents::Spoiled(_)))
    }

    /// [`Runtime::read`] for several storages at once, or none.
    pub(crate) fn read_all(
        &mut self,
        pairs: Vec<(&Storage, &mut [u8])>,
        patience: Patience,
    ) -> Result<(), Error> {
        let (mut sources, mut downloads) = (Vec::with_capacity(pairs.len()), Vec::new());
        for (storage, bytes) in pairs {
            self.gpu.check_owner(storage.owner)?;
            sources.push(storage);
            downloads.extend(Download::of(storage, bytes, &self.gpu));
        }
        let bytes = downloads.iter().map(|download| download.target.len() as u64).sum();
        self.fetch_if(downloads, patience, |faults| {
            faults.report()?;
            sources.iter().try_for_each(|storage| match storage.contents() {
                Contents::Spoiled(fault) => Err(Error::Spoiled(fault)),
                _ => Ok(()),
            })
        })?;
        STATS.bytes_downloaded.add(bytes);
        Ok(())
    }

    /// Waits and downloads, whatever has faulted.
    pub(super) fn fetch(
        &mut self,
        downloads: Vec<Download>,
        patience: Patience,
    ) -> Result<(), Error> {
        self.fetch_if(downloads, patience, |_| Ok(()))
    }

    /// Waits, resolves the pending checks, and downloads unless `allow` then fails.
    fn fetch_if(
        &mut self,
        downloads: Vec<Download>,
        patience: Patience,
        allow: impl Fn(&mut Faults) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (buffer, mut is_dirty) = (self.faults.buffer.clone(), false);
        let evidence = (&buffer, self.faults.pending_bytes());
        let open = &mut |bytes: &[u8]| {
            is_dirty = self.faults.resolve(bytes);
            allow(&mut self.faults)
        };
        let result =
            self.transfers.finish(&mut self.queue, downloads, Gate { patience, evidence, open });
        if is_dirty {
            self.queue.encoder().clear_buffer(&buffer, 0, None);
        }
        self.pools().for_each(|pool| pool.trim());
        result
    }
}
