//! QR by Householder reflections `I - τ v vᴴ`, stored and signed as LAPACK's `geqrf` does.

use std::array::from_fn;

use super::column_group::{MOST_REDUCED, add};
use super::number::Number;
use super::panel::Panel;
use super::real::Real;
use super::{Algorithm, Blocked, ColumnGroup, Columns};
use crate::ir::Dim;
use crate::shader::{Place, Val};

/// One more number lies below each column, and gets its τ.
pub const fn qr<const PARTS: usize>() -> Algorithm {
    Algorithm {
        phases: &[find_reflection::<PARTS>, reflect_rest::<PARTS>],
        passes: |_| 5.0,
        blocked: if PARTS == 1 { Some(BLOCKED) } else { None },
        ..Algorithm::PLAIN
    }
}

const BLOCKED: Blocked =
    Blocked { phases: &[factor_panel, reflect_by_panel], holds_panel: true, is_tiled: false };

/// The second operand holds the whole of each step's `v`, and then its τ.
pub const fn reflections<const PARTS: usize>() -> Algorithm {
    Algorithm {
        phases: &[reflect_by_given::<PARTS>],
        columns: Columns::Independent,
        passes: |_| 2.0,
        step_len: Some(|shape| shape.rows + Dim::fixed(PARTS as i64)),
        ..Algorithm::PLAIN
    }
}

/// The reflection that clears a column below the diagonal, and makes the diagonal real.
struct Reflection<'a, const PARTS: usize> {
    /// If not, it is the identity, and the rest means nothing.
    is_needed: Val<'a>,
    /// In units of the largest element no square overflows, and none that matters underflows.
    unit: Val<'a>,
    alpha: Number<'a, PARTS>,
    beta: Number<'a, PARTS>,
}

impl<'a, const PARTS: usize> Reflection<'a, PARTS> {
    /// An element's share of the diagonal's two parts, and of the largest size to be cleared.
    fn survey(x: Number<'a, PARTS>, is_diagonal: Val<'a>) -> [Val<'a>; 3] {
        let zero = x.0[0].constant(0.0);
        let [real, imaginary] = [0, 1].map(|part| *x.0.get(part).unwrap_or(&zero));
        let cleared = is_diagonal.select(imaginary.abs(), x.size());
        [is_diagonal.select(real, zero), is_diagonal.select(imaginary, zero), cleared]
    }

    fn merge(a: [Val<'a>; 3], b: [Val<'a>; 3]) -> [Val<'a>; 3] {
        [a[0] + b[0], a[1] + b[1], a[2].larger(b[2])]
    }

    /// From the merged surveys, and the column's sum of squares in a given unit.
    fn new(
        [diagonal @ .., cleared]: [Val<'a>; 3],
        squares: impl FnOnce(Val<'a>) -> Val<'a>,
    ) -> Self {
        let unit = cleared.larger(diagonal[0].abs());
        let alpha = Number(from_fn(|part| diagonal[part].over(unit)));
        let beta = Number::real((-squares(unit).sqrt().times_sign(alpha.0[0])).bind("beta"));
        Self { is_needed: (!cleared.vanishes()).bind("needed"), unit, alpha, beta }
    }

    /// What takes an element's place: that of `R` on the diagonal, and that of `v` below it.
    fn packed(&self, x: Number<'a, PARTS>, is_diagonal: Val<'a>) -> Number<'a, PARTS> {
        let v = x.over_real(self.unit).over(self.alpha - self.beta);
        self.beta.times(self.unit).if_else(is_diagonal, v)
    }

    fn tau(&self) -> Number<'a, PARTS> {
        let tau = (self.beta - self.alpha).over_real(self.beta.0[0]);
        tau.if_else(self.is_needed, Number::real(self.unit.constant(0.0)))
    }
}

fn find_reflection<const PARTS: usize>(group: &ColumnGroup) {
    let (k, m) = (group.step, Number::<PARTS>::count(group.rows_without(PARTS as u32)));
    group.lead(k, |group| {
        let element = |i| Number::<PARTS>::load(group, i, k);
        let survey = |i| Reflection::survey(element(i), i.equals(k));
        let found = group.fold([k, m], [group.zero; 3], survey, Reflection::<PARTS>::merge);
        let reflection = Reflection::new(found, |unit| {
            group.sums([k, m], |i| [element(i).over_real(unit).squared_norm()])[0]
        });
        group.only_if(reflection.is_needed).each_row([k, m], |i| {
            reflection.packed(element(i), i.equals(k)).store(group, i, k);
        });
        group.once(|| reflection.tau().store(group, m, k));
    });
}

/// An element of step `k`'s `v`, from what the packed form holds in row `i`.
fn unpacked<'a>(x: Val<'a>, i: Val<'a>, k: Val<'a>) -> Val<'a> {
    k.below(i).select(x, i.equals(k).select(x.constant(1.0), x.constant(0.0))).bind("v")
}

fn factor_panel(group: &ColumnGroup) {
    let (b, m, zero) = (group.b, group.rows_without(1), group.zero);
    Panel::factor(group, m, |panel, k, is_to_come| {
        let element = |i, cell| Number([k.at_most(i).select(Place::get(cell), zero).bind("v")]);
        let found = panel.fold(
            |i, cells| Reflection::survey(element(i, cells[0]), i.equals(k)),
            Reflection::<1>::merge,
        );
        let reflection = Reflection::new(found, |unit| {
            panel.fold(|i, cells| [element(i, cells[0]).over_real(unit).squared_norm()], add)[0]
        });
        for (i, cells) in &panel.rows {
            b.when(reflection.is_needed & k.at_most(*i), || {
                cells[0].update(|x| reflection.packed(Number([x]), i.equals(k)).0[0]);
            });
        }
        let [tau] = reflection.tau().0;
        panel.group.once(|| group.at(m, k).set(tau));

        const AT_ONCE: usize = MOST_REDUCED as usize;
        let last = is_to_come.len() - 1;
        for first in (1..=last).step_by(AT_ONCE) {
            let dots: [_; AT_ONCE] = panel.fold(
                |i, cells| {
                    let v = unpacked(cells[0].get(), i, k);
                    from_fn(|offset| v * cells[last.min(first + offset)].get())
                },
                add,
            );
            for (at, dot) in (first..=last).zip(dots) {
                let factor =
                    (is_to_come[at] & reflection.is_needed).select(tau * dot, zero).bind("v");
                for (i, cells) in &panel.rows {
                    let term = unpacked(cells[0].get(), *i, k) * factor;
                    cells[at].update(|old| old - term);
                }
            }
        }
    });
}

/// Each column past the panel stays in registers for all of the block's reflections.
fn reflect_by_panel(group: &ColumnGroup) {
    let (b, m, zero) = (group.b, group.rows_without(1), group.zero);
    let past = (group.block_start() + group.block.width).bind("column");
    b.when(past.below(group.first + group.threads / group.lanes), || {
        let own = Panel::load(&group.only_if(past.at_most(group.column)), 1, m);
        b.count(group.block_steps(), 1, |k| {
            let element = |i| {
                let x = group.at(Val::min(i, m - 1), k).get();
                unpacked(i.below(m).select(x, zero), i, k)
            };
            let v: Vec<_> = own.rows.iter().map(|(i, cells)| (element(*i), cells[0])).collect();
            let partial = v.iter().fold(zero, |sum, (v, cell)| sum + *v * cell.get());
            let ([dot], tau) = (group.across_lanes([partial.bind("v")], add), group.at(m, k).get());
            let factor = tau.vanishes().select(zero, tau * dot).bind("factor");
            v.iter().for_each(|(v, cell)| cell.update(|old| old - *v * factor));
        });
        own.store(b.u32(0));
    });
}

fn reflect_rest<const PARTS: usize>(group: &ColumnGroup) {
    let (k, one) = (group.step, Number::<PARTS>::real(group.zero.constant(1.0)));
    let m = Number::<PARTS>::count(group.rows_without(PARTS as u32));
    let v = |i| one.if_else(Val::equals(i, k), Number::load(group, i, k));
    let tau = Number::load(group, m, k).conjugate();
    reflect(&group.only_if(k.below(group.column)), [k, m], tau, v);
}

fn reflect_by_given<const PARTS: usize>(group: &ColumnGroup) {
    let (m, given) = (Number::<PARTS>::count(group.rows), |i| Number::<PARTS>::given(group, i));
    reflect(group, [group.b.u32(0), m], given(m), given);
}

fn reflect<'a, const PARTS: usize>(
    group: &ColumnGroup<'a>,
    rows: [Val<'a>; 2],
    tau: Number<'a, PARTS>,
    v: impl Fn(Val<'a>) -> Number<'a, PARTS>,
) {
    let group = &group.only_if(!tau.size().vanishes());
    let own = |i| Number::load(group, i, group.column);
    let factor = tau * Number(group.sums(rows, |i| (v(i).conjugate() * own(i)).0));
    group.each_row(rows, |i| (own(i) - v(i) * factor).store(group, i, group.column));
}
