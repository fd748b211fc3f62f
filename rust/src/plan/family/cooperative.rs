//! Products of float16 factors on the adapter's tensor cores, summed in float32.
//!
//! ```text
//!   ┌───────┬───────┐
//!   │ ▪ ▪   │ ▪ ▪   │   ▪ is a fragment, which a whole subgroup holds. Each subgroup
//!   │ ▪ ▪   │ ▪ ▪   │   takes a block of them, and the workgroup a tile of blocks.
//!   └───────┴───────┘
//! ```
//!
//! A fragment's elements cannot be named, so each passes through workgroup memory on its way to
//! the stores.

use serde::{Deserialize, Serialize};

use super::factor::COMPONENTS;
use super::halves::{Halves, exact_values, slice_bytes};
use super::matmul::{INNER, Product, TileStores, open_tile};
use super::slices::for_each_step;
use crate::ir::{ROW, ValueId};
use crate::plan::TensorCores;
use crate::plan::emitter::{Emitter, Point};
use crate::plan::lanes::WIDTH;
use crate::plan::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fragments {
    /// Rows and columns of subgroups in a workgroup.
    pub subgroups: [u32; 2],
    /// Rows and columns of fragments in a subgroup's block.
    pub block: [u32; 2],
    /// Fragments in a slice, along the inner axis.
    pub depth: u32,
    /// Workgroup memory holds two slices of each factor.
    #[serde(default)]
    pub doubled: bool,
}

impl Fragments {
    pub const fn new(subgroups: [u32; 2], block: [u32; 2], depth: u32, doubled: bool) -> Self {
        Self { subgroups, block, depth, doubled }
    }

    pub fn tile(&self, units: TensorCores) -> [u32; 2] {
        [0, 1].map(|side| self.subgroups[side] * self.block[side] * units.fragment)
    }

    pub fn threads(&self, units: TensorCores) -> u32 {
        self.subgroups[0] * self.subgroups[1] * units.subgroup
    }

    pub fn fits(&self, units: TensorCores, workgroup_bytes: u32) -> bool {
        let sizes = [self.subgroups, self.block, [self.depth; 2]].concat();
        if !sizes.iter().all(|size| size.is_power_of_two() && *size <= 16) {
            return false;
        }
        let (depth, threads) = (self.depth * units.fragment, self.threads(units));
        let slices: u32 = self.tile(units).iter().map(|side| slice_bytes([*side, depth])).sum();
        let spill = 4 * threads / units.subgroup * units.fragment.pow(2);
        threads <= 256 && (slices << u32::from(self.doubled)) + spill <= workgroup_bytes
    }
}

/// Whether it is a product of factors that are float16 already.
pub fn suits(problem: &Problem) -> bool {
    let exact = exact_values(problem);
    problem.row_len().value > 0
        && Product::of(problem).is_some_and(|product| product.factors.iter().all(|id| exact[*id]))
}

/// Each row and column of a block with these sides.
pub fn places([down, across]: [u32; 2]) -> impl Iterator<Item = (u32, u32)> {
    (0..down).flat_map(move |row| (0..across).map(move |column| (row, column)))
}

pub fn declare_sums(emitter: &mut Emitter, sums: &str, block: [u32; 2], size: u32) {
    for (row, column) in places(block) {
        emitter.code.line(format!("var {sums}_{row}_{column} = coop_mat{size}x{size}<f32, C>();"));
    }
}

/// Adds the product of each left fragment with each right one to `sums`.
pub fn multiply(emitter: &mut Emitter, sums: &str, left: &[String], right: &[String]) {
    for (row, a) in left.iter().enumerate() {
        for (column, b) in right.iter().enumerate() {
            let sum = format!("{sums}_{row}_{column}");
            emitter.code.line(format!("{sum} = coopMultiplyAdd({a}, {b}, {sum});"));
        }
    }
}

pub fn emit(emitter: &mut Emitter, fragments: &Fragments, units: TensorCores) {
    let product = Product::of(emitter.problem).expect("the scheduler tiles products only");
    let (tile, size, threads) = (fragments.tile(units), units.fragment, fragments.threads(units));
    let (depth, doubled, [down, across]) =
        (fragments.depth * size, fragments.doubled, fragments.block);
    emitter.uses_tensor_cores = true;
    let point = open_tile(emitter, tile, threads, true);
    let slices = [0, 1].map(|side| {
        let place = (["left", "right"][side], side, [tile[side], depth]);
        let factor = (product.factors[side], [ROW + side, INNER]);
        Halves::new(emitter.problem, place, factor, (threads, doubled))
    });
    let code = &mut emitter.code;
    code.line(format!("let team = thread / {}u;", units.subgroup));
    code.line(format!("let left_own = team / {}u * {}u;", fragments.subgroups[1], down * size));
    code.line(format!("let right_own = team % {}u * {}u;", fragments.subgroups[1], across * size));
    declare_sums(emitter, "sum", fragments.block, size);

    for_each_step(emitter, &slices, &point, (INNER, depth, doubled), |emitter| {
        for k in 0..fragments.depth {
            let [left, right] = [0, 1].map(|side| {
                let layout = &slices[side].layout;
                let own = |number| format!("{}_own + {}u", layout.name, number * size);
                let load = |number| layout.load(emitter, size, &own(number), k * size);
                (0..fragments.block[side]).map(load).collect::<Vec<_>>()
            });
            multiply(emitter, "sum", &left, &right);
        }
    });

    let (area, stores) = (size * size, TileStores::new(emitter.problem, tile));
    let teams = threads / units.subgroup;
    emitter.global(format!("var<workgroup> spill: array<vec4<f32>, {}>;", teams * area / WIDTH));
    for (row, column) in places(fragments.block) {
        let (first, pitch) = (format!("team * {}u", area / WIDTH), size / WIDTH);
        emitter.code.line(format!("coopStoreT(sum_{row}_{column}, &spill[{first}], {pitch}u);"));
        emitter.code.line("workgroupBarrier();");
        store_fragment(
            emitter,
            (&stores, units),
            [row * size, column * size],
            product.fold,
            &point,
        );
        emitter.code.line("workgroupBarrier();");
    }
}

/// Runs the stores for the fragment in `spill`, which starts at `corner` of the subgroup's block.
fn store_fragment(
    emitter: &mut Emitter,
    (stores, units): (&TileStores, TensorCores),
    corner: [u32; 2],
    fold: ValueId,
    point: &Point,
) {
    let (size, width) = (units.fragment, stores.width());
    let mut writes = Vec::new();
    for first in (0..size * size).step_by((units.subgroup * width) as usize) {
        let at =
            emitter.code.bind("n", format!("thread % {}u * {width}u + {first}u", units.subgroup));
        let down = format!("left_own + {}u + {at} / {size}u", corner[0]);
        let across = format!("right_own + {}u + {at} % {size}u", corner[1]);
        let vector = format!("spill[team * {}u + {at} / 4u]", size * size / WIDTH);
        let vector = emitter.code.snapshot("v", &vector);
        let sums = match width {
            1 => vec![emitter.code.snapshot("v", &format!("{vector}[{at} % 4u]"))],
            _ => COMPONENTS.map(|component| format!("{vector}.{component}")).into(),
        };
        writes.extend(stores.at(emitter, point, [down, across], vec![(fold, sums)]));
    }
    emitter.commit(writes);
}
