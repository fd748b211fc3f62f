//! The complex Schur form `A = Z T Zᴴ` by the shifted QR algorithm, and the eigenvectors of `T`.
//!
//! A step is a chain of Givens rotations, applied first from the left and then from the right. Each
//! of the first steps clears a column, which leaves a Hessenberg matrix. The others are QR iterations.
//!
//! A column holds one of `T`, one of `Z`, a rotation, and in column 0 the iteration's state.

use super::number::{Complex, Number};
use super::real::Real;
use super::{Algorithm, ColumnGroup, Columns};
use crate::ir::Dim;
use crate::shader::{Place, Val};

pub const SCHUR: Algorithm = Algorithm {
    phases: &[deflate_and_shift, rotate_rows, rotate_columns],
    columns: Columns::All,
    passes: |shape| 2.5 * shape.rows.value as f64 / 4.0,
    is_iterative: true,
    ..Algorithm::PLAIN
};

/// Column `j` starts as that of the identity, with eigenvalue `j` below it. The second operand is a
/// lower triangle.
pub const EIGENVECTORS: Algorithm = Algorithm {
    phases: &[substitute],
    columns: Columns::Independent,
    step_len: Some(|shape| shape.rows.max(Dim::fixed(2)) - Dim::fixed(2)),
    ..Algorithm::PLAIN
};

/// The real numbers that follow `T` and `Z`.
const EXTRA_ROWS: u32 = 9;
/// An iteration that has stalled for so long gets an unusual shift.
const PATIENCE: u32 = 10;

struct Schur<'a, 't> {
    group: &'t ColumnGroup<'a>,
    n: Val<'a>,
    is_reducing: Val<'a>,
    /// How many eigenvalues are found, the iterations since the last, and the first active row.
    found: Place<'a>,
    stalled: Place<'a>,
    first: Place<'a>,
}

impl<'a, 't> Schur<'a, 't> {
    fn of(group: &'t ColumnGroup<'a>) -> Self {
        let n = (group.rows_without(EXTRA_ROWS) / 4).max(1).bind("n");
        let [found, stalled, first] = [6, 7, 8].map(|row| group.at(n * 4 + row, group.b.u32(0)));
        Self {
            group,
            n,
            is_reducing: (group.step + 2).below(n).bind("reducing"),
            found,
            stalled,
            first,
        }
    }

    fn get(&self, row: Val<'a>, column: Val<'a>) -> Complex<'a> {
        Complex::load(self.group, row, column)
    }

    /// The cosine and the sine with which row `k` meets the next.
    fn rotation(&self, k: Val<'a>) -> [Complex<'a>; 2] {
        [0, 1].map(|number| self.get(self.n * 2 + number, k))
    }

    fn shift_place(&self) -> (Val<'a>, Val<'a>) {
        (self.n * 2 + 2, self.group.b.u32(0))
    }

    /// The first and the last row of the block that is still iterating.
    fn active(&self) -> [Val<'a>; 2] {
        let found = self.group.as_number(self.found.get()).min(self.n - 1);
        let last = (self.n - 1 - found).bind("last");
        [self.group.as_number(self.first.get()).min(last).bind("first"), last]
    }

    /// How many rotations this step has, and the upper row of each.
    fn chain(&self) -> (Val<'a>, impl Fn(Val<'a>) -> Val<'a>) {
        let ([first, last], n, is_reducing) = (self.active(), self.n, self.is_reducing);
        let count = is_reducing.select(n - 2 - self.group.step, last - first).bind("count");
        (count, move |number| is_reducing.select(n - 2 - number, first + number).bind("row"))
    }

    fn is_negligible(&self, k: Val<'a>) -> Val<'a> {
        let (zero, beside) =
            (self.group.zero, self.get(k, k).size() + self.get(k - 1, k - 1).size());
        let epsilon = zero.constant(zero.epsilon());
        self.get(k, k - 1).size().at_most(epsilon * beside.max(epsilon)).bind("negligible")
    }

    /// Wilkinson's shift: the eigenvalue of the last 2×2 block that is nearer to its corner.
    fn shift(&self, last: Val<'a>) -> Complex<'a> {
        let (zero, corner, below) =
            (self.group.zero, self.get(last, last), self.get(last, last - 1));
        let product = self.get(last - 1, last) * below;
        let gap = (self.get(last - 1, last - 1) - corner).times(zero.constant(0.5));
        let root = (gap * gap + product).root();
        let divisor =
            (gap - root).if_else((gap + root).size().below((gap - root).size()), gap + root);
        let usual = corner.if_else(divisor.size().vanishes(), corner - product.over(divisor));
        let is_stalled = (self.group.as_number(self.stalled.get()) % PATIENCE).equals(PATIENCE - 1);
        (corner + Complex::real(below.size() * zero.constant(0.75))).if_else(is_stalled, usual)
    }
}

/// Splits off what has converged, and subtracts the next shift from the diagonal of the rest.
fn deflate_and_shift(group: &ColumnGroup) {
    let (b, schur, one) = (group.b, Schur::of(group), group.zero.constant(1.0));
    group.only_if(!schur.is_reducing).once(|| {
        let [_, top] = schur.active();
        schur.first.set(group.zero);
        b.count([b.u32(0), top], 1, |number| {
            let k = (top - number).bind("row");
            b.when(schur.is_negligible(k), || {
                Complex::real(group.zero).store(group, k, k - 1);
                b.when(k.below(schur.active()[1]), || {
                    schur.first.set(group.as_real(k));
                    b.break_if(b.bool(true));
                });
                schur.found.update(|found| found + one);
                schur.stalled.set(group.zero);
            });
        });
        let [first, last] = schur.active();
        b.when(first.below(last), || {
            let (shift, (row, column)) = (schur.shift(last), schur.shift_place());
            shift.store(group, row, column);
            b.count([first, last + 1], 1, |k| (schur.get(k, k) - shift).store(group, k, k));
            schur.stalled.update(|stalled| stalled + one);
            group.go_on_until(group.step + 2);
        });
    });
}

/// Each lane keeps to its own columns, and the one that has the element to clear tells the others.
fn rotate_rows(group: &ColumnGroup) {
    let (b, schur, zero) = (group.b, Schur::of(group), Complex::real(group.zero));
    let (count, row_of) = schur.chain();
    b.count([b.u32(0), group.agreed(count)], 1, |number| {
        let k = row_of(number);
        let cleared = schur.is_reducing.select(group.step, k).bind("column");
        let [xr, xi, yr, yi] = group
            .broadcast(cleared, || [0, 1, 2, 3].map(|part| group.at(k * 2 + part, cleared).get()));
        let (x, y) = (Number([xr, xi]), Number([yr, yi]));
        let (is_clear, unit) = (y.size().vanishes(), x.size().max(y.size()));
        let [x, y] = [x, y].map(|each| each.over_real(unit));
        let radius = (x.squared_norm() + y.squared_norm()).sqrt();
        let cosine = Complex::real(group.zero.constant(1.0)).if_else(is_clear, x.over_real(radius));
        let sine = zero.if_else(is_clear, y.over_real(radius));
        group.once(|| {
            cosine.store(group, schur.n * 2, k);
            sine.store(group, schur.n * 2 + 1, k);
        });
        group.each_row([b.u32(0), schur.n], |j| {
            let (x, y) = (schur.get(k, j), schur.get(k + 1, j));
            (cosine.conjugate() * x + sine.conjugate() * y).store(group, k, j);
            zero.if_else(j.equals(cleared), cosine * y - sine * x).store(group, k + 1, j);
        });
    });
}

/// Each lane keeps to its own rows of `T` and `Z`, and then gives them the shift back.
fn rotate_columns(group: &ColumnGroup) {
    let (b, schur) = (group.b, Schur::of(group));
    let ((count, row_of), [first, last]) = (schur.chain(), schur.active());
    group.only_if(count.differs(0)).each_row([b.u32(0), schur.n * 2], |i| {
        b.count([b.u32(0), count], 1, |number| {
            let k = row_of(number);
            let ([cosine, sine], x, y) = (schur.rotation(k), schur.get(i, k), schur.get(i, k + 1));
            (x * cosine + y * sine).store(group, i, k);
            (y * cosine.conjugate() - x * sine.conjugate()).store(group, i, k + 1);
        });
        b.when(!schur.is_reducing & first.at_most(i) & i.at_most(last), || {
            let (row, column) = schur.shift_place();
            (schur.get(i, i) + schur.get(row, column)).store(group, i, i);
        });
    });
}

/// A step of forward substitution in `(λ - L) y = 0`.
fn substitute(group: &ColumnGroup) {
    let (k, j, zero) = (group.step, group.column, group.zero);
    let n = (group.rows_without(2) / 2).bind("n");
    let group = &group.only_if(j.at_most(k));
    let given = |row| Complex::given(group, row);
    let (one, epsilon) = (zero.constant(1.0), zero.constant(zero.epsilon()));
    let solved = Number(group.broadcast(k, || {
        // Equal eigenvalues are moved apart by a rounding error.
        let value = Complex::load(group, n, j);
        let (gap, least) = (value - given(k), epsilon * value.size().max(epsilon));
        let gap = Complex::real(least).if_else(gap.size().below(least), gap);
        let sum = Complex::load(group, k, j);
        sum.if_else(k.equals(j), sum.over(gap)).0
    }));
    // Only the direction counts, so the vector shrinks before it could overflow.
    let factor = one.over(solved.size().max(one));
    let solved = solved.times(factor);
    group.each_row([group.b.u32(0), n], |i| {
        let old = Complex::load(group, i, j).times(factor);
        let new = (old + given(i) * solved).if_else(k.below(i), old);
        solved.if_else(i.equals(k), new).store(group, i, j);
    });
}
