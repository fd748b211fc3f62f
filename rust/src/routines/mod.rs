//! Factorizations and the like: algorithms whose steps depend on each other.
//!
//! Each updates a batch of column-major matrices in place, and is written once, as the phases of
//! one step for the [`ColumnGroup`] of threads that has one column. If the columns fit in shared
//! memory, a workgroup loops over all steps with a barrier after each phase. Otherwise each phase of
//! each step is a dispatch of its own, which spreads over the whole GPU and stays clear of its watchdog.
//! The commonest algorithms also have a [`Blocked`] form for large matrices, and a [`Batched`] one
//! for many small ones.

mod batched;
mod cholesky;
mod column_group;
mod complex_lu;
mod householder;
mod jacobi;
mod launch;
mod ldl;
mod lu;
mod number;
mod panel;
mod real;
mod recurrence;
mod schur;
mod square;
mod suppression;
mod triangular;

pub use launch::{Launch, Shape};

use crate::ir::{Dim, RoutineName};
use batched::Batched;
use column_group::ColumnGroup;

/// The most steps in a block.
const BLOCK: u32 = 16;

/// Phases that take a block of steps at once, for a matrix that is not in shared memory.
#[derive(Clone, Copy)]
struct Blocked {
    phases: &'static [fn(&ColumnGroup)],
    /// Whether a workgroup holds the block's columns in registers, which limits their number.
    holds_panel: bool,
    /// Whether the later columns are updated in tiles, and not by their own column groups.
    is_tiled: bool,
}

/// How the columns of a matrix are shared out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Columns {
    /// A column group touches no column but its own.
    Independent,
    /// It reads others too.
    Coupled,
    /// It works on a pair, and on another in each step.
    Paired,
    /// One column group has them all.
    All,
}

#[derive(Clone, Copy)]
struct Algorithm {
    /// Within one phase, an element that a thread writes is read by no other thread.
    phases: &'static [fn(&ColumnGroup)],
    columns: Columns,
    /// How often a step loops over a whole column.
    passes: fn(&Shape) -> f64,
    /// How many numbers a step takes from the second operand, if there is one.
    step_len: Option<fn(&Shape) -> Dim>,
    /// Whether it may end early. If so, it calls [`ColumnGroup::go_on_until`].
    is_iterative: bool,
    blocked: Option<Blocked>,
    batched: Option<Batched>,
}

impl Algorithm {
    const PLAIN: Self = Self {
        phases: &[],
        columns: Columns::Coupled,
        passes: |_| 1.0,
        step_len: None,
        is_iterative: false,
        blocked: None,
        batched: None,
    };

    fn named(name: RoutineName) -> Self {
        match name {
            RoutineName::Cholesky => cholesky::CHOLESKY,
            RoutineName::Lu => lu::PIVOTED,
            RoutineName::LuUnpivoted => lu::UNPIVOTED,
            RoutineName::ComplexLu => complex_lu::COMPLEX_LU,
            RoutineName::SwapRows => lu::SWAP_ROWS,
            RoutineName::Substitute => triangular::SUBSTITUTE,
            RoutineName::Qr => householder::qr::<1>(),
            RoutineName::ComplexQr => householder::qr::<2>(),
            RoutineName::Reflect => householder::reflections::<1>(),
            RoutineName::ComplexReflect => householder::reflections::<2>(),
            RoutineName::JacobiSvd => jacobi::svd::<1>(),
            RoutineName::ComplexJacobiSvd => jacobi::svd::<2>(),
            RoutineName::JacobiEigh => jacobi::eigh::<1>(),
            RoutineName::ComplexJacobiEigh => jacobi::eigh::<2>(),
            RoutineName::Ldl => ldl::LDL,
            RoutineName::Schur => schur::SCHUR,
            RoutineName::Eigenvectors => schur::EIGENVECTORS,
            RoutineName::Square => square::SQUARE,
            RoutineName::Suppress => suppression::SUPPRESS,
            RoutineName::Recurrence => recurrence::RECURRENCE,
        }
    }
}
