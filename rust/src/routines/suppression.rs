//! Greedy non-maximum suppression: in order, each item that still stands strikes out later ones.
//!
//! The column holds a flag for each item, [`FLAGS`] to a word. Step `k` settles word `k`, and the
//! second operand then has a row of words for each of its items, which flags those that it strikes.

use super::{Algorithm, ColumnGroup, Columns};
use crate::ir::Dim;
use crate::shader::Val;

/// As many bits as an `f32` holds exactly.
const FLAGS: u32 = 24;

pub const SUPPRESS: Algorithm = Algorithm {
    phases: &[settle_word, strike_later_words],
    columns: Columns::All,
    step_len: Some(|shape| shape.rows * Dim::fixed(FLAGS as i64)),
    ..Algorithm::PLAIN
};

/// The flags in `word` that this step's `item` sets, unless it is among the `struck` itself.
fn struck_by<'a>(group: &ColumnGroup<'a>, item: u32, struck: Val<'a>, word: Val<'a>) -> Val<'a> {
    let flags = group.as_number(group.given(group.rows * item + word));
    (struck & (1 << item)).equals(0).select(flags, group.b.u32(0))
}

fn settle_word(group: &ColumnGroup) {
    let k = group.step;
    group.once(|| {
        let struck = (0..FLAGS).fold(group.as_number(group.own(k).get()), |struck, item| {
            (struck | struck_by(group, item, struck, k)).bind("struck")
        });
        group.own(k).set(group.as_real(struck));
    });
}

fn strike_later_words(group: &ColumnGroup) {
    let settled = group.as_number(group.own(group.step).get());
    group.each_row([group.step + 1, group.rows], |word| {
        let struck = (0..FLAGS).fold(group.as_number(group.own(word).get()), |struck, item| {
            (struck | struck_by(group, item, settled, word)).bind("struck")
        });
        group.own(word).set(group.as_real(struck));
    });
}
