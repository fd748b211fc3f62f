//! A model file, checked as far as that needs no GPU and none of its weights.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Seek};

use super::container::Container;
use super::{Error, Manifest, ensure};
use crate::ir::{self, DType, Program, Role};
use crate::plan::MAX_ELEMENTS;

const ENTRY_POINTS: &str = "__webgpu__.entry_points";
/// The name of the one entry point of a file that lists none.
const FORWARD: &str = "forward";

pub struct Archive<R> {
    container: Container<R>,
    /// There is at least one.
    pub entries: Vec<Entry>,
    /// The weights and states of all entry points, each once.
    pub contents: Vec<Contents>,
}

/// One entry point's documents.
pub struct Entry {
    pub name: String,
    pub program: Program,
    pub manifest: Manifest,
    /// The JSON behind the two.
    pub low_ir: Vec<u8>,
    pub manifest_text: Vec<u8>,
    /// For each of the manifest's stored buffers, its place among the archive's contents.
    pub places: Vec<usize>,
}

#[derive(PartialEq)]
pub struct Contents {
    /// A state with none starts as zeros.
    tensor: Option<String>,
    dtype: DType,
    pub bytes: u64,
    pub is_state: bool,
}

impl<R: Read + Seek> Archive<R> {
    pub fn open(reader: R) -> Result<Self, Error> {
        let mut container = Container::open(reader)?;
        let mut entries = Vec::new();
        if container.has(ENTRY_POINTS) {
            for name in names(&container.read(ENTRY_POINTS)?)? {
                entries.push(Entry::read(&mut container, &name, &format!(".{name}"))?);
            }
        } else {
            entries.push(Entry::read(&mut container, FORWARD, "")?);
        }
        let contents = share(&container, &mut entries)?;
        Ok(Self { container, entries, contents })
    }

    /// Hands `take` the contents with this number, as blocks with their offsets. Zeros have none.
    pub fn stream_stored(
        &mut self,
        number: usize,
        take: impl FnMut(u64, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let name = self.contents[number].tensor.as_ref();
        name.map_or(Ok(()), |name| self.container.stream(name, take))
    }
}

fn names(document: &[u8]) -> Result<Vec<String>, Error> {
    let names: Vec<String> = serde_json::from_slice(document).unwrap_or_default();
    let are_distinct = names.iter().collect::<HashSet<_>>().len() == names.len();
    ensure(are_distinct && !names.is_empty(), || "its list of entry points is malformed".into())?;
    Ok(names)
}

impl Entry {
    fn read(
        container: &mut Container<impl Read + Seek>,
        name: &str,
        suffix: &str,
    ) -> Result<Self, Error> {
        let document = |kind: &str| format!("__webgpu__.{kind}{suffix}");
        // Only for its checksum: a file that loads here should load in a browser too.
        container.stream(&document("plan"), |_, _| Ok(()))?;
        let low_ir = container.read(&document("low_ir"))?;
        let manifest_text = container.read(&document("manifest"))?;
        let program = Program::decode(&low_ir).map_err(|error| {
            Error::Corrupted(match error {
                ir::Error::Version(version) => format!("its Low IR has version {version}"),
                ir::Error::Malformed(why) => format!("its Low IR is malformed ({why})"),
            })
        })?;
        let manifest = Manifest::decode(&manifest_text, &program)?;
        let name = name.to_owned();
        Ok(Self { name, program, manifest, low_ir, manifest_text, places: Vec::new() })
    }
}

/// What makes two stored buffers one.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Weight(Option<String>),
    State(String),
    /// An unnamed state belongs to its entry point and buffer alone.
    Own(usize, usize),
}

/// Finds the distinct weights and states, and gives each entry point its places among them.
fn share(
    container: &Container<impl Read + Seek>,
    entries: &mut [Entry],
) -> Result<Vec<Contents>, Error> {
    let (mut all, mut places, mut tensors) = (Vec::new(), HashMap::new(), HashSet::new());
    for (number, entry) in entries.iter_mut().enumerate() {
        let mut bound = HashSet::new();
        for stored in &entry.manifest.stored {
            let buffer = &entry.program.buffers[stored.buffer];
            let len = buffer.len.evaluate(&[]).map_or(-1, |len| len.value);
            ensure((0..=MAX_ELEMENTS).contains(&len), || {
                format!("buffer {:?} has a bad length", buffer.name)
            })?;
            let (dtype, is_state) = (buffer.dtype, buffer.role != Role::Weight);
            let bytes = len as u64 * dtype.bytes();
            let contents = Contents { tensor: stored.tensor.clone(), dtype, bytes, is_state };
            let key = match &stored.state {
                Some(name) => Key::State(name.clone()),
                None if is_state => Key::Own(number, stored.buffer),
                None => Key::Weight(stored.tensor.clone()),
            };
            let place = *places.entry(key).or_insert(all.len());
            // A program takes its buffers to be apart.
            let mut fits = bound.insert(place);
            if place < all.len() {
                fits &= all[place] == contents;
            } else {
                if let Some(name) = &stored.tensor {
                    // Each is used once, so the weights take no more memory than the file has bytes.
                    fits &= container.holds(name, dtype, bytes)? && tensors.insert(name.clone());
                }
                all.push(contents);
            }
            ensure(fits, || {
                let name = stored.tensor.as_ref().unwrap_or(&buffer.name);
                format!("tensor {name:?} does not fit its buffer")
            })?;
            entry.places.push(place);
        }
    }
    Ok(all)
}
