//! Jacobi's methods for singular values and for Hermitian eigenvalues.
//!
//! A column holds one of `W = A V`, then one of `V`, then two counters. Each step rotates disjoint
//! pairs of columns, and a sweep of steps brings every pair together once. The SVD makes `WᴴW`
//! diagonal. The eigensolver makes `VᴴW` diagonal, which is the two-sided method without row updates.
//!
//! The counters say for how many steps a column has been quiet. A pair in which both have been so
//! for a sweep is skipped. A step reads one counter and writes the other, so lanes cannot race.

use std::array::from_fn;

use super::number::Number;
use super::real::Real;
use super::{Algorithm, ColumnGroup, Columns};
use crate::shader::Val;

pub const fn svd<const PARTS: usize>() -> Algorithm {
    Algorithm {
        phases: &[|group| rotate::<PARTS>(group, singular)],
        columns: Columns::Paired,
        passes: |_| 1.1,
        is_iterative: true,
        ..Algorithm::PLAIN
    }
}

pub const fn eigh<const PARTS: usize>() -> Algorithm {
    Algorithm { phases: &[|group| rotate::<PARTS>(group, hermitian)], ..svd::<PARTS>() }
}

/// In roundoffs, the couplings above which a pair is rotated, and above which it is not quiet.
const NEGLIGIBLE: f64 = 0.5;
const SIGNIFICANT: f64 = 4.0;

/// The Hermitian 2×2 matrix that a rotation makes diagonal.
struct Block<'a, const PARTS: usize> {
    diagonal: [Val<'a>; 2],
    coupling: Number<'a, PARTS>,
    /// The size to which the coupling's rounding error is proportional.
    scale: Val<'a>,
    /// A squared norm. The matrix comes scaled to 1, so a tiny one means a column of noise.
    least: Val<'a>,
}

/// From the pair of columns and their length.
type Measure<const PARTS: usize> =
    for<'a> fn(&ColumnGroup<'a>, [Val<'a>; 2], Val<'a>) -> Block<'a, PARTS>;

fn singular<'a, const PARTS: usize>(
    group: &ColumnGroup<'a>,
    pair: [Val<'a>; 2],
    n: Val<'a>,
) -> Block<'a, PARTS> {
    let ([first, second], coupling) = sums::<3, 2, PARTS>(group, n, |i| {
        let [x, y] = pair.map(|column| Number::load(group, i, column));
        ([x.squared_norm(), y.squared_norm()], x.conjugate() * y)
    });
    let scale = first.sqrt() * second.sqrt();
    Block { diagonal: [first, second], coupling, scale, least: first.min(second) }
}

fn hermitian<'a, const PARTS: usize>(
    group: &ColumnGroup<'a>,
    pair: [Val<'a>; 2],
    n: Val<'a>,
) -> Block<'a, PARTS> {
    let ([first, second, squares], both) = sums::<4, 3, PARTS>(group, n, |i| {
        let [x, y] = pair.map(|column| Number::load(group, i, column));
        let [u, v] = pair.map(|column| Number::load(group, n + i, column));
        let [first, second] = [(u, x), (v, y)].map(|(a, b)| (a.conjugate() * b).0[0]);
        let squares = x.squared_norm() + y.squared_norm();
        ([first, second, squares], u.conjugate() * y + x.conjugate() * v)
    });
    let coupling = both.times(group.zero.constant(0.5));
    Block { diagonal: [first, second], coupling, scale: squares.sqrt(), least: squares }
}

/// Sums `REALS` reals and a number over `n` rows. The first `AT_ONCE = REALS + 1` parts share a pass.
fn sums<'a, const AT_ONCE: usize, const REALS: usize, const PARTS: usize>(
    group: &ColumnGroup<'a>,
    n: Val<'a>,
    terms: impl Fn(Val<'a>) -> ([Val<'a>; REALS], Number<'a, PARTS>),
) -> ([Val<'a>; REALS], Number<'a, PARTS>) {
    let rows = [group.b.u32(0), n];
    let found: [_; AT_ONCE] = group.sums(rows, |i| {
        let (reals, number) = terms(i);
        from_fn(|at| *reals.get(at).unwrap_or(&number.0[0]))
    });
    let part = |part| match part {
        0 => found[REALS],
        _ => group.sums(rows, |i| [terms(i).1.0[part]])[0],
    };
    (from_fn(|at| found[at]), Number(from_fn(part)))
}

fn rotate<const PARTS: usize>(group: &ColumnGroup, measure: Measure<PARTS>) {
    let (b, zero, step) = (group.b, group.zero, group.step);
    let n = Number::<PARTS>::count(group.rows_without(2) / 2);
    // A round-robin tournament: the last column stays, and the others move round. It may not exist.
    let sweep = ((group.columns.max(1) - 1) | 1).bind("sweep");
    let (turn, distance) = ((step % sweep).bind("turn"), group.column);
    let p = ((turn + distance) % sweep).bind("column");
    let q = distance.equals(0).select(sweep, (turn + sweep - distance) % sweep).bind("column");
    let has_partner = q.below(group.columns).bind("live");
    let pair = [p, has_partner.select(q, p).bind("column")];

    let [read, written] = [step, step + 1].map(|step| n * (2 * PARTS as u32) + step % 2);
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
        (examining.is_live & is_real & limit.below(block.coupling.size())).bind("exceeds")
    };

    b.when(exceeds(NEGLIGIBLE), || {
        let (sine, half_tangent) = angle(&block);
        group.each_row([b.u32(0), n], |i| {
            for row in [i, n + i] {
                // This form stays orthogonal where the cosine would round to 1.
                let [x, y] = pair.map(|column| Number::load(group, row, column));
                (x - sine.conjugate() * (y + half_tangent * x)).store(group, row, p);
                (y + sine * (x - half_tangent.conjugate() * y)).store(group, row, q);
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
/// Both have the phase of the coupling.
fn angle<'a, const PARTS: usize>(
    block: &Block<'a, PARTS>,
) -> (Number<'a, PARTS>, Number<'a, PARTS>) {
    let one = block.scale.constant(1.0);
    let gap = ((block.diagonal[1] - block.diagonal[0]) * one.constant(0.5)).bind("gap");
    let unit = gap.abs().max(block.coupling.size());
    let (gap, coupling) = (gap.over(unit), block.coupling.over_real(unit));
    let radius = (gap * gap + coupling.squared_norm()).sqrt();
    let tangent = coupling.map(|part| part.times_sign(gap)).over_real(gap.abs() + radius);
    let secant = (one + tangent.squared_norm()).sqrt();
    (tangent.over_real(secant), tangent.over_real(one + secant))
}
