//! Files that outlive the process: programs, pipelines and tuning. Any failure only costs time.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

/// Past this the oldest files are deleted, down to half of it.
const MOST_BYTES: u64 = 1 << 30;
/// A process checks that before its first write, and whenever it has written this part of it.
const CHECKS: u64 = 16;

pub fn fingerprint(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub struct DiskCache {
    folder: Option<PathBuf>,
    /// Starts every file's name, so that another adapter, driver or version misses.
    prefix: u64,
    most_bytes: u64,
    written: AtomicU64,
}

impl DiskCache {
    pub fn new(root: Option<&Path>, owner: impl Hash) -> Self {
        let prefix = fingerprint(&(owner, env!("CARGO_PKG_VERSION")));
        // A folder of its own, since pruning deletes whatever is in it.
        let folder = root.map(|root| root.join("entries")).filter(|it| make_private(it).is_ok());
        Self { folder, prefix, most_bytes: MOST_BYTES, written: AtomicU64::new(0) }
    }

    pub fn capped(self, most_bytes: u64) -> Self {
        Self { most_bytes, ..self }
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let mut bytes = fs::read(self.path(name)?).ok()?;
        let checksum = bytes.split_off(bytes.len().checked_sub(8)?);
        (checksum == fingerprint(&(name, &bytes[..])).to_le_bytes()).then_some(bytes)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let (Some(folder), Some(path)) = (&self.folder, self.path(name)) else { return };
        let (len, interval) = (bytes.len() as u64 + 8, (self.most_bytes / CHECKS).max(1));
        let before = self.written.fetch_add(len, Ordering::Relaxed);
        if before == 0 || before / interval < (before + len) / interval {
            drop(make_private(folder).and_then(|()| prune(folder, self.most_bytes)));
        }
        let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
        let draft = folder.join(format!("draft-{}-{number}", std::process::id()));
        let contents = [bytes, &fingerprint(&(name, bytes)).to_le_bytes()].concat();
        if fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path)).is_err() {
            drop(fs::remove_file(draft));
        }
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(format!("{:016x}-{name}", self.prefix)))
    }
}

/// The driver trusts the pipelines in the folder, so no one else may be able to write there.
fn make_private(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(folder)?) & 0o077 != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(())
}

fn prune(folder: &Path, most_bytes: u64) -> io::Result<()> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let about = entry.metadata().ok()?;
        Some((about.modified().ok()?, about.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.filter_map(describe).collect();
    let mut total: u64 = files.iter().map(|file| file.1).sum();
    if total > most_bytes {
        files.sort();
        for (_, len, path) in files {
            if total > most_bytes / 2 && fs::remove_file(path).is_ok() {
                total -= len;
            }
        }
    }
    Ok(())
}
