//! Many small matrices, which stay in registers for all their steps.
//!
//! A workgroup takes several. Where columns are coupled, a column group has a whole matrix as its
//! [`Panel`](super::panel::Panel), and each of its lanes has a row. Otherwise a thread has a column,
//! or one row of it if there are few columns.

use super::column_group::Block;
use super::{ColumnGroup, Columns, Shape};
use crate::ir::Dim;
use crate::shader::{Place, Ty, Val};

pub const THREADS: u32 = 64;
const MOST_ROWS: i64 = 32;
const MOST_ROW_BYTES: i64 = 256;
/// With fewer column groups, another shader would take more time to compile than it saves.
const LEAST_GROUPS: i64 = 512;
/// With fewer independent columns, neighbouring threads would each load from another matrix.
const LEAST_COLUMNS: i64 = 4;

#[derive(Clone, Copy)]
pub struct Batched {
    /// One phase, which takes all the steps.
    pub phases: &'static [fn(&ColumnGroup)],
    /// The rows below the matrix, which no lane holds.
    pub spare_rows: i64,
}

impl Batched {
    /// If it suits the matrices: a column group's lanes as the height, and a thread's registers as
    /// the width.
    pub fn block(&self, shape: &Shape, sharing: Columns) -> Option<Block> {
        let Shape { batch, columns, rows, steps, dtype } = *shape;
        let height = rows.value - self.spare_rows;
        if !(steps.value..=MOST_ROWS).contains(&height) {
            return None;
        }
        // Nearby dynamic sizes share a shader.
        let held =
            |len: Dim| (len.value as u32).next_multiple_of(if len.is_fixed() { 1 } else { 8 });
        if sharing == Columns::Independent {
            let suits = steps == rows && (batch * columns).value >= LEAST_GROUPS;
            return suits.then(|| match columns.value < LEAST_COLUMNS && height > 1 {
                true => Block { width: 1, height: (height as u32).next_power_of_two() },
                false => Block { width: held(rows), height: 1 },
            });
        }
        let widths = steps.value..=MOST_ROW_BYTES / dtype.bytes() as i64;
        // With two lanes or more, a line for each matrix fits in the least shared memory.
        (widths.contains(&columns.value) && batch.value >= LEAST_GROUPS).then(|| Block {
            width: held(columns),
            height: (height as u32).next_power_of_two().max(2),
        })
    }
}

/// So many elements of shared memory, which are the column group's own.
pub fn line<'a>(group: &ColumnGroup<'a>, ty: Ty, len: u32) -> impl Fn(Val<'a>) -> Place<'a> {
    let lines = group.b.shared(ty, group.threads / group.lanes * len);
    let start = (group.b.thread() / group.lanes * len).bind("start_of");
    move |at| lines.at(start + at)
}
