//! The layout that reductions and scans share: a workgroup takes some rows, and a team of its
//! threads walks each of them.
//!
//! ```text
//!            along the row ─►
//!   row 0    t0 t1 t2 t3 t0 t1 t2 t3 …      a team of four, `seat` 0 to 3
//!   row 1    t4 t5 t6 t7 t4 t5 t6 t7 …
//! ```
//!
//! When memory runs across the rows instead, neighbouring threads take neighbouring rows.

use serde::{Deserialize, Serialize};

use crate::ir::{Dim, ReduceOp, Type};
use crate::plan::emitter::{Emitter, Point};
use crate::plan::lanes::{Lanes, WIDTH};
use crate::plan::problem::Problem;
use crate::plan::scalar;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    /// Threads that share a row. A power of two.
    pub team: u32,
    /// Rows in a workgroup. A power of two.
    pub rows: u32,
    /// Neighbouring threads take neighbouring rows.
    pub across: bool,
    /// Items that a thread has in flight.
    pub steps: u32,
    /// One round of `steps` covers the row, so every pass finds it in registers.
    pub resident: bool,
}

impl Rows {
    pub fn threads(&self) -> u32 {
        self.team * self.rows
    }

    /// How far apart the numbers of neighbours in a team are.
    pub fn seat_stride(&self) -> u32 {
        if self.across { self.rows } else { 1 }
    }
}

/// A thread's row. The shader has it as `seat`, `live`, and the bounds `begin` and `end`.
#[derive(Clone)]
pub struct Row {
    pub point: Point<'static>,
    pub inner: usize,
}

impl Row {
    pub fn open(emitter: &mut Emitter, layout: &Rows, subgroups: bool) -> Self {
        let problem = emitter.problem;
        let Rows { team, rows, .. } = *layout;
        let inner = problem.inner.expect("only a map has no inner axis");
        emitter.open_main(problem.rows().div_ceil(rows), layout.threads(), subgroups);
        let (seat, row) = if layout.across {
            (format!("thread / {rows}u"), format!("thread % {rows}u"))
        } else {
            (format!("thread % {team}u"), format!("thread / {team}u"))
        };
        let last = emitter.size(problem.rows() - Dim::ONE);
        emitter.code.line(format!("let seat = {seat};"));
        emitter.code.line(format!("let live = group * {rows}u + {row} <= {last};"));
        emitter.code.line(format!("let row = min(group * {rows}u + {row}, {last});"));
        let mut point = emitter.origin();
        emitter.unflatten("row", &problem.outer_axes(), &mut point);
        bounds(emitter, &point);
        Self { point, inner }
    }

    /// The point at `position` on the row, or a valid one with the condition that it is real.
    pub fn at<'a>(
        &self,
        emitter: &mut Emitter,
        position: String,
        lanes: Option<&'a Lanes>,
        is_certain: bool,
    ) -> (Point<'a>, Option<String>) {
        if is_certain {
            return (self.point.moved(self.inner, position, lanes), None);
        }
        let width = if lanes.is_some() { WIDTH } else { 1 };
        let real = emitter.code.bind("real", format!("{position} < end"));
        let position =
            emitter.code.bind("n", format!("select(last_item(end, {width}u), {position}, {real})"));
        (self.point.moved(self.inner, position, lanes), Some(real))
    }
}

/// Declares `begin` and `end`, the part of the inner axis that belongs to `point`.
pub fn bounds(emitter: &mut Emitter, point: &Point) {
    let problem = emitter.problem;
    let whole = emitter.size(problem.inner.map_or(Dim::ONE, |inner| problem.axes[inner].len));
    if let Some(segments) = problem.segments {
        let len = emitter.size(segments.len);
        emitter.code.line(format!("let begin = {} * {len};", point.coordinates[segments.axis]));
        emitter.code.line(format!("let end = min(begin + {len}, {whole});"));
    } else {
        emitter.code.line("let begin = 0u;");
        emitter.code.line(format!("let end = {whole};"));
    }
}

/// Lanes along the inner axis, if they help.
pub fn inner_lanes(problem: &Problem) -> Option<Lanes> {
    Lanes::useful(problem.inner?, problem, problem.accesses().map(|(_, index)| index))
}

/// The WGSL of one fold or scan.
#[derive(Clone, Copy)]
pub struct Combiner {
    pub combine: ReduceOp,
    pub of: Type,
}

impl Combiner {
    pub fn identity(self) -> String {
        scalar::constant(self.of.dtype(), self.combine.identity(self.of))
    }

    pub fn apply(self, left: &str, right: &str) -> String {
        scalar::apply(self.combine.op(), self.of, &[left, right])
    }

    /// `value` if the point is `real`, and otherwise the identity.
    pub fn masked(self, emitter: &mut Emitter, value: &str, real: Option<&str>) -> String {
        let Some(real) = real else { return value.to_owned() };
        emitter.code.bind("v", format!("select({}, {value}, {real})", self.identity()))
    }

    /// The workgroup array through which threads exchange values of this type.
    pub fn exchange(self, emitter: &mut Emitter, threads: u32) -> String {
        let name = format!("exchange_{}", self.of.name());
        let element = scalar::type_name(self.of);
        emitter.global(format!("var<workgroup> {name}: array<{element}, {threads}>;"));
        name
    }
}
