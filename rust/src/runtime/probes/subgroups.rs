//! Finds out whether subgroups are full and shuffle rightly. No specification promises the first.

use std::collections::BTreeSet;

use serde_json::json;

use super::programs::{agree, bytes, index, numbers, program, scrambled};
use super::trial::Trial;
use crate::runtime::Error;
use crate::shader::probes;
use crate::target::Target;

/// One for each size of workgroup that reductions and tensor cores use subgroups in.
pub fn lanes(target: &Target) -> Vec<Trial> {
    let reductions = target.subgroup_size.iter().flat_map(|_| [128, 256]);
    let tiles = target.tensor_cores.iter().flat_map(|cores| [2, 4, 8].map(|n| n * cores.subgroup));
    let sizes: BTreeSet<u32> = reductions.chain(tiles).filter(|threads| *threads <= 256).collect();
    let trial = |threads: u32| {
        let is_right = |counts: &[u8]| numbers::<u32>(counts).iter().all(|count| *count == 1);
        Trial::of_shader(probes::lanes(threads, target), (1, 4 * threads as usize), is_right)
    };
    sizes.into_iter().map(trial).collect()
}

/// Sums of rows that take a whole workgroup each.
pub fn sums(target: &Target) -> Result<Vec<Trial>, Error> {
    if target.subgroup_size.is_none() {
        return Ok(Vec::new());
    }
    let (rows, len) = (3, 251);
    let terms: Vec<f32> = (0..rows * len).map(|place| (scrambled(place) % 1000) as f32).collect();
    let expected: Vec<f32> = terms.chunks(len).map(|row| row.iter().sum()).collect();
    let values = json!([{"load": [0, index(0, &[(len, 0), (1, 1)])]}, {"reduce": ["add", 0]}]);
    let buffers = [("f32", terms.len()), ("f32", rows)];
    let program = program(("reduce", &[rows, len]), &buffers, values, [(1, index(0, &[(1, 0)]))]);
    let is_right = move |got: &[u8]| agree(got, &expected, 0.0);
    Ok(vec![Trial::of_program(&program, target, vec![bytes(&terms)], is_right)?])
}
