//! The Low IR: buffers, and kernels over them, with symbolic sizes.
//!
//! It names no workgroup size and no GPU feature. `docs/reference/low-ir.md` gives the format.

mod attention;
mod contraction;
mod dtype;
mod field;
mod formula;
mod fourier;
mod guards;
mod index;
mod kernel;
mod offsets;
mod op;
mod program;
mod routine;
mod size;
mod tape;
mod text;
mod v1;
mod validate;

pub use attention::{Attention, Mask, Softmax};
pub use contraction::{BATCH, COLUMN, Contraction, DEPTH, K, KEY, Precision, ROW};
pub use dtype::{DType, Type};
pub use field::Field;
pub use formula::{Arithmetic, Formula, FormulaScope, Node};
pub use fourier::{Signal, factors};
pub use index::{Index, Term};
pub use kernel::{Body, Family, Kernel, Store, Value, ValueId, dependents};
pub use op::{Op, ReduceOp};
pub use program::{Buffer, Program, Role, VERSION};
pub use routine::{Routine, RoutineName};
pub use size::{Dim, Size};
pub use tape::{Cell, Tape};
pub use validate::value_types;

/// Why bytes are not a program.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "The Low IR has version {0}, and this build reads versions 1 to {VERSION}. \
         Fix: upgrade torch-webgpu, or build the program again with this version."
    )]
    Version(u64),
    #[error("The Low IR is malformed: {0}. Fix: build the program again from its model.")]
    Malformed(String),
}
