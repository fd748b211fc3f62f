//! The stretches of a problem's axes that tiles cover, and what happens at their edges.
//!
//! A tile may reach past the end of an axis. A thread then works on the last real coordinate, so that
//! its loads need no branch, and its result is replaced or never stored.

use crate::ir::Dim;
use crate::shader::{Builder, Val};

/// A tile's rows and its columns.
pub type Block<'a> = [Range<'a>; 2];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    One(usize),
    /// All but the inner axis, flattened.
    Outer,
    /// The points of this axis from the thread's own on, which are all real.
    Neighbours(usize),
    /// None: nothing varies along this side of a tile.
    Unit,
}

/// The part of an axis that belongs to this workgroup: all of it, or a split-K segment.
#[derive(Clone, Copy, PartialEq)]
pub struct Extent<'a> {
    pub axis: Axis,
    pub begin: Val<'a>,
    pub end: Val<'a>,
    /// The most points in it.
    pub len: Dim,
    /// A power of two that divides its number of points.
    pub(super) factor: u32,
}

/// `len` coordinates from `start` on.
#[derive(Clone, Copy, PartialEq)]
pub struct Range<'a> {
    pub extent: Extent<'a>,
    pub start: Val<'a>,
    pub len: u32,
    /// How many of the first are known to be real.
    pub(super) known_in_bounds: u32,
}

impl<'a> Extent<'a> {
    /// All of an axis with `len` points.
    pub(super) fn whole(b: &'a Builder, axis: Axis, len: Dim) -> Self {
        Self { axis, begin: b.u32(0), end: b.size(len), len, factor: known_factor(len) }
    }

    /// Segment `number` of those with `len` points that it is cut into.
    pub(super) fn segment(self, number: Val<'a>, len: Dim) -> Self {
        let begin = (number * number.builder.size(len)).bind("begin");
        let end = (begin + number.builder.size(len)).min(self.end).bind("end");
        Self { begin, end, len, factor: self.factor.min(known_factor(len)), ..self }
    }

    pub(super) fn has_factor(self, factor: u32) -> bool {
        self.factor.is_multiple_of(factor)
    }

    /// The range at `start`, which is a real coordinate and a multiple of `len` past the beginning.
    pub fn range(self, start: Val<'a>, len: u32) -> Range<'a> {
        let known_in_bounds = match start.literal().zip(self.end.literal()) {
            Some((start, end)) => end.saturating_sub(start).min(len),
            None if self.has_factor(len) => len,
            None => 0,
        };
        Range { extent: self, start: start.bind("start"), len, known_in_bounds }
    }
}

impl<'a> Range<'a> {
    /// Its points as an extent, to sweep over in shorter ranges.
    pub fn as_extent(self) -> Extent<'a> {
        let (len, end) = (Dim::fixed(self.len.into()), self.start + self.len);
        let end = if self.known_in_bounds == self.len { end } else { end.min(self.extent.end) };
        let factor = self.extent.factor.min(known_factor(len));
        Extent { begin: self.start, end: end.bind("end"), len, factor, ..self.extent }
    }

    /// The first of `width` neighbours at `offset` from a thread's `origin`, which is at most
    /// `farthest`. It is clamped, and comes with the condition that it needed no clamp.
    pub(super) fn clamp(
        self,
        (origin, farthest): (Val<'a>, u32),
        offset: u32,
        width: u32,
    ) -> [Val<'a>; 2] {
        let b = origin.builder;
        let at = ((self.start + origin).bind("n") + offset).bind("n");
        let has_no_edge = matches!(self.extent.axis, Axis::Unit | Axis::Neighbours(_));
        if has_no_edge || farthest + offset + width <= self.known_in_bounds {
            return [at, b.bool(true)];
        }
        let last = (self.extent.end.max(width) - width).bind("last");
        [at.min(last), at.below(self.extent.end)]
    }
}

fn known_factor(len: Dim) -> u32 {
    (0..16).map(|twos| 1 << twos).take_while(|factor| len.has_factor(*factor)).last().unwrap_or(1)
}
