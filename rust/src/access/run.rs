//! Runs: 8 to 32 neighbouring points that one thread computes, which is how packed weights are read.
//!
//! A run starts at a multiple of its length. So an index splits into a part that all of its points
//! share and a literal rest, even behind a division. Points whose shared parts are equal then use one
//! load of 16 bytes and one scale, and find their bits at a shift that the shader knows.

use super::{Access, Element, Evaluator, Point};
use crate::ir::{Dim, Index, Term, Value, ValueId};
use crate::problem::is_in_bounds;
use crate::shader::Val;

/// The largest factor that is kept track of.
const MOST_FACTOR: u32 = 1 << 16;

/// Says that a point is number `number` of a run, whose first coordinate along `axis` it has.
#[derive(Clone, Copy)]
pub struct Run {
    pub axis: usize,
    /// A power of two.
    pub len: u32,
    pub number: u32,
}

/// `shared + rest`, where the power of two `factor` divides `shared` and exceeds `rest`.
#[derive(Clone, Copy)]
struct Split<'a> {
    shared: Val<'a>,
    factor: u32,
    rest: u32,
}

impl<'a> Split<'a> {
    fn new(shared: Val<'a>, factor: u32, rest: u32) -> Self {
        let factor = if shared.literal() == Some(0) { MOST_FACTOR } else { factor };
        Self { shared: (shared + rest / factor * factor).bind("n"), factor, rest: rest % factor }
    }

    fn of_any(value: Val<'a>) -> Self {
        Self::new(value, 1, 0)
    }

    fn whole(self) -> Val<'a> {
        (self.shared + self.rest).bind("n")
    }

    /// The quotient and the remainder.
    fn divided(self, by: Dim) -> [Self; 2] {
        let (b, Self { shared, factor, rest }) = (self.shared.builder, self);
        let (divisor, known) = (b.size(by), by.value as u32);
        if by.is_fixed() && factor.is_multiple_of(known) {
            let quotient = Self::new(shared / divisor, factor / known, rest / known);
            return [quotient, Self::new(b.u32(0), 1, rest % known)];
        }
        let common = factor.min(factor_of(by));
        let (shared, rest) = ((shared + rest / common * common).bind("n"), rest % common);
        [Self::of_any(shared / divisor), Self::new(shared % divisor, common, rest)]
    }
}

fn factor_of(size: Dim) -> u32 {
    let powers = (0..=MOST_FACTOR.ilog2()).map(|twos| 1 << twos);
    powers.take_while(|factor| size.has_factor(*factor)).last().unwrap_or(1)
}

impl<'a> Evaluator<'a> {
    /// Each of `roots` at one point of the run that starts at `first`.
    pub fn in_run(&self, roots: &[ValueId], first: &Point<'a>, run: Run) -> Vec<Val<'a>> {
        let point = Point { run: Some(run), vector: None, ..first.clone() };
        self.values(roots, &point).into_iter().map(|each| each[0]).collect()
    }

    /// What load `id` reads at one point of that run, not yet bound: 16 bytes, or else its element.
    pub fn load_in_run(&self, id: ValueId, first: &Point<'a>, run: Run) -> Val<'a> {
        let Value::Load(operand, index) = &self.problem.values[id] else {
            unreachable!("it is a load")
        };
        let point = Point { run: Some(run), vector: None, ..first.clone() };
        let values = self.evaluate(&index.values(), &point).swap_remove(0);
        let element = Element { point: &point, number: 0, values: &values };
        let group = self.group_load(*operand, index, element);
        group.map_or_else(|| self.load(*operand, index, element), |(words, _)| words)
    }

    /// The load of the 16 bytes round an element, and its place there, if the run may want them all.
    pub(super) fn group_load(
        &self,
        operand: usize,
        index: &Index<Dim>,
        element: Element<'a, '_>,
    ) -> Option<(Val<'a>, u32)> {
        let dtype = Some(self.problem.operands[operand].dtype).filter(|it| it.bytes() <= 4)?;
        let count = Access::LoadPacked.elements(dtype);
        let (start, place) = self.aligned_group((operand, index), element, count)?;
        Some((self.access(operand, Access::LoadPacked, &[start]), place))
    }

    pub(super) fn index_in_run(&self, index: &Index<Dim>, element: Element<'a, '_>) -> Val<'a> {
        self.split(index, element).whole()
    }

    /// The start of the `count` aligned elements round the one that a load wants, and that one's
    /// place among them, if the place is known and the run may want the others too.
    fn aligned_group(
        &self,
        (operand, index): (usize, &Index<Dim>),
        element: Element<'a, '_>,
        count: u32,
    ) -> Option<(Val<'a>, u32)> {
        let (run, operand) = (element.point.run?, self.problem.operands[operand]);
        let Split { shared, factor, rest } = self.split(index, element);
        let is_grouped = factor >= count && operand.len.has_factor(count) && operand.len.value > 0;
        if !is_grouped || !index.names_axis(run.axis) {
            return None;
        }
        let mut start = shared + rest / count * count;
        if !is_in_bounds(index, operand, self.problem) {
            start = self.within(start, operand.len - Dim::fixed(count.into()));
        }
        Some((start.bind("n"), rest % count))
    }

    fn split(&self, index: &Index<Dim>, element: Element<'a, '_>) -> Split<'a> {
        let b = self.b;
        let (mut shared, mut factor, mut rest) = match index.offset {
            offset if offset.is_fixed() => (b.u32(0), MOST_FACTOR, offset.value as u32),
            offset => (b.size(offset), factor_of(offset), 0),
        };
        for (stride, term) in &index.terms {
            let mut term = self.split_term(term, element);
            if !stride.is_fixed() && term.rest > 0 {
                term = Split::of_any(term.whole());
            }
            shared = shared + term.shared * b.size(*stride);
            factor = factor.min(term.factor.saturating_mul(factor_of(*stride)));
            rest = rest.wrapping_add(term.rest.wrapping_mul(stride.value as u32));
        }
        Split::new(shared, factor, rest)
    }

    fn split_term(&self, term: &Term<Dim>, element: Element<'a, '_>) -> Split<'a> {
        let divided = |index, by: &Dim| self.split(index, element).divided(by.max(Dim::ONE));
        match (term, element.point.run) {
            (Term::Axis(axis), Some(run)) if *axis == run.axis => {
                Split::new(element.point.coordinates[*axis], run.len, run.number)
            }
            (Term::Div(index, by), _) => divided(index, by)[0],
            (Term::Mod(index, by), _) => divided(index, by)[1],
            _ => Split::of_any(self.term(term, element, false)),
        }
    }
}
