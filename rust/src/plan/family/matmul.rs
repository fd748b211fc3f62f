//! Register-tiled matrix products.
//!
//! ```text
//!                        right: depth × columns
//!                      ┌───────────┬───────────┐
//!   left: rows × depth │ ▪         │ ▪         │   ▪ is a 4 × 4 block. A thread's blocks
//!   (held transposed)  ├───────────┼───────────┤   are spread over the tile, so that its
//!                      │ ▪         │ ▪         │   neighbours read neighbouring vectors.
//!                      └───────────┴───────────┘
//! ```
//!
//! A workgroup walks the inner axis `depth` at a time. Both factors' slices lie in workgroup
//! memory, depth by depth. Rows and columns past the edge are clamped and never stored; depths
//! past it are zero in both.

use serde::{Deserialize, Serialize};

use super::factor::{COMPONENTS, Factor, PADDING, coordinate};
use super::rows::bounds;
use super::slices::for_each_step;
use crate::ir::{COLUMN, Dim, Op, ROW, ReduceOp, Type, Value, ValueId};
use crate::plan::emitter::{Emitter, Point, Write};
use crate::plan::lanes::{Lanes, WIDTH};
use crate::plan::problem::Problem;

pub const INNER: usize = 3;

/// Tile rows in a band. Workgroups run down a band before they move right, so that those which
/// run together share their factors in the cache.
const BAND: u32 = 8;
/// Columns of the block that neighbouring threads form. A squarer block reads fewer vectors.
const BLOCK_COLUMNS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiles {
    /// Rows and columns of a workgroup's tile.
    pub tile: [u32; 2],
    /// Rows and columns of a thread's outputs, in multiples of four.
    pub outputs: [u32; 2],
    pub depth: u32,
    /// Workgroup memory holds two slices of each factor.
    #[serde(default)]
    pub doubled: bool,
    /// Teams of threads that each take all of the tile, and their own depths of a slice. They give
    /// a small product more threads without a second dispatch.
    #[serde(default = "one")]
    pub teams: u32,
}

fn one() -> u32 {
    1
}

impl Tiles {
    pub const fn new(tile: [u32; 2], outputs: [u32; 2], depth: u32) -> Self {
        Self { tile, outputs, depth, doubled: false, teams: 1 }
    }

    pub const fn in_teams(self, teams: u32) -> Self {
        Self { teams, ..self }
    }

    pub fn thread_grid(&self) -> [u32; 2] {
        [0, 1].map(|side| self.tile[side] / self.outputs[side])
    }

    fn team_threads(&self) -> u32 {
        self.thread_grid().iter().product()
    }

    pub fn threads(&self) -> u32 {
        self.teams * self.team_threads()
    }

    fn workgroup_bytes(&self) -> u32 {
        let slices = 4 * self.depth * (self.tile[0] + self.tile[1] + 2 * PADDING);
        let exchange = if self.teams > 1 { 16 * self.teams * self.threads() } else { 0 };
        (slices << u32::from(self.doubled)) + exchange
    }

    /// Whether threads divide the tile and its slices evenly, and those fit in workgroup memory.
    pub fn fits(&self, workgroup_bytes: u32) -> bool {
        let sizes = [self.tile, self.outputs, [self.depth; 2]].concat();
        sizes.iter().all(|size| size.is_power_of_two() && (WIDTH..=256).contains(size))
            && [1, 2, 4].contains(&self.teams)
            && (1..=256).contains(&self.threads())
            && self.tile.iter().all(|side| (side * self.depth).is_multiple_of(self.threads()))
            && self.workgroup_bytes() <= workgroup_bytes
    }
}

/// A problem's one fold, if it sums `left · right` where each factor ignores the other's axis.
#[derive(Clone, Copy)]
pub struct Product {
    pub fold: ValueId,
    pub factors: [ValueId; 2],
}

impl Product {
    pub fn of(problem: &Problem) -> Option<Self> {
        let [fold] = problem.passes().concat()[..] else { return None };
        let Value::Reduce(ReduceOp::Add, product) = problem.values[fold] else { return None };
        let Value::Apply(Op::Mul, ids) = &problem.values[product] else { return None };
        let (by_row, by_column) = (problem.dependents(ROW), problem.dependents(COLUMN));
        let orders = [[ids[0], ids[1]], [ids[1], ids[0]]];
        let factors =
            orders.into_iter().find(|[left, right]| !by_column[*left] && !by_row[*right])?;
        let plain =
            problem.types()[fold] == Type::F32 && problem.row_and_point_stores().1.is_empty();
        plain.then_some(Self { fold, factors })
    }
}

pub fn emit(emitter: &mut Emitter, tiles: &Tiles) {
    let problem = emitter.problem;
    let product = Product::of(problem).expect("the scheduler tiles products only");
    let point = open(emitter, tiles);
    let factors = [0, 1].map(|side| {
        let factor = Factor::new(problem, tiles, side, product.factors[side], [ROW + side, INNER]);
        let vectors = emitter.target.component_stores || factor.suits_vectors();
        factor.held_as(vectors)
    });
    declare_sums(emitter, tiles, "sum");
    if problem.row_len().value > 0 {
        accumulate(emitter, tiles, &factors, &point, "sum");
    }
    epilogue(emitter, tiles, &point, |_, sums| vec![(product.fold, sums.to_vec())]);
}

/// As [`open_tile`], and finds the thread's place in the tile.
pub fn open(emitter: &mut Emitter, tiles: &Tiles) -> Point<'static> {
    let opened = open_tile(emitter, tiles.tile, tiles.threads(), false);
    let [thread_rows, thread_columns] = tiles.thread_grid();
    let block = BLOCK_COLUMNS.min(thread_columns);
    let code = &mut emitter.code;
    let (mut seat, size) = ("thread".to_owned(), tiles.team_threads());
    if tiles.teams > 1 {
        code.line(format!("let team = thread / {size}u;"));
        seat = code.bind("n", format!("thread % {size}u"));
    }
    code.line(format!("let left_own = ({seat} / {block}u) % {thread_rows}u;"));
    code.line(format!(
        "let right_own = {seat} / {}u * {block}u + thread % {block}u;",
        block * thread_rows
    ));
    opened
}

/// Opens the entry point, and finds the workgroup's batch and tile.
pub fn open_tile(
    emitter: &mut Emitter,
    tile: [u32; 2],
    threads: u32,
    subgroups: bool,
) -> Point<'static> {
    let problem = emitter.problem;
    let counts = [0, 1].map(|side| problem.axes[ROW + side].len.div_ceil(tile[side]));
    let batch_axes: Vec<usize> =
        problem.outer_axes().into_iter().filter(|a| ![ROW, COLUMN].contains(a)).collect();
    let batches = batch_axes.iter().fold(Dim::ONE, |all, axis| all * problem.axes[*axis].len);
    emitter.open_main(batches * counts[0] * counts[1], threads, subgroups);

    let (down, across) = (emitter.size(counts[0]), emitter.size(counts[1]));
    let per_batch = emitter.size(counts[0] * counts[1]);
    let [tile_rows, tile_columns] = tile;
    let code = &mut emitter.code;
    code.line(format!("let in_batch = group % {per_batch};"));
    code.line(format!("let band_top = in_batch / ({BAND}u * {across}) * {BAND}u;"));
    code.line(format!("let band_rows = min({BAND}u, {down} - band_top);"));
    code.line(format!("let in_band = in_batch - band_top * {across};"));
    code.line(format!("let left_first = (band_top + in_band % band_rows) * {tile_rows}u;"));
    code.line(format!("let right_first = in_band / band_rows * {tile_columns}u;"));
    let batch = code.bind("n", format!("group / {per_batch}"));
    let mut point = emitter.origin();
    emitter.unflatten(&batch, &batch_axes, &mut point);
    bounds(emitter, &point);
    point
}

/// Where in the tile a thread's output row (side 0) or column (side 1) with this number lies.
pub fn place(tiles: &Tiles, side: usize, number: u32) -> String {
    let offset = number / WIDTH * tiles.thread_grid()[side] * WIDTH + number % WIDTH;
    format!("{}_own * 4u + {offset}u", ["left", "right"][side])
}

pub fn declare_sums(emitter: &mut Emitter, tiles: &Tiles, sums: &str) {
    for (row, block) in blocks(tiles) {
        emitter.code.line(format!("var {sums}_{row}_{block} = vec4(0.0);"));
    }
}

/// A thread's accumulators: each output row, and each vector of columns in it.
pub fn blocks(tiles: &Tiles) -> impl Iterator<Item = (u32, u32)> {
    let [rows, columns] = tiles.outputs;
    (0..rows).flat_map(move |row| (0..columns / WIDTH).map(move |block| (row, block)))
}

/// Adds the whole product of `factors`, whose inner axis is not empty, to `sums`.
pub fn accumulate(
    emitter: &mut Emitter,
    tiles: &Tiles,
    factors: &[Factor; 2],
    point: &Point,
    sums: &str,
) {
    let steps = (factors[0].inner, tiles.depth, tiles.doubled);
    for_each_step(emitter, factors, point, steps, |e| multiply(e, tiles, factors, sums));
}

/// Adds the product of the slices in workgroup memory to `sums`.
pub fn multiply(emitter: &mut Emitter, tiles: &Tiles, factors: &[Factor; 2], sums: &str) {
    for k in 0..tiles.depth / tiles.teams {
        let [left, right] = [0, 1].map(|side| factors[side].read(emitter, k));
        for (row, block) in blocks(tiles) {
            let scale =
                format!("{}.{}", left[(row / WIDTH) as usize], COMPONENTS[(row % WIDTH) as usize]);
            let sum = format!("{sums}_{row}_{block}");
            emitter
                .code
                .line(format!("{sum} = fma(vec4({scale}), {}, {sum});", right[block as usize]));
        }
    }
}

/// Runs the stores. `given` names what the family computed, from a row and its sums in each lane.
pub fn epilogue(
    emitter: &mut Emitter,
    tiles: &Tiles,
    point: &Point,
    given: impl Fn(u32, &[String]) -> Vec<(ValueId, Vec<String>)>,
) {
    let stores = TileStores::new(emitter.problem, tiles.tile);
    for (row, block) in blocks(tiles).filter(|(row, _)| row % tiles.teams == 0) {
        let (down, vector) = match tiles.teams {
            1 => (place(tiles, 0, row), format!("sum_{row}_{block}")),
            _ => (place(tiles, 0, row) + " + team", gather(emitter, tiles, row, block)),
        };
        let mut writes = Vec::new();
        for lane in (0..WIDTH).step_by(stores.width() as usize) {
            let at = [down.clone(), place(tiles, 1, block * WIDTH + lane)];
            let sums = (lane..lane + stores.width())
                .map(|lane| format!("{vector}.{}", COMPONENTS[lane as usize]));
            writes.extend(stores.at(emitter, point, at, given(row, &sums.collect::<Vec<_>>())));
        }
        emitter.commit(writes);
    }
}

/// Adds up the teams' sums for as many rows from `first` on. Each team gets one row's vector.
fn gather(emitter: &mut Emitter, tiles: &Tiles, first: u32, block: u32) -> String {
    let (teams, threads, size) = (tiles.teams, tiles.threads(), tiles.team_threads());
    emitter.global(format!("var<workgroup> parts: array<vec4<f32>, {}>;", teams * threads));
    let code = &mut emitter.code;
    for row in 0..teams {
        code.line(format!("parts[thread + {}u] = sum_{}_{block};", row * threads, first + row));
    }
    code.line("workgroupBarrier();");
    let own = code.bind("n", format!("team * {threads}u + thread % {size}u"));
    let parts: Vec<_> = (0..teams).map(|team| format!("parts[{own} + {}u]", team * size)).collect();
    let sum = code.snapshot("v", &parts.join(" + "));
    code.line("workgroupBarrier();");
    sum
}

/// A problem's stores at places in a workgroup's tile, which may reach past the result's edge.
pub struct TileStores {
    tile: [u32; 2],
    lanes: Option<Lanes>,
}

impl TileStores {
    pub fn new(problem: &Problem, tile: [u32; 2]) -> Self {
        Self {
            tile,
            lanes: Lanes::useful(COLUMN, problem, problem.stores.iter().map(|s| &s.index)),
        }
    }

    /// The columns that one place stands for.
    pub fn width(&self) -> u32 {
        if self.lanes.is_some() { WIDTH } else { 1 }
    }

    pub fn at(
        &self,
        emitter: &mut Emitter,
        point: &Point,
        [down, across]: [String; 2],
        given: Vec<(ValueId, Vec<String>)>,
    ) -> Vec<Write> {
        let (down, across) = (format!("left_first + {down}"), format!("right_first + {across}"));
        let (row, row_is_real) = coordinate(emitter, ROW, down, self.tile[0], 1);
        let (column, is_real) = coordinate(emitter, COLUMN, across, self.tile[1], self.width());
        let mut point = point.moved(ROW, row, None).moved(COLUMN, column, self.lanes.as_ref());
        point.given.extend(given);
        let live = [row_is_real, is_real].into_iter().flatten().reduce(|a, b| a + " && " + &b);
        let stores: Vec<_> = emitter.problem.stores.iter().collect();
        emitter.stores(&stores, &point, live.as_deref())
    }
}
