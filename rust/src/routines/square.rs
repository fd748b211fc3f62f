//! Squares each matrix as often as it says itself, which the matrix exponential needs.
//!
//! A column holds one of the matrix, room for one more, and the count. The steps go from one half to
//! the other, so an odd count leaves the result in the second.

use super::{Algorithm, Team};

pub const SQUARE: Algorithm = Algorithm {
    phases: &[square],
    passes: |shape| (shape.rows.value as f64 / 4.0 + 1.0) * 1.25,
    is_iterative: true,
    ..Algorithm::PLAIN
};

fn square(team: &Team) {
    let (b, step) = (team.b, team.step);
    let n = (team.rows_without(1) / 2).bind("n");
    let count = team.as_number(team.at(n * 2, b.u32(0)).get());
    let [from, to] = [step, step + 1].map(|step| (step % 2 * n).bind("half"));
    team.only_if(step.below(count)).each_row([b.u32(0), n], |i| {
        let sum = b.var("sum", team.zero);
        b.count([b.u32(0), n], 1, |k| {
            let term = team.at(from + i, k).get() * team.own(from + k).get();
            sum.update(|old| old + term);
        });
        team.own(to + i).set(sum.get());
    });
    team.once(|| team.go_on_until(count));
}
