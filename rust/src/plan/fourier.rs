//! Splits a Fourier transform that is too long for a workgroup into passes of shorter ones.
//!
//! Each pass is a stage of Stockham's algorithm, as in [`crate::tile::Transform`], whose butterflies
//! are the rows of a problem.

use super::multi_pass::{Program, allocate, in_row, sum};
use crate::ir::{DType, Dim, Family, Index, Op, Signal, Store, Term, Value, ValueId, factors};
use crate::kernels::AnySchedule;
use crate::problem::{Operand, Problem, Span};
use crate::target::Target;

/// A pass strides through memory, so a workgroup must take eight neighbouring transforms to move whole
/// cache lines. This many bytes for each point leave room for those.
const BYTES_A_POINT: u32 = 80;
const LONGEST_PASS: u32 = 512;

/// Problems that, in order, do the work of `whole`. Buffers that they need are added to `scratch`.
pub fn expand(whole: &Problem, target: &Target, scratch: &mut Vec<Operand>) -> Vec<Problem> {
    let Some((id, signal)) = whole.transformed() else {
        return vec![Problem { family: Family::Map, inner: None, ..whole.clone() }];
    };
    if !AnySchedule::candidates(whole, target).is_empty() {
        return vec![whole.clone()];
    }
    if let Signal::Real { real } = signal {
        return of_reals(whole, (id, real), target, scratch);
    }
    let (row_len, inner, points) = (whole.row_len(), whole.inner_axis(), whole.points());
    let len = row_len.value as u32 / 2;
    let radices = factors(len, LONGEST_PASS.min(target.workgroup_bytes / BYTES_A_POINT));
    let mut whole = whole.clone();
    let buffers: Vec<_> = radices[1..]
        .iter()
        .take(2)
        .map(|_| allocate(&mut whole, scratch, DType::F32, points))
        .collect();

    // The butterfly's number takes the place of the inner axis, and a new inner axis runs along it.
    let [butterfly, along] = [inner, inner + 1].map(|axis| Index::of(Term::Axis(axis)));
    // In a row of pairs: the butterfly's numbers lie `stride` apart from the `first` on.
    let place = |first: Vec<(Dim, Term<Dim>)>, stride: u32| {
        let own = [
            (fixed(2 * stride), Term::Div(along.clone(), fixed(2))),
            (Dim::ONE, Term::Mod(along.clone(), fixed(2))),
        ];
        Term::Within(sum([first, own.into()].concat()), row_len)
    };
    let (mut problems, mut done) = (Vec::new(), 1);
    for (pass, &radix) in radices.iter().enumerate() {
        let mut p = Program::default();
        let from = place(vec![(fixed(2), Term::Axis(inner))], len / radix);
        let low = Term::Mod(butterfly.clone(), fixed(done));
        let input = if pass == 0 {
            p.graft(&whole, &from, |_| None).0[signal.value()]
        } else {
            let earlier =
                p.add(Value::Load(buffers[(pass - 1) % 2], in_row(&whole, row_len, from)));
            let turns = p.add(Value::Index(Index::of(low.clone())));
            p.add(Value::Twiddled(earlier, turns, done * radix))
        };
        let result = p.add(Value::Fourier(Signal::Complex(input)));
        let mut first = vec![(fixed(2 * done * radix), Term::Div(butterfly.clone(), fixed(done)))];
        first.extend((done > 1).then_some((fixed(2), low)));
        let to = place(first, done);
        let stores = if pass + 1 == radices.len() {
            p.graft(&whole, &to, |each| (each == id).then_some(result)).1
        } else {
            Store::each(&[result], &[buffers[pass % 2]], &in_row(&whole, row_len, to))
        };
        problems.push(p.finish_in_parts(stores, &whole, [len / radix, 2 * radix].map(fixed)));
        done *= radix;
    }
    problems
}

/// The pairs are transformed as complex numbers. One more pass joins the even and the odd numbers'
/// transforms, in butterflies of two whose second result is dropped.
fn of_reals(
    whole: &Problem,
    (id, signal): (ValueId, ValueId),
    target: &Target,
    scratch: &mut Vec<Operand>,
) -> Vec<Problem> {
    let (mut whole, inner, row_len) = (whole.clone(), whole.inner_axis(), whole.row_len());
    let (len, two) = (row_len.value as u32 / 2 - 1, fixed(2));
    let (pairs_len, rows) = (fixed(2 * len), whole.rows());
    let buffer = allocate(&mut whole, scratch, DType::F32, rows * pairs_len);
    let mut pairs = whole.clone();
    (pairs.axes[inner], pairs.values[id]) =
        (Span::whole(pairs_len), Value::Fourier(Signal::Complex(signal)));
    pairs.stores = Store::each(&[id], &[buffer], &in_row(&whole, pairs_len, Term::Axis(inner)));
    let mut problems = expand(&pairs.pruned(), target, scratch);

    let mut p = Program::default();
    let [k, along] = [inner, inner + 1].map(|axis| Index::of(Term::Axis(axis)));
    let (parity, part) = (Term::Div(along.clone(), two), Term::Mod(along, two));
    // The odd numbers' transform is divided by i, which swaps its parts.
    let taken = Term::Mod(sum([(Dim::ONE, parity.clone()), (Dim::ONE, part.clone())]), two);
    let mirror = Index { offset: fixed(len), terms: vec![(Dim::fixed(-1), Term::Axis(inner))] };
    let [own, other] = [k.clone(), mirror].map(|number| {
        let at = sum([(two, Term::Mod(number, fixed(len))), (Dim::ONE, taken.clone())]);
        p.add(Value::Load(buffer, in_row(&whole, pairs_len, Term::Within(at, pairs_len))))
    });
    let zero = p.add(Value::Const(DType::I32, 0));
    let [is_even, is_real] = [parity, part.clone()].map(|term| {
        let number = p.add(Value::Index(Index::of(term)));
        p.apply(Op::Eq, number, zero)
    });
    let [even, odd] = [(own, other), (other, own)].map(|(a, b)| p.apply(Op::Sub, a, b));
    let (real, imaginary) =
        (p.apply(Op::Add, own, other), p.add(Value::Select(is_even, even, odd)));
    let doubled = p.add(Value::Select(is_real, real, imaginary));
    let half = p.add(Value::Const(DType::F32, 0.5f32.to_bits().into()));
    let (number, turns) = (p.apply(Op::Mul, doubled, half), p.add(Value::Index(k)));
    let input = p.add(Value::Twiddled(number, turns, 2 * len));
    let result = p.add(Value::Fourier(Signal::Complex(input)));
    let to = Term::Within(sum([(two, Term::Axis(inner)), (Dim::ONE, part)]), row_len);
    let mut stores = p.graft(&whole, &to, |each| (each == id).then_some(result)).1;
    for store in &mut stores {
        store.mask = Some(store.mask.map_or(is_even, |mask| p.apply(Op::And, mask, is_even)));
    }
    problems.push(p.finish_in_parts(stores, &whole, [len + 1, 4].map(fixed)));
    problems
}

fn fixed(size: u32) -> Dim {
    Dim::fixed(size.into())
}
