//! The ranges of sizes that get a plan each. A range starts at each symbol's minimum.

use crate::export::manifest::Symbol;
use crate::ir::{Dim, Program};
use crate::plan::{Error, MAX_ELEMENTS};

/// Where ranges end, besides at the maximum. At 1, a GEMM runs as a GEMV.
const STEPS: [i64; 3] = [1, 32, 256];
/// How many pages a buffer may fill when its length ranges up to a declared maximum.
const MOST_PAGES: u64 = 8;

/// The end of each symbol in each range, narrowest first. `None` is as far as memory allows.
pub fn ladder(symbols: &[Symbol]) -> Vec<Vec<Option<i64>>> {
    // A step below the minimum gives way to the next.
    let end = |symbol: &Symbol, level: usize| {
        let step = STEPS[level..].iter().find(|step| **step >= symbol.min);
        step.map_or(symbol.max, |step| Some(symbol.max.map_or(*step, |max| max.min(*step))))
    };
    // All symbols at one level, and as many mixed levels as stay few.
    let alike = |level| symbols.iter().map(|symbol| end(symbol, level)).collect();
    let mut ranges: Vec<Vec<Option<i64>>> = (0..=STEPS.len()).map(alike).collect();
    let levels: &[usize] = match symbols.len() {
        ..=2 => &[0, 1, 2, 3],
        3..=4 => &[0, 3],
        _ => &[],
    };
    for mut mix in 0..levels.len().pow(symbols.len().min(4) as u32) {
        let next = |symbol| {
            let level = levels[mix % levels.len()];
            mix /= levels.len();
            end(symbol, level)
        };
        ranges.push(symbols.iter().map(next).collect());
    }
    let volume = |range: &[Option<i64>]| -> f64 {
        range.iter().map(|end| end.unwrap_or(MAX_ELEMENTS) as f64).product()
    };
    ranges.sort_by(|a, b| volume(a).total_cmp(&volume(b)).then(a.cmp(b)));
    ranges.dedup();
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
    let mut most: Vec<i64> = (wanted.iter().zip(symbols))
        .map(|(end, symbol)| end.unwrap_or(1 << 30).clamp(symbol.min, MAX_ELEMENTS))
        .collect();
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
