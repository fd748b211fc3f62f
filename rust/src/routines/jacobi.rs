//! Jacobi's methods for singular values and for symmetric eigenvalues.
//!
//! A column holds one of `W = A V`, then one of `V`, then two counters. Each step rotates disjoint
//! pairs of columns, and a sweep of steps brings every pair together once. The SVD makes `WᵀW`
//! diagonal. The eigensolver makes `VᵀW` diagonal, which is the two-sided method without row updates.
//!
//! The counters say for how many steps a column has been quiet. A pair in which both have been so
//! for a sweep is skipped. A step reads one counter and writes the other, so lanes cannot race.

use super::real::Real;
use super::{Algorithm, ColumnGroup, Columns};
use crate::shader::Val;

pub const SVD: Algorithm = Algorithm {
    phases: &[|group| rotate(group, singular)],
    columns: Columns::Paired,
    passes: |_| 1.1,
    is_iterative: true,
    ..Algorithm::PLAIN
};

pub const EIGH: Algorithm = Algorithm { phases: &[|group| rotate(group, symmetric)], ..SVD };

/// In roundoffs, the couplings above which a pair is rotated, and above which it is not quiet.
const NEGLIGIBLE: f64 = 0.5;
const SIGNIFICANT: f64 = 4.0;

/// The symmetric 2×2 matrix that a rotation makes diagonal.
struct Block<'a> {
    diagonal: [Val<'a>; 2],
    coupling: Val<'a>,
    /// The size to which the coupling's rounding error is proportional.
    scale: Val<'a>,
    /// A squared norm. The matrix comes scaled to 1, so a tiny one means a column of noise.
    least: Val<'a>,
}

/// From the pair of columns and their length.
type Measure = for<'a> fn(&ColumnGroup<'a>, [Val<'a>; 2], Val<'a>) -> Block<'a>;

fn singular<'a>(group: &ColumnGroup<'a>, pair: [Val<'a>; 2], n: Val<'a>) -> Block<'a> {
    let [first, second, coupling] = group.sums([group.b.u32(0), n], |i| {
        let [x, y] = pair.map(|column| group.at(i, column).get());
        [x * x, y * y, x * y]
    });
    let scale = first.sqrt() * second.sqrt();
    Block { diagonal: [first, second], coupling, scale, least: first.min(second) }
}

fn symmetric<'a>(group: &ColumnGroup<'a>, pair: [Val<'a>; 2], n: Val<'a>) -> Block<'a> {
    let [first, second, both, squares] = group.sums([group.b.u32(0), n], |i| {
        let [x, y] = pair.map(|column| group.at(i, column).get());
        let [u, v] = pair.map(|column| group.at(n + i, column).get());
        [u * x, v * y, u * y + v * x, x * x + y * y]
    });
    let coupling = (both * both.constant(0.5)).bind("coupling");
    Block { diagonal: [first, second], coupling, scale: squares.sqrt(), least: squares }
}

fn rotate(group: &ColumnGroup, measure: Measure) {
    let (b, zero, step) = (group.b, group.zero, group.step);
    let n = (group.rows_without(2) / 2).bind("n");
    // A round-robin tournament: the last column stays, and the others move round. It may not exist.
    let sweep = ((group.columns.max(1) - 1) | 1).bind("sweep");
    let (turn, distance) = ((step % sweep).bind("turn"), group.column);
    let p = ((turn + distance) % sweep).bind("column");
    let q = distance.equals(0).select(sweep, (turn + sweep - distance) % sweep).bind("column");
    let has_partner = q.below(group.columns).bind("live");
    let pair = [p, has_partner.select(q, p).bind("column")];

    let [read, written] = [step, step + 1].map(|step| n * 2 + step % 2);
    let quiet = pair.map(|column| {
        let steps = b.var("quiet", zero);
        b.when(group.is_live, || steps.set(group.at(read, column).get()));
        steps.get()
    });
    let examining = group.only_if(has_partner & quiet[0].min(quiet[1]).below(group.as_real(sweep)));
    let block = measure(&examining, pair, n);
    let is_real = zero.constant(zero.epsilon().powi(4)).below(block.least);
    let exceeds = |roundoffs: f64| {
        let limit = zero.constant(roundoffs * zero.epsilon()) * block.scale;
        (examining.is_live & is_real & limit.below(block.coupling.abs())).bind("exceeds")
    };

    b.when(exceeds(NEGLIGIBLE), || {
        let (sine, half_tangent) = angle(&block);
        group.each_row([b.u32(0), n], |i| {
            for row in [i, n + i] {
                // This form stays orthogonal where the cosine would round to 1.
                let [x, y] = pair.map(|column| group.at(row, column).get());
                group.at(row, p).set(x - sine * (y + half_tangent * x));
                group.at(row, q).set(y + sine * (x - half_tangent * y));
            }
        });
    });
    let is_significant = exceeds(SIGNIFICANT);
    group.once(|| {
        for (column, steps) in pair.into_iter().zip(quiet) {
            let steps = is_significant.select(zero, steps + zero.constant(1.0));
            group.at(written, column).set(steps);
        }
        b.when(is_significant, || group.go_on_until(step + sweep + 1));
    });
}

/// The sine of the smaller angle that makes `block` diagonal, and the tangent of half that angle.
fn angle<'a>(block: &Block<'a>) -> (Val<'a>, Val<'a>) {
    let one = block.coupling.constant(1.0);
    let gap = ((block.diagonal[1] - block.diagonal[0]) * one.constant(0.5)).bind("gap");
    let unit = gap.abs().max(block.coupling.abs());
    let [gap, coupling] = [gap, block.coupling].map(|each| each.over(unit));
    let radius = (gap * gap + coupling * coupling).sqrt();
    let tangent = coupling.times_sign(gap).over(gap.abs() + radius);
    let secant = (one + tangent * tangent).sqrt();
    (tangent.over(secant), tangent.over(one + secant))
}
