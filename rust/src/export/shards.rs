//! The bytes of a model on disk: one file, or the shards that an index lists, end to end.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value as Json;

use super::{Error, ensure};

const FORMAT: &str = "torch-webgpu-shards";
const LONGEST_INDEX: u64 = 1 << 24;

#[derive(Deserialize)]
struct Shard {
    file: String,
    bytes: u64,
    crc32: u32,
}

pub struct ModelFile {
    /// Each file, and where its bytes end among all.
    parts: Vec<(PathBuf, u64)>,
    /// The part that was read last. There may be more than a process can keep open.
    open: (usize, File),
    position: u64,
}

impl ModelFile {
    /// Checks each shard against the index, so that an error names the one at fault.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut file = File::open(path)?;
        let mut start = Vec::new();
        (&mut file).take(8).read_to_end(&mut start)?;
        // A container starts with a length, whose high bytes are zero.
        if start.first() != Some(&b'{') || start.contains(&0) {
            let parts = vec![(path.to_owned(), file.seek(SeekFrom::End(0))?)];
            return Ok(Self { parts, open: (0, file), position: 0 });
        }
        (&mut file).take(LONGEST_INDEX).read_to_end(&mut start)?;
        let (mut parts, mut end) = (Vec::new(), 0);
        for shard in decode(&start)? {
            let part = path.with_file_name(&shard.file);
            shard.check(&part).map_err(|why| Error::Shard(shard.file.clone(), why))?;
            end += shard.bytes;
            parts.push((part, end));
        }
        Ok(Self { open: (0, File::open(&parts[0].0)?), parts, position: 0 })
    }
}

fn decode(text: &[u8]) -> Result<Vec<Shard>, Error> {
    let malformed = |error| Error::Corrupted(format!("its index is malformed ({error})"));
    let index: Json = serde_json::from_slice(text).map_err(malformed)?;
    if index["format"] != FORMAT {
        return Err(Error::Foreign("it is JSON, but no index of shards"));
    }
    if index["version"] != 1 {
        return Err(Error::Version(format!("{} of the index", index["version"])));
    }
    let shards = Vec::<Shard>::deserialize(&index["shards"]).map_err(malformed)?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let is_beside = |name: &str| name.ends_with(".bin") && name.chars().all(is_plain);
    ensure(!shards.is_empty() && shards.iter().all(|shard| is_beside(&shard.file)), || {
        "its index is malformed (it must list shards in its own folder)".to_owned()
    })?;
    Ok(shards)
}

impl Shard {
    fn check(&self, path: &Path) -> Result<(), String> {
        let unreadable = |error| format!("cannot be read: {error}");
        let (found, needed) = (path.metadata().map_err(unreadable)?.len(), self.bytes);
        if found < needed {
            return Err(format!("is truncated: it has {found} bytes, and needs {needed}"));
        }
        let is_right =
            found == needed && needed > 0 && checksum(path).map_err(unreadable)? == self.crc32;
        is_right.then_some(()).ok_or_else(|| "is not the one that its index lists".to_owned())
    }
}

fn checksum(path: &Path) -> io::Result<u32> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut hasher = crc32fast::Hasher::new();
    while !reader.fill_buf()?.is_empty() {
        hasher.update(reader.buffer());
        reader.consume(reader.buffer().len());
    }
    Ok(hasher.finalize())
}

impl Read for ModelFile {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let number = self.parts.partition_point(|(_, end)| *end <= self.position);
        let Some((path, end)) = self.parts.get(number) else { return Ok(0) };
        if self.open.0 != number {
            self.open = (number, File::open(path)?);
        }
        let start = number.checked_sub(1).map_or(0, |before| self.parts[before].1);
        let file = &mut self.open.1;
        file.seek(SeekFrom::Start(self.position - start))?;
        let count = file.take(end - self.position).read(into)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for ModelFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.parts.last().and_then(|(_, end)| end.checked_add_signed(by)),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
