//! Splits a Fourier transform that is too long for a workgroup into passes of shorter ones.
//!
//! Each pass is a stage of Stockham's algorithm, as in [`crate::tile::Transform`], whose butterflies
//! are the rows of a problem.

use super::multi_pass::{Program, allocate, in_row, sum};
use crate::ir::{DType, Dim, Family, Index, Store, Term, Value, factors};
use crate::kernels::AnySchedule;
use crate::problem::{Operand, Problem};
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
    let fixed = |size: u32| Dim::fixed(size.into());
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
            p.graft(&whole, &from, |_| None).0[signal]
        } else {
            let earlier =
                p.add(Value::Load(buffers[(pass - 1) % 2], in_row(&whole, row_len, from)));
            let turns = p.add(Value::Index(Index::of(low.clone())));
            p.add(Value::Twiddled(earlier, turns, done * radix))
        };
        let result = p.add(Value::Fourier(input));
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
