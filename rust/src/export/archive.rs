//! A model file, checked as far as that needs no GPU and none of its weights.

use std::io::{Read, Seek};

use super::container::Container;
use super::{Error, Manifest, ensure};
use crate::ir::{self, Program};
use crate::plan::MAX_ELEMENTS;

const MANIFEST: &str = "__webgpu__.manifest";
const LOW_IR: &str = "__webgpu__.low_ir";
const PLAN: &str = "__webgpu__.plan";

pub struct Archive<R> {
    container: Container<R>,
    pub program: Program,
    pub manifest: Manifest,
    /// The JSON behind the two.
    pub low_ir: Vec<u8>,
    pub manifest_text: Vec<u8>,
    /// The size of each of the manifest's stored buffers.
    stored_bytes: Vec<u64>,
}

impl<R: Read + Seek> Archive<R> {
    pub fn open(reader: R) -> Result<Self, Error> {
        let mut container = Container::open(reader)?;
        // Only for its checksum: a file that loads here should load in a browser too.
        container.stream(PLAN, |_, _| Ok(()))?;
        let (low_ir, manifest_text) = (container.read(LOW_IR)?, container.read(MANIFEST)?);
        let program = Program::decode(&low_ir).map_err(|error| {
            Error::Corrupted(match error {
                ir::Error::Version(version) => format!("its Low IR has version {version}"),
                ir::Error::Malformed(why) => format!("its Low IR is malformed ({why})"),
            })
        })?;
        let manifest = Manifest::decode(&manifest_text, &program)?;

        let mut stored_bytes = Vec::new();
        let mut names = std::collections::HashSet::new();
        for stored in &manifest.stored {
            let buffer = &program.buffers[stored.buffer];
            let len = buffer.len.evaluate(&[]).map_or(-1, |len| len.value);
            ensure((0..=MAX_ELEMENTS).contains(&len), || {
                format!("buffer {:?} has a bad length", buffer.name)
            })?;
            let bytes = len as u64 * buffer.dtype.bytes();
            if let Some(name) = &stored.tensor {
                // Each is used once, so the weights take no more memory than the file has bytes.
                let fits = container.holds(name, buffer.dtype, bytes)? && names.insert(name);
                ensure(fits, || format!("tensor {name:?} does not fit its buffer"))?;
            }
            stored_bytes.push(bytes);
        }
        Ok(Self { container, program, manifest, low_ir, manifest_text, stored_bytes })
    }

    /// The size of the manifest's stored buffer with this number.
    pub fn stored_bytes(&self, number: usize) -> u64 {
        self.stored_bytes[number]
    }

    /// Hands `take` that buffer's first contents, as blocks with their offsets. Zeros have none.
    pub fn stream_stored(
        &mut self,
        number: usize,
        take: impl FnMut(u64, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let name = self.manifest.stored[number].tensor.as_ref();
        name.map_or(Ok(()), |name| self.container.stream(name, take))
    }
}
