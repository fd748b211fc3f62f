//! The ranges of sizes that get a plan each. A range starts at each symbol's minimum.

use crate::codegen::{Error, MAX_ELEMENTS};
use crate::export::manifest::Symbol;
use crate::ir::{Dim, Program};

/// Where ranges end, besides at the maximum. At 1, products run as matrix-vector kernels.
const STEPS: [i64; 3] = [1, 32, 256];
const MOST_RANGES: usize = 16;
/// How many pages a buffer may fill when its length ranges up to a declared maximum.
const MOST_PAGES: u64 = 8;

/// The end of each symbol in each range, narrowest first. `None` is as far as memory allows.
pub fn ladder(symbols: &[Symbol]) -> Vec<Vec<Option<i64>>> {
    let ends = |symbol: &Symbol| {
        let at_most = |step: i64| symbol.max.map_or(step, |max| max.min(step));
        let steps = STEPS.map(|step| Some(at_most(step)).filter(|end| *end >= symbol.min));
        // A step below the minimum gives way to the next.
        let next = |from: usize| steps[from..].iter().flatten().next().copied().or(symbol.max);
        (0..=STEPS.len()).map(next).collect::<Vec<_>>()
    };
    let ends: Vec<_> = symbols.iter().map(ends).collect();
    let mut ranges = vec![Vec::new()];
    for mut own in ends.clone() {
        own.dedup();
        let extended = |range: &Vec<_>| -> Vec<_> {
            own.iter().map(|end| [&range[..], &[*end]].concat()).collect()
        };
        ranges = ranges.iter().flat_map(extended).collect();
        if ranges.len() > MOST_RANGES {
            ranges = (0..=STEPS.len()).map(|at| ends.iter().map(|own| own[at]).collect()).collect();
            ranges.dedup();
            break;
        }
    }
    ranges
}

/// Halves the longest side of a range until its buffers are of a sane size and `plan` succeeds.
pub fn shrink<T>(
    program: &Program,
    symbols: &[Symbol],
    wanted: &[Option<i64>],
    page_bytes: u64,
    plan: impl Fn(&[Dim]) -> Result<T, Error>,
) -> Result<(Vec<i64>, T), Error> {
    let mut most: Vec<i64> =
        wanted.iter().map(|end| end.unwrap_or(1 << 30).min(MAX_ELEMENTS)).collect();
    for (most, symbol) in most.iter_mut().zip(symbols) {
        *most = symbol.min.max(*most);
    }
    loop {
        let ranging = |id: usize| Dim::ranging(id, symbols[id].min, most[id]);
        let dims: Vec<Dim> = (0..symbols.len()).map(ranging).collect();
        // Sides with no declared end give way first.
        let longest = (0..symbols.len())
            .filter(|id| most[*id] > symbols[*id].min)
            .max_by_key(|id| (wanted[*id].is_none() && most[*id] > STEPS[2], most[*id]));
        let Some(longest) = longest else { return Ok((most, plan(&dims)?)) };
        let is_open = wanted[longest].is_none() && most[longest] > STEPS[2];
        let limit = page_bytes * if is_open { 1 } else { MOST_PAGES };
        let fits = program.buffers.iter().all(|buffer| {
            let len = buffer.len.over(&dims).filter(|len| !len.is_fixed());
            len.is_none_or(|len| len.value <= (limit / buffer.dtype.bytes()) as i64)
        });
        match fits.then(|| plan(&dims)) {
            Some(Ok(planned)) => return Ok((most, planned)),
            Some(Err(error @ Error::NoFloat64(_))) => return Err(error),
            _ => most[longest] = symbols[longest].min.max(most[longest] / 2),
        }
    }
}
