//! A map whose accesses run along different axes, such as a transposed copy or a change between NCHW
//! and NHWC.
//!
//! Its points are folded into rows and columns, and a workgroup takes a tile of them. Threads lie
//! along the columns. For an access that runs down the rows they lie that way instead, and its tile
//! turns in shared memory.

use std::borrow::Cow;
use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::{Schedule, THREADS};
use crate::ir::{COLUMN, Dim, Family, Index, ROW, Store, Value, ValueId};
use crate::problem::{Problem, Vector, pages, step};
use crate::target::Target;
use crate::tile::{COLUMNS, Grid, Launch, Layout, Workgroup, turning_bytes};

/// Below this, the cache serves a strided access well enough, or a tile would be mostly empty.
const SHORTEST_SIDE: i64 = 16;
/// Each access that turns takes two barriers.
const MOST_TURNS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transpose {
    tile: [u32; 2],
}

impl Schedule for Transpose {
    fn candidates(problem: &Problem, _: &Target) -> Vec<(Self, i64)> {
        let Some(folded) = problem.is_large().then(|| folded(problem)).flatten() else {
            return Vec::new();
        };
        let side = |axis: usize| {
            let len = folded.axes[axis].len.value as u64;
            let is_full = 8 * len >= 7 * len.next_multiple_of(64);
            if is_full && problem.values.len() <= 64 { 64 } else { 32 }
        };
        [[side(ROW), side(COLUMN)], [32, side(COLUMN)], [32, 32]]
            .map(|tile| (Self { tile }, 1))
            .into()
    }

    fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch> {
        let fits = self.tile.iter().all(|side| [32, 64].contains(side))
            && turning_bytes(self.tile) <= target.workgroup_bytes
            // Paging has counted the bindings already.
            && folded(problem).is_some_and(|it| pages(&it, target) == pages(problem, target));
        fits.then_some(Launch { threads: THREADS, grid: Grid::Swizzled(self.tile) })
    }

    fn rewrite<'a>(&self, problem: &'a Problem) -> Cow<'a, Problem> {
        Cow::Owned(folded(problem).expect("it was launched"))
    }

    fn emit(&self, g: &Workgroup) {
        let (problem, [rows, columns]) = (g.problem, g.tile);
        let (loads, (down, along)) = (turned_loads(problem), turned_and_plain_stores(problem));
        let layout = |[rows, columns]: [u32; 2], axis| {
            Layout::coalesced([rows, columns], COLUMNS, [problem.vector_width(axis), 32], THREADS)
        };
        let (plain, turned) = (layout(self.tile, COLUMN), layout([columns.len, rows.len], ROW));

        let loaded = g.map(&loads, [columns, rows], &turned, &[]);
        let inputs: Vec<_> =
            loads.iter().zip(loaded).map(|(id, tile)| (*id, g.turn(&tile, *id, &plain))).collect();
        let stored: Vec<_> = down.iter().map(|store| store.value).collect();
        let results = g.map(&stored, g.tile, &plain, &inputs);
        g.store(&along, g.tile, &plain, &inputs);
        for (store, tile) in down.into_iter().zip(results) {
            let tile = g.turn(&tile, store.value, &turned);
            g.store(&[store], [columns, rows], &turned, &[(store.value, tile)]);
        }
    }
}

/// The folding under which the most accesses turn, if any do.
fn folded(problem: &Problem) -> Option<Problem> {
    // Past the edge, a turned value meets those of other points, and so could raise a false fault.
    if problem.family != Family::Map || problem.folds().is_empty() || problem.can_fault() {
        return None;
    }
    let long = problem.folds().into_iter().filter(|columns| columns.value >= SHORTEST_SIDE);
    let counted = long.filter_map(|columns| {
        let folded = problem.folded(columns)?;
        let (down, along) = turned_and_plain_stores(&folded);
        let turns = turned_loads(&folded).len() + down.len();
        // A narrow element that is stored alone takes atomics, which cost more than turning saves.
        let loses_vectors = problem.vector_width(0) > 1
            && along.iter().any(|store| {
                let is_narrow = folded.operands[store.operand].dtype.bytes() < 4;
                is_narrow && Vector::useful(COLUMN, &folded, [&store.index].into_iter()).is_none()
            });
        ((1..=MOST_TURNS).contains(&turns) && !loses_vectors).then_some((turns, folded))
    });
    counted.max_by_key(|(turns, _)| *turns).map(|(_, folded)| folded)
}

fn runs_down(problem: &Problem, index: &Index<Dim>) -> bool {
    index.values().is_empty()
        && step(problem, index, ROW) == 1
        && step(problem, index, COLUMN) >= SHORTEST_SIDE
}

fn turned_loads(problem: &Problem) -> Vec<ValueId> {
    let is_turned = |id: &ValueId| matches!(&problem.values[*id], Value::Load(_, index) if runs_down(problem, index));
    (0..problem.values.len()).filter(is_turned).collect()
}

fn turned_and_plain_stores(problem: &Problem) -> (Vec<&Store<Dim>>, Vec<&Store<Dim>>) {
    problem
        .stores
        .iter()
        .partition(|store| store.mask.is_none() && runs_down(problem, &store.index))
}

impl Display for Transpose {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "transpose: {} x {} tile", self.tile[0], self.tile[1])
    }
}
