//! A packed operand's way to tensor cores. Its words are fetched as they lie, and wait in registers
//! while the step before is multiplied. Only then are they unpacked.

use std::rc::Rc;

use super::{Block, COLUMNS, Layout, Tile, Workgroup};
use crate::access::{Point, Run};
use crate::ir::ValueId;
use crate::problem::{PACKED, Vector};
use crate::shader::Val;

pub struct Unpacking<'a> {
    g: Workgroup<'a>,
    value: ValueId,
    /// The loads that are fetched, each with the number of neighbours that share it.
    loads: Vec<(ValueId, u32)>,
    run: Run,
    layout: Layout,
}

impl<'a> Unpacking<'a> {
    /// For tiles of this shape that have `axis` across, if `value` is packed along that.
    pub fn of(g: &Workgroup<'a>, value: ValueId, shape: [u32; 2], axis: usize) -> Option<Self> {
        let share = ((1 << shape[0].trailing_zeros()) * shape[1] / g.threads).max(PACKED);
        let len = [1 << share.ilog2(), 1 << shape[COLUMNS].trailing_zeros()]
            .into_iter()
            .fold(g.problem.packed_run(value, axis)?, u32::min);
        Some(Self {
            g: g.clone(),
            value,
            loads: g.problem.direct_loads(value, axis),
            run: Run { axis, len, number: 0 },
            layout: Layout::coalesced(shape, COLUMNS, [len, shape[COLUMNS]], g.threads),
        })
    }

    pub fn run_len(&self) -> u32 {
        self.run.len
    }

    pub fn fetch(&self, block: Block<'a>) -> Vec<Val<'a>> {
        let load = |first: &Point<'a>, id, number| {
            self.g.in_run(&[id], first, Run { number, ..self.run })[0]
        };
        let of_run = |first| -> Vec<_> {
            let all = (0..self.run.len)
                .flat_map(|number| self.new_loads(number).map(move |id| (id, number)));
            all.map(|(id, number)| load(&first, id, number)).collect()
        };
        self.firsts(block).flat_map(of_run).collect()
    }

    /// The floats of `block`, from what was fetched of it.
    pub fn floats(&self, block: Block<'a>, fetched: Vec<Val<'a>>) -> Tile<'a> {
        let (mut fetched, mut values) = (fetched.into_iter(), Vec::new());
        for mut first in self.firsts(block) {
            for number in 0..self.run.len {
                for (id, word) in self.new_loads(number).zip(&mut fetched) {
                    first.given.insert(id, vec![word]);
                }
                values.extend(self.g.in_run(&[self.value], &first, Run { number, ..self.run }));
            }
        }
        Tile { block, layout: self.layout.clone(), values }.filled(COLUMNS, self.g.b.f32(0.0))
    }

    /// The loads that move on to another element at this point of a run.
    fn new_loads(&self, number: u32) -> impl Iterator<Item = ValueId> {
        self.loads.iter().filter(move |(_, period)| number.is_multiple_of(*period)).map(|it| it.0)
    }

    /// The first point of each of this thread's runs.
    fn firsts(&self, block: Block<'a>) -> impl Iterator<Item = Point<'a>> {
        let vector =
            Rc::new(Vector { axis: self.run.axis, width: self.run.len, shared: Vec::new() });
        let positions = self.layout.positions([1, self.run.len]);
        positions.map(move |at| {
            self.g.locate(block, &self.layout, at, Some((COLUMNS, Rc::clone(&vector)))).0
        })
    }
}
