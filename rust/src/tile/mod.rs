//! The tile layer: what kernels are written in.
//!
//! A kernel works on [`Block`]s of its problem's points. A [`Tile`] holds a value at each point of a
//! block, spread over the workgroup's registers by a [`Layout`]. The [`Workgroup`] computes tiles by
//! the problem's scalar program, reduces them, multiplies them and stores them. It owns the edges,
//! the barriers and the shared memory, so a kernel names none of those.

mod butterfly;
mod column_sweep;
mod epilogue;
mod fma;
mod footprint;
mod fourier;
mod histogram;
mod key_sweep;
mod layout;
mod map;
mod mask;
mod mma;
mod range;
mod reduce;
mod runs;
mod scan;
mod shared;
mod shared_row;
mod shuffle;
mod softmax;
mod sort;
mod stage;
mod sweep;
mod tensor_cores;
mod turn;
mod unpacking;
mod workgroup;

use shared::SharedTile;

pub use column_sweep::ColumnSweep;
pub use fma::{Fma, Staging};
pub use fourier::Transform;
pub use key_sweep::KeySweep;
pub use layout::Layout;
pub use map::Tile;
pub use mask::{Mask, reads_a_sum};
pub use mma::{Accumulator, Arithmetic, Mma, Operand};
pub use range::{Block, Extent, Range};
pub use reduce::{Reducer, Reduction};
pub use runs::{Patch, Runs};
pub use scan::RunningScan;
pub use shared_row::SharedRow;
pub use softmax::OnlineSoftmax;
pub use sort::BlockSort;
pub use stage::is_gathered;
pub use sweep::{Prefetch, Sweep};
pub use tensor_cores::Fragments;
pub use turn::turning_bytes;
pub use workgroup::{Grid, Launch, Workgroup};

/// The two sides of a tile, as positions in its shape, its block and its layout.
pub const ROWS: usize = 0;
pub const COLUMNS: usize = 1;
