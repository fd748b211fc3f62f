//! The three-term recurrence `c pₖ₊₁ = a pₖ + b pₖ₋₁`, whose factors are linear in `k`.
//!
//! A column holds `p₁`, `p₀` and the degree to stop at. Then come `a`, `b` and `c`, each as its
//! value at `k = 0` and its slope.

use super::real::Real;
use super::{Algorithm, ColumnGroup, Columns};

pub const RECURRENCE: Algorithm = Algorithm {
    phases: &[raise_degree],
    columns: Columns::Independent,
    passes: |_| 0.0,
    ..Algorithm::PLAIN
};

fn raise_degree(group: &ColumnGroup) {
    let (k, row) = (group.as_real(group.step + 1), |number| group.own(group.b.u32(number)));
    group.once(|| {
        group.b.when(k.below(row(2).get()), || {
            let [a, b, c] = [3, 5, 7].map(|first| row(first).get() + row(first + 1).get() * k);
            let current = row(0).get();
            row(0).set((a * current + b * row(1).get()).over(c));
            row(1).set(current);
        });
    });
}
