//! Counts the digits of a tile in shared memory, with a bin for each thread.

use super::{COLUMNS, Layout, Reducer, Tile, Workgroup};
use crate::ir::{ReduceOp, Type};
use crate::shader::{Builtin, Scalar, Ty};

impl<'a> Workgroup<'a> {
    /// For each thread's number, how many real elements of a one-row tile are at most that.
    pub fn cumulative_histogram(&self, digits: &Tile<'a>) -> Tile<'a> {
        let (b, layout) = (self.b, Layout::patch([1, 1]).spread(COLUMNS, self.threads));
        let bins = b.shared(Ty::Atomic(Scalar::I32), self.threads);
        bins.at(b.thread()).set(b.i32(0));
        b.barrier();
        for (column, digit) in digits.values.iter().enumerate() {
            b.when(digits.in_bounds(COLUMNS, column), || {
                bins.at(digit.bitcast(Ty::U32)).atomic(Builtin::AtomicAdd, b.i32(1));
            });
        }
        b.barrier();
        let count = bins.at(b.thread()).get();
        let sum = Reducer::Exact(ReduceOp::Add, Type::I32);
        let [before, _] = self.scan_across_threads(count, sum, &layout);
        Tile { block: digits.block, layout, values: vec![before + count] }
    }
}
