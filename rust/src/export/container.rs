//! The safetensors container, with a checksum for each tensor.
//!
//! The `safetensors` crate parses and checks the table of tensors. Its reader wants the whole file
//! in memory or mapped, and a mapped file that shrinks kills the process, so the bytes are read
//! here, a block at a time.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};

use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensorError};
use serde_json::Value as Json;

use super::{Error, VERSION, ensure, resize};
use crate::ir::DType;

/// The most that safetensors allows.
const LONGEST_HEADER: u64 = 100_000_000;
/// Small enough to stay in the cache from the read to the upload.
const BLOCK_BYTES: usize = 1 << 20;

pub struct Container<R> {
    reader: R,
    tensors: Metadata,
    checksums: HashMap<String, u32>,
    data_start: u64,
    block: Vec<u8>,
}

impl<R: Read + Seek> Container<R> {
    /// Reads the header alone, and checks every size in it against the file's length.
    pub fn open(mut reader: R) -> Result<Self, Error> {
        let found = reader.seek(SeekFrom::End(0))?;
        reader.rewind()?;
        let (mut header, data_start) = read_header(&mut reader, found)?;
        let checksums = checksums(&header.remove("__metadata__").unwrap_or_default())?;
        for name in header.keys() {
            ensure(checksums.contains_key(name), || format!("tensor {name:?} has no checksum"))?;
        }
        let tensors = tensors(header).map_err(Error::Corrupted)?;
        let needed = data_start.saturating_add(tensors.data_len() as u64);
        if found < needed {
            return Err(Error::Truncated { found, needed });
        }
        ensure(found == needed, || format!("{} bytes follow its last tensor", found - needed))?;
        let block = vec![0; found.min(BLOCK_BYTES as u64) as usize];
        Ok(Self { reader, tensors, checksums, data_start, block })
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.info(name).is_some()
    }

    /// Whether a tensor has this dtype and this many bytes.
    pub fn holds(&self, name: &str, dtype: DType, bytes: u64) -> Result<bool, Error> {
        Ok((self.info(name)?.dtype, self.span(name)?.1) == (stored_as(dtype), bytes))
    }

    fn info(&self, name: &str) -> Result<&TensorInfo, Error> {
        self.tensors.info(name).ok_or_else(|| Error::Corrupted(format!("it lacks tensor {name:?}")))
    }

    /// Where in the file a tensor starts, and its length.
    fn span(&self, name: &str) -> Result<(u64, u64), Error> {
        let (start, end) = self.info(name)?.data_offsets;
        Ok((self.data_start + start as u64, (end - start) as u64))
    }

    pub fn read(&mut self, name: &str) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        resize(&mut bytes, self.span(name)?.1)?;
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
        let (start, len) = self.span(name)?;
        self.reader.seek(SeekFrom::Start(start))?;
        let mut hasher = crc32fast::Hasher::new();
        for at in (0..len).step_by(BLOCK_BYTES) {
            let block = &mut self.block[..(len - at).min(BLOCK_BYTES as u64) as usize];
            self.reader.read_exact(block)?;
            hasher.update(block);
            take(at, block)?;
        }
        // A fuzzer cannot guess checksums, and would never get past them.
        ensure(hasher.finalize() == self.checksums[name] || cfg!(fuzzing), || {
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
    let version = field("version")?;
    if !(1..=VERSION).any(|known| known.to_string() == version) {
        return Err(Error::Version(version.to_owned()));
    }
    serde_json::from_str(field("checksums")?)
        .map_err(|error| Error::Corrupted(format!("its checksums are malformed ({error})")))
}

fn tensors(header: HashMap<String, Json>) -> Result<Metadata, String> {
    let mut tensors = Vec::with_capacity(header.len());
    for (name, listed) in header {
        let info: TensorInfo = serde_json::from_value(listed)
            .map_err(|error| format!("tensor {name:?} is malformed ({error})"))?;
        tensors.push((name, info));
    }
    tensors.sort_by_key(|(_, info)| info.data_offsets);
    Metadata::new(None, tensors).map_err(|error| match error {
        SafeTensorError::InvalidOffset(name) => format!("tensor {name:?} overlaps or leaves a gap"),
        _ => "a tensor has a shape that does not match its size".to_owned(),
    })
}

fn stored_as(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::F16 => Dtype::F16,
        DType::Bf16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}
