//! Independent points.
//!
//! A workgroup covers `threads · steps` neighbouring items, each a point or a vector of them.
//! A thread's items lie `threads` apart, so that every access of the workgroup is contiguous.

use serde::{Deserialize, Serialize};

use crate::ir::Dim;
use crate::plan::emitter::Emitter;
use crate::plan::lanes::{Lanes, WIDTH};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Map {
    pub threads: u32,
    /// Items that a thread loads before it stores any.
    pub steps: u32,
}

pub fn emit(emitter: &mut Emitter, map: &Map) {
    let problem = emitter.problem;
    let axes = problem.outer_axes();
    let indices = problem.accesses().map(|(_, index)| index);
    let lanes = axes.last().and_then(|axis| Lanes::useful(*axis, problem, indices));
    let width = if lanes.is_some() { WIDTH } else { 1 };
    let (points, per_group) = (problem.rows(), map.threads * map.steps * width);
    emitter.open_main(points.div_ceil(per_group), map.threads, false);
    emitter.code.line(format!("let first = group * {per_group}u + thread * {width}u;"));

    let stores: Vec<_> = problem.stores.iter().collect();
    let mut writes = Vec::new();
    for step in 0..map.steps {
        let mut position =
            emitter.shifted("first", Dim::fixed((step * map.threads * width).into()));
        let mut live = None;
        if !points.has_factor(per_group) {
            let last = emitter.size(points - Dim::fixed(width.into()));
            live = Some(emitter.code.bind("live", format!("{position} <= {last}")));
            position = emitter.code.bind("n", format!("min({position}, {last})"));
        }
        let mut point = emitter.origin();
        point.lanes = lanes.as_ref();
        emitter.unflatten(&position, &axes, &mut point);
        writes.extend(emitter.stores(&stores, &point, live.as_deref()));
    }
    emitter.commit(writes);
}
