//! A whole program, and its decoding.

use serde::Deserialize;

use super::{DType, Error, Kernel, Size, v1, validate};

/// The format version that Python writes. This build reads every earlier one too.
pub const VERSION: u64 = 2;

/// A valid program: [`Program::decode`] is the only way to get one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Program {
    /// The names of the integers that come with each call and set its sizes.
    pub symbols: Vec<String>,
    /// How many scalars come with each call.
    pub scalars: usize,
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
    /// How many of the first kernels need to run only when an argument that they read has changed.
    pub preprocessing: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Buffer {
    pub name: String,
    pub dtype: DType,
    /// In elements.
    pub len: Size,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Read only, and new in each call.
    Input,
    /// Read only, and expected to be the same in the next call.
    Weight,
    /// Read and updated in place.
    State,
    Output,
    /// The only role for which a call brings no argument.
    Temporary,
}

impl Role {
    /// Whether the caller supplies its contents.
    pub fn is_filled(self) -> bool {
        matches!(self, Self::Input | Self::Weight | Self::State)
    }

    pub fn is_writable(self) -> bool {
        !matches!(self, Self::Input | Self::Weight)
    }
}

#[derive(Deserialize)]
struct Header {
    version: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: u64,
    symbols: Vec<String>,
    scalars: usize,
    buffers: Vec<Buffer>,
    kernels: Vec<Kernel>,
    #[serde(default)]
    preprocessing: usize,
}

impl Program {
    /// Parses and validates untrusted bytes.
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let malformed = |error: serde_json::Error| Error::Malformed(error.to_string());
        // The version is read alone, so that a newer format is not reported as a broken one.
        let Header { version } = serde_json::from_slice(bytes).map_err(malformed)?;
        let program = match version {
            1 => v1::upgrade(serde_json::from_slice(bytes).map_err(malformed)?)
                .map_err(Error::Malformed)?,
            VERSION => {
                let Document { symbols, scalars, buffers, kernels, preprocessing, .. } =
                    serde_json::from_slice(bytes).map_err(malformed)?;
                Self { symbols, scalars, buffers, kernels, preprocessing }
            }
            _ => return Err(Error::Version(version)),
        };
        validate::program(&program).map_err(Error::Malformed)?;
        Ok(program)
    }

    /// The buffers for which a call brings memory, each with its number in the program.
    pub fn arguments(&self) -> impl Iterator<Item = (usize, &Buffer)> {
        self.buffers.iter().enumerate().filter(|(_, buffer)| buffer.role != Role::Temporary)
    }

    /// Whether threads update floats atomically, so that their order may show in a result.
    pub fn depends_on_order(&self) -> bool {
        self.kernels.iter().any(|kernel| {
            let stores = kernel.bodies.iter().flat_map(|body| &body.stores);
            let mut atomics = stores.filter(|store| store.atomic.is_some());
            atomics.any(|store| self.buffers[kernel.operands[store.operand]].dtype == DType::F32)
        })
    }

    /// One of its kernels as a program whose buffers are all temporaries. It is fit only to time.
    pub fn kernel_alone(&self, number: usize) -> Self {
        let mut kernel = self.kernels[number].clone();
        let temporary = |id: &usize| Buffer { role: Role::Temporary, ..self.buffers[*id].clone() };
        let buffers: Vec<Buffer> = kernel.operands.iter().map(temporary).collect();
        kernel.operands = (0..buffers.len()).collect();
        Self {
            symbols: self.symbols.clone(),
            scalars: self.scalars,
            buffers,
            kernels: vec![kernel],
            preprocessing: 0,
        }
    }

    /// The most scalars that a program may take.
    pub const MAX_SCALARS: usize = 1024;
}
