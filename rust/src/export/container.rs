//! The safetensors container, with a checksum for each tensor.
//!
//! Opening reads the header alone, and checks every size in it against the file's length.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};

use serde::Deserialize;
use serde_json::Value as Json;

use super::{Error, VERSION, ensure, resize};
use crate::ir::DType;

/// The most that safetensors allows.
const LONGEST_HEADER: u64 = 100_000_000;
/// Small enough to stay in the cache from the read to the upload.
const BLOCK_BYTES: usize = 1 << 20;

#[derive(Debug, Deserialize)]
struct Listed {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

#[derive(Debug)]
pub struct Entry {
    pub dtype: DType,
    pub bytes: u64,
    start: u64,
    checksum: u32,
}

pub struct Container<R> {
    reader: R,
    entries: HashMap<String, Entry>,
    block: Vec<u8>,
}

impl<R: Read + Seek> Container<R> {
    pub fn open(mut reader: R) -> Result<Self, Error> {
        let found = reader.seek(SeekFrom::End(0))?;
        reader.rewind()?;
        let (mut header, data_start) = read_header(&mut reader, found)?;
        let checksums = checksums(&header.remove("__metadata__").unwrap_or_default())?;

        let mut entries = HashMap::new();
        for (name, listed) in header {
            let entry = entry(listed, checksums.get(&name).copied(), data_start)
                .map_err(|why| Error::Corrupted(format!("tensor {name:?} {why}")))?;
            entries.insert(name, entry);
        }
        let mut spans: Vec<_> = entries.values().map(|entry| (entry.start, entry.bytes)).collect();
        spans.sort_unstable();
        let mut needed = data_start;
        for (start, bytes) in spans {
            ensure(start == needed, || "its tensors overlap or leave a gap".to_owned())?;
            needed = needed.saturating_add(bytes);
        }
        if found < needed {
            return Err(Error::Truncated { found, needed });
        }
        ensure(found == needed, || format!("{} bytes follow its last tensor", found - needed))?;
        Ok(Self { reader, entries, block: vec![0; found.min(BLOCK_BYTES as u64) as usize] })
    }

    pub fn entry(&self, name: &str) -> Result<&Entry, Error> {
        self.entries.get(name).ok_or_else(|| Error::Corrupted(format!("it lacks tensor {name:?}")))
    }

    pub fn read(&mut self, name: &str) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        resize(&mut bytes, self.entry(name)?.bytes)?;
        self.stream(name, |at, block| {
            bytes[at as usize..][..block.len()].copy_from_slice(block);
            Ok(())
        })?;
        Ok(bytes)
    }

    /// Hands `take` each block of a tensor, with its offset. Damage shows only after the last.
    pub fn stream(
        &mut self,
        name: &str,
        mut take: impl FnMut(u64, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let &Entry { start, bytes: len, checksum, .. } = self.entry(name)?;
        self.reader.seek(SeekFrom::Start(start))?;
        let mut hasher = crc32fast::Hasher::new();
        for at in (0..len).step_by(BLOCK_BYTES) {
            let block = &mut self.block[..(len - at).min(BLOCK_BYTES as u64) as usize];
            self.reader.read_exact(block)?;
            hasher.update(block);
            take(at, block)?;
        }
        // A fuzzer cannot guess checksums, and would never get past them.
        ensure(hasher.finalize() == checksum || cfg!(fuzzing), || {
            format!("the checksum of tensor {name:?} does not match")
        })
    }
}

/// The header, and where the data starts.
fn read_header(reader: &mut impl Read, found: u64) -> Result<(HashMap<String, Json>, u64), Error> {
    let mut start = [0; 9];
    if found < 9 {
        return Err(Error::Truncated { found, needed: 9 });
    }
    reader.read_exact(&mut start)?;
    let [len @ .., first] = start;
    let len = u64::from_le_bytes(len);
    if first != b'{' {
        return Err(Error::Foreign("it does not start as a safetensors file does"));
    }
    ensure((2..=LONGEST_HEADER).contains(&len), || format!("its header claims {len} bytes"))?;
    if found < 8 + len {
        return Err(Error::Truncated { found, needed: 8 + len });
    }
    let mut text = vec![first; len as usize];
    reader.read_exact(&mut text[1..])?;
    let header = serde_json::from_slice(&text)
        .map_err(|error| Error::Corrupted(format!("its header is not JSON ({error})")))?;
    Ok((header, 8 + len))
}

/// The version is read first, so that a newer format is not reported as a broken one.
fn checksums(metadata: &Json) -> Result<HashMap<String, u32>, Error> {
    if metadata["format"] != "torch-webgpu" {
        return Err(Error::Foreign("its metadata does not name that format"));
    }
    let field = |name: &str| {
        let missing = || Error::Corrupted(format!("its metadata lacks {name:?}"));
        metadata[name].as_str().ok_or_else(missing)
    };
    if field("version")? != VERSION.to_string() {
        return Err(Error::Version(field("version")?.to_owned()));
    }
    serde_json::from_str(field("checksums")?)
        .map_err(|error| Error::Corrupted(format!("its checksums are malformed ({error})")))
}

fn entry(listed: Json, checksum: Option<u32>, data_start: u64) -> Result<Entry, String> {
    let Listed { dtype, shape, data_offsets: [start, end] } =
        serde_json::from_value(listed).map_err(|error| format!("is malformed ({error})"))?;
    let dtype = serde_json::from_value(dtype.to_lowercase().into())
        .ok()
        .filter(|known: &DType| known.name().to_uppercase() == dtype)
        .ok_or_else(|| format!("has the unknown dtype {dtype:?}"))?;
    let bytes = shape.iter().try_fold(dtype.bytes(), |all, size| all.checked_mul(*size));
    let bytes = bytes.filter(|bytes| end.checked_sub(start) == Some(*bytes));
    Ok(Entry {
        dtype,
        bytes: bytes.ok_or("has a shape that does not match its size")?,
        start: data_start.saturating_add(start),
        checksum: checksum.ok_or("has no checksum")?,
    })
}
