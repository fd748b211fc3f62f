//! Squares each matrix as often as it says itself, which the matrix exponential needs.
//!
//! A column holds one of the matrix, room for one more, and the count. The steps go from one half to
//! the other, so an odd count leaves the result in the second.

use super::{Algorithm, ColumnGroup};

pub const SQUARE: Algorithm = Algorithm {
    phases: &[square],
    passes: |shape| (shape.rows.value as f64 / 4.0 + 1.0) * 1.25,
    is_iterative: true,
    ..Algorithm::PLAIN
};

fn square(group: &ColumnGroup) {
    let (b, step) = (group.b, group.step);
    let n = (group.rows_without(1) / 2).bind("n");
    let count = group.as_number(group.at(n * 2, b.u32(0)).get());
    let [from, to] = [step, step + 1].map(|step| (step % 2 * n).bind("half"));
    group.only_if(step.below(count)).each_row([b.u32(0), n], |i| {
        let sum = b.var("sum", group.zero);
        b.count([b.u32(0), n], 1, |k| {
            let term = group.at(from + i, k).get() * group.own(from + k).get();
            sum.update(|old| old + term);
        });
        group.own(to + i).set(sum.get());
    });
    group.once(|| group.go_on_until(count));
}
