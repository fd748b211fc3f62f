//! Lays an algorithm out over threads, workgroups and dispatches, and writes the shader round it.

use std::fmt::{Display, Formatter, Result};

use super::column_group::{Block, ColumnGroup, MOST_REDUCED, Matrix, Memory};
use super::{Algorithm, BLOCK, Columns, batched};
use crate::ir::{DType, Dim, RoutineName};
use crate::shader::{Builder, Scalar, Ty, Val};
use crate::target::Target;

const MOST_THREADS: u32 = 256;
/// All small matrices share a shader with this many column groups, and this much shared memory.
const LEAST_GROUPS: u32 = 8;
const LEAST_SHARED: i64 = 128;
/// About how many rows of a column one lane takes.
const ROWS_A_LANE: u64 = 10;
/// Mesa's software driver ends a thread's loops after 65,535 iterations in all.
const MOST_ITERATIONS: f64 = 60_000.0;
/// What the update of one element costs, in operations, and how much slower float64 may be.
const ELEMENT_COST: f64 = 64.0;
const FLOAT64_COST: f64 = 4.0;
/// How much of a panel a thread may hold.
const PANEL_BYTES: u32 = 512;
/// With fewer steps, a panel's long code would take more time to compile than it saves.
const LEAST_PANEL_STEPS: i64 = 192;
/// Tiles need so many times fewer workgroups than columns do, and an idle one still takes time.
const TILED_SAVING: u32 = 4;

#[derive(Clone, Copy)]
pub struct Shape {
    pub batch: Dim,
    pub columns: Dim,
    pub rows: Dim,
    pub steps: Dim,
    pub dtype: DType,
}

pub struct Launch {
    name: RoutineName,
    algorithm: Algorithm,
    shape: Shape,
    /// The column groups of a workgroup, and the lanes of a column group.
    groups: u32,
    lanes: u32,
    /// If one dispatch runs all steps: the shared memory that holds the columns, in elements.
    staged: Option<u32>,
    block: Block,
    /// Whether one phase takes all steps, and a workgroup several matrices.
    is_batched: bool,
}

impl Launch {
    /// `None` if a column is too long for a thread's loops.
    pub fn choose(name: RoutineName, shape: Shape, target: &Target) -> Option<Self> {
        let algorithm = Algorithm::named(name);
        let threads = |wanted: u64| wanted.next_power_of_two().min(MOST_THREADS.into()) as u32;
        let mut launch = Self {
            name,
            algorithm,
            shape,
            groups: 1,
            lanes: 1,
            staged: None,
            block: Block::SINGLE,
            is_batched: false,
        };
        if launch.batch().is_some() {
            return Some(launch);
        }
        let (items, rows) = (launch.work_items().value as u64, shape.rows.value as u64);
        let (groups, lanes) = match algorithm.columns {
            Columns::All => (1, threads(rows / 2)),
            _ => (threads(items).max(LEAST_GROUPS), threads(rows.div_ceil(ROWS_A_LANE))),
        };
        (launch.groups, launch.lanes) = (groups.min(MOST_THREADS / lanes), lanes);

        // Coupled columns must all be in one workgroup, which leaves each fewer lanes.
        let mut whole = Self { ..launch };
        if algorithm.columns != Columns::Independent {
            (whole.groups, whole.lanes) = (groups, lanes.min(MOST_THREADS / groups));
        }
        whole.staged = whole.shared_len(target);
        if whole.staged.is_some() && whole.iterations() <= MOST_ITERATIONS {
            return Some(whole);
        }
        launch.take_blocks();
        (launch.iterations() <= MOST_ITERATIONS).then_some(launch)
    }

    /// Goes over to the batched form, if there is one and it suits the matrices.
    fn batch(&mut self) -> Option<()> {
        let form = self.algorithm.batched?;
        self.block = form.block(&self.shape, self.algorithm.columns)?;
        (self.groups, self.lanes) = (batched::THREADS / self.block.height, self.block.height);
        (self.algorithm.phases, self.is_batched) = (form.phases, true);
        if self.algorithm.columns == Columns::Coupled {
            self.algorithm.columns = Columns::All;
        }
        Some(())
    }

    /// Goes over to the blocked phases, if there are any and two columns or more fit a panel.
    fn take_blocks(&mut self) {
        let Some(blocked) = self.algorithm.blocked else { return };
        // The last row is a spare one.
        let height = (self.shape.rows.value as u32 - 1).next_power_of_two();
        let fitting =
            PANEL_BYTES / self.shape.dtype.bytes() as u32 / height.div_ceil(self.threads());
        let width =
            if blocked.holds_panel { fitting.min(BLOCK).min(self.threads()) } else { BLOCK };
        if width > 1 && (self.shape.steps.value >= LEAST_PANEL_STEPS || !blocked.holds_panel) {
            (self.algorithm.phases, self.block) = (blocked.phases, Block { width, height });
            if blocked.is_tiled {
                let saving = TILED_SAVING.min(self.lanes);
                (self.groups, self.lanes) = (self.groups * saving, self.lanes / saving);
            }
        }
    }

    pub fn threads(&self) -> u32 {
        self.groups * self.lanes
    }

    /// Those of one round.
    pub fn workgroups(&self) -> Dim {
        match self.is_batched {
            true => (self.shape.batch * self.work_items()).div_ceil(self.groups),
            false => self.shape.batch * self.workgroups_a_matrix(),
        }
    }

    /// How many dispatches must follow each other.
    pub fn rounds(&self) -> Dim {
        let phases = Dim::fixed(self.algorithm.phases.len() as i64);
        if self.staged.is_some() || self.is_batched {
            Dim::ONE
        } else {
            self.shape.steps.div_ceil(self.block.width) * phases
        }
    }

    /// In operations, for one workgroup in one round.
    pub fn cost(&self) -> f64 {
        let each = if self.shape.dtype == DType::F64 { FLOAT64_COST } else { 1.0 };
        self.iterations() * f64::from(self.threads() * self.block.width) * ELEMENT_COST * each
    }

    /// The elements that it reaches in each operand.
    pub fn lens(&self) -> Vec<Dim> {
        let Shape { batch, columns, rows, steps, .. } = self.shape;
        let given = self.algorithm.step_len.map(|len| batch * steps * len(&self.shape));
        [batch * columns * rows].into_iter().chain(given).collect()
    }

    /// What a matrix gives the column groups: its columns, or pairs of them.
    fn work_items(&self) -> Dim {
        match self.algorithm.columns {
            Columns::Independent | Columns::Coupled => self.shape.columns,
            Columns::Paired => self.shape.columns.div_ceil(2),
            Columns::All => Dim::ONE,
        }
    }

    fn workgroups_a_matrix(&self) -> Dim {
        if self.work_items().value <= self.groups.into() {
            return Dim::ONE;
        }
        self.work_items().div_ceil(self.groups).max(Dim::ONE)
    }

    /// The most columns that a workgroup would stage.
    fn held_columns(&self) -> i64 {
        match self.algorithm.columns {
            Columns::Independent => self.shape.columns.value.min(self.groups.into()),
            _ => self.shape.columns.value,
        }
    }

    fn shared_len(&self, target: &Target) -> Option<u32> {
        let is_whole =
            self.algorithm.columns == Columns::Independent || self.workgroups_a_matrix().is(1);
        // Two flags of 16 bytes say when to stop.
        let elements = (i64::from(target.workgroup_bytes) - 32) / self.shape.dtype.bytes() as i64;
        let room = elements - i64::from(MOST_REDUCED * self.threads());
        let needed = self.held_columns() * (self.shape.rows.value | 1);
        let rounded = (needed as u64).next_power_of_two() as i64;
        (is_whole && needed <= room).then(|| rounded.max(LEAST_SHARED).min(room) as u32)
    }

    /// Of one thread's loops in one round. A loop takes one more to find that it is over.
    fn iterations(&self) -> f64 {
        let passes = (self.algorithm.passes)(&self.shape);
        let rows = (self.shape.rows.value as u64).div_ceil(self.lanes.into()) as f64;
        let step = passes * (rows + 1.0) + 2.0;
        self.staged.map_or(step, |len| {
            self.shape.steps.value as f64 * step + 2.0 * f64::from(len / self.threads() + 2)
        })
    }

    /// Writes what workgroup number `workgroup` does in a round. `lens` are those of the operands.
    pub fn emit<'a>(&self, b: &'a Builder, [round, workgroup]: [Val<'a>; 2], lens: &[Dim]) {
        let Shape { columns, rows, steps, dtype, .. } = self.shape;
        let ty = Ty::Scalar(if dtype == DType::F64 { Scalar::F64 } else { Scalar::F32 });
        let ([number, first, column], is_live) = self.seat(b, workgroup);
        let matrix = |operand: usize, columns: Dim, rows: Dim| Matrix {
            memory: Memory::Storage(b.storage(format!("b{operand}"), ty, operand == 0)),
            start: (number * b.size(columns) * b.size(rows)).bind("start_of"),
            pitch: b.size(rows),
            len: b.size(lens[operand].max(Dim::ONE)),
        };
        let phases = self.algorithm.phases;
        let group = ColumnGroup {
            b,
            zero: b.zero(ty),
            step: (round / phases.len() as u32).bind("step"),
            rows: b.size(rows),
            columns: b.size(columns),
            column,
            is_live,
            lane: (b.thread() % self.lanes).bind("lane"),
            lanes: self.lanes,
            matrix: matrix(0, columns, rows),
            operand: self.algorithm.step_len.map(|len| matrix(1, steps, len(&self.shape))),
            first,
            steps: b.size(steps),
            block: self.block,
            threads: self.threads(),
            workgroups: b.size(self.workgroups_a_matrix()),
            last_step: None,
        };
        if let Some(len) = self.staged {
            return self.emit_staged(&group, len);
        }
        for (number, phase) in phases.iter().enumerate() {
            b.when((round % phases.len() as u32).equals(number as u32), || phase(&group));
        }
    }

    /// A thread's matrix, its workgroup's first column and its own, and whether there is that one.
    fn seat<'a>(&self, b: &'a Builder, workgroup: Val<'a>) -> ([Val<'a>; 3], Val<'a>) {
        let (group, items) = (b.thread() / self.lanes, b.size(self.work_items()));
        if self.is_batched {
            let all = b.size(self.shape.batch * self.work_items());
            let item = (workgroup * self.groups + group).bind("item");
            let known = item.min(all - 1).bind("item");
            let (number, column) = ((known / items).bind("matrix"), (known % items).bind("column"));
            return ([number, b.u32(0), column], item.below(all).bind("live"));
        }
        let workgroups = b.size(self.workgroups_a_matrix());
        let number = (workgroup / workgroups).bind("matrix");
        let first = ((workgroup % workgroups).bind("part") * self.groups).bind("first");
        let column = (first + group).bind("column");
        ([number, first, column], column.below(items).bind("live"))
    }

    /// Copies the workgroup's columns to shared memory, runs every step, and copies them back.
    fn emit_staged<'a>(&self, outer: &ColumnGroup<'a>, len: u32) {
        let ColumnGroup { b, rows, first, .. } = *outer;
        // An odd pitch puts the same row of neighbouring columns in different banks.
        let pitch = (rows | 1).bind("pitch");
        let matrix = Matrix {
            memory: Memory::Shared(b.shared(outer.zero.ty, len)),
            start: (b.u32(0) - first * pitch).bind("start_of"),
            pitch,
            len: b.u32(len),
        };
        let held = match self.algorithm.columns {
            Columns::Independent => (outer.columns - first).min(self.groups),
            _ => outer.columns,
        };
        let copy = |from: Matrix<'a>, to: Matrix<'a>| {
            b.count([b.thread(), (held * rows).bind("end")], self.threads(), |at| {
                let (row, column) = ((at % rows).bind("row"), (first + at / rows).bind("column"));
                to.at(row, column).set(from.at(row, column).get());
            });
        };
        let flag = || b.shared(Ty::Atomic(Scalar::U32), 1).at(b.u32(0));
        let last_step = self.algorithm.is_iterative.then(flag);

        copy(outer.matrix, matrix);
        if let Some(last_step) = last_step {
            b.when(b.thread().equals(0), || last_step.set(outer.columns));
        }
        b.barrier();
        b.count([b.u32(0), outer.steps], 1, |step| {
            for phase in self.algorithm.phases {
                phase(&ColumnGroup { step, matrix, last_step, ..*outer });
                b.barrier();
            }
            if let Some(last_step) = last_step {
                b.break_if(outer.agreed(last_step.get()).at_most(step + 1));
            }
        });
        copy(matrix, outer.matrix);
    }
}

impl Display for Launch {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let how = match self.staged {
            Some(_) => "in shared memory",
            None if self.is_batched => "in registers",
            None if self.block.width > 1 => "in blocks",
            None => "a dispatch a phase",
        };
        write!(f, "{}, {} groups of {}, {how}", self.name, self.groups, self.lanes)
    }
}
