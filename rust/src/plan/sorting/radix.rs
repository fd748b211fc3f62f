//! Sorts rows that are too long for a workgroup by one byte of their keys at a time, the least
//! significant first.
//!
//! A row is cut into tiles, and each pass has three steps:
//!
//! 1. Each tile counts its digits.
//! 2. A scan over the counts, digit by digit and tile by tile, finds where each tile's run of each
//!    digit goes.
//! 3. Each tile sorts itself by the digit, so that it writes those runs in one piece.
//!
//! No workgroup waits for another, since WebGPU does not promise that the other makes progress.

use crate::ir::{DType, Dim, Family, Index, Op, ReduceOp, Store, Term, Value, ValueId};
use crate::plan::multi_pass::{Program, allocate, in_row, sum};
use crate::problem::{Operand, Problem, Span};
use crate::target::Target;

/// The most that the sort schedule takes within WebGPU's baseline limits.
const TILE: u32 = 15 * 256;
/// Up to so many pairs of a row's tiles in all rows, sums find the offsets sooner than a scan.
const FEW_PAIRS: i64 = 1 << 13;
const DIGITS: Dim = Dim::fixed(256);

/// The last pass runs the sort's own stores, at the place where each element lands.
pub fn fused(sort: &Problem, _: &Target, scratch: &mut Vec<Operand>) -> Option<Vec<Problem>> {
    // The padding of the last tile would bring those stores values that belong to other places.
    let is_read =
        |operand| sort.values.iter().any(|it| matches!(it, Value::Load(o, _) if *o == operand));
    if sort.can_fault() || sort.stores.iter().any(|store| is_read(store.operand)) {
        return None;
    }
    Some(Radix::new(sort, scratch)?.passes(true))
}

/// A map runs those stores after the last pass.
pub fn unfused(sort: &Problem, _: &Target, scratch: &mut Vec<Operand>) -> Option<Vec<Problem>> {
    Some(Radix::new(sort, scratch)?.passes(false))
}

struct Radix {
    /// With the scratch among its operands.
    sort: Problem,
    key: ValueId,
    len: Dim,
    tiles: Dim,
    /// What moves with each element. The key is among them only if it does not follow from the rest.
    carried: Vec<ValueId>,
    /// Their operands, which the passes fill in turn.
    buffers: [Vec<usize>; 2],
    /// For each row, digit and tile: how many of the tile's digits are at most that one.
    counts: usize,
    /// Likewise, how far that run moves from its place in the sorted tile.
    offsets: usize,
}

impl Radix {
    fn new(sort: &Problem, scratch: &mut Vec<Operand>) -> Option<Self> {
        let (key, len, types) = (sort.sort_key()?, sort.row_len(), sort.types());
        let mut carried: Vec<_> = sort.sorted_values().map(|(_, value)| value).collect();
        let needed = sort.needed(&[key], |id| carried.contains(&id));
        let is_local = |id: ValueId| {
            sort.values[id].index().is_some_and(|index| index.names_axis(sort.inner_axis()))
        };
        if (0..needed.len()).any(|id| needed[id] && !carried.contains(&id) && is_local(id)) {
            carried.push(key);
        }
        let (tiles, points, rows) = (len.div_ceil(TILE), sort.points(), sort.rows());
        let mut sort = sort.clone();
        let mut allocate = |dtype, len| allocate(&mut sort, scratch, dtype, len);
        let buffers = [(); 2]
            .map(|()| carried.iter().map(|id| allocate(types[*id].dtype(), points)).collect());
        let [counts, offsets] = [(); 2].map(|()| allocate(DType::I32, rows * DIGITS * tiles));
        Some(Self { sort, key, len, tiles, carried, buffers, counts, offsets })
    }

    fn passes(&self, fuses_stores: bool) -> Vec<Problem> {
        let (mut problems, count) = (Vec::new(), self.sort.exact_dtype(self.key).bytes() as usize);
        for pass in 0..count {
            let (program, digit, carried) = self.digits(pass);
            problems.extend([
                self.histogram(program.clone(), digit),
                if self.has_few_tiles() { self.sums() } else { self.scan() },
                self.scatter(program, digit, &carried, pass, fuses_stores && pass + 1 == count),
            ]);
        }
        if !fuses_stores {
            let (mut p, place) = (Program::default(), Term::Axis(self.sort.inner_axis()));
            let sorted = self.load(&mut p, count - 1, &place);
            let stores = self.epilogue(&mut p, &sorted, &place);
            problems.push(Problem {
                family: Family::Map,
                inner: None,
                ..p.finish(stores, &self.sort)
            });
        }
        problems
    }

    /// A program over tiles, with the digit of each point in it and the values that it carries.
    fn digits(&self, pass: usize) -> (Program, ValueId, Vec<ValueId>) {
        let (mut p, dtype) = (Program::default(), self.sort.exact_dtype(self.key));
        let [tile, within] = self.tile_axes();
        let position = sum([(Dim::fixed(TILE.into()), tile), (Dim::ONE, within)]);
        let place = Term::Within(position.clone(), self.len);
        let earlier = pass.checked_sub(1).map(|pass| self.load(&mut p, pass, &place));
        let given = |id| Some(earlier.as_ref()?[self.carried.iter().position(|it| *it == id)?]);
        let (moved, _) = p.graft(&self.sort, &place, given);

        // As parameters, these let the passes share their shaders.
        let is_signed = pass as u64 + 1 == dtype.bytes() && dtype != DType::U8;
        let shift = p.number(Dim::dynamic(8 * pass as i64, "shift", 1), Vec::new());
        let sign = p.number(Dim::dynamic(128 * i64::from(is_signed), "sign", 1), Vec::new());
        let shift = p.add(Value::Cast(dtype.widened().dtype(), shift));
        let shifted = p.apply(Op::Shr, moved[self.key], shift);
        let shifted = p.add(Value::Cast(DType::I32, shifted));
        let digit = p.apply(Op::Xor, shifted, sign);

        // The padding has the last digit, so it stays behind the row.
        let [end, last] = [self.len, DIGITS - Dim::ONE].map(|it| p.number(it, Vec::new()));
        let position = p.add(Value::Index(position));
        let left = p.apply(Op::Sub, end, position);
        let zero = p.number(Dim::ZERO, Vec::new());
        let is_real = p.apply(Op::Lt, zero, left);
        let digit = p.add(Value::Select(is_real, digit, last));
        let digit = p.add(Value::Cast(DType::U8, digit));
        (p, digit, self.carried.iter().map(|id| moved[*id]).collect())
    }

    fn histogram(&self, mut p: Program, digit: ValueId) -> Problem {
        let [_, within] = self.tile_axes();
        let count = p.add(Value::Histogram(digit));
        let index = self.in_table(Term::Within(Index::of(within), DIGITS));
        self.over_tiles(p, Store::each(&[count], &[self.counts], &index))
    }

    fn scan(&self) -> Problem {
        let (mut p, inner, len) = (Program::default(), self.sort.inner_axis(), DIGITS * self.tiles);
        let here = in_row(&self.sort, len, Term::Axis(inner));
        let previous = Index { offset: Dim::ZERO - self.tiles, ..Index::of(Term::Axis(inner)) };
        let at_most = p.add(Value::Load(self.counts, here.clone()));
        let before = in_row(&self.sort, len, Term::Within(previous.clone(), len));
        let [below, previous] =
            [Value::Load(self.counts, before), Value::Index(previous)].map(|it| p.add(it));
        let zero = p.number(Dim::ZERO, Vec::new());
        let is_first_digit = p.apply(Op::Lt, previous, zero);
        let below = p.add(Value::Select(is_first_digit, zero, below));
        let count = p.apply(Op::Sub, at_most, below);
        let end_of_run = p.add(Value::Scan(ReduceOp::Add, count));
        let offset = p.apply(Op::Sub, end_of_run, at_most);
        let mut scan = p.finish(Store::each(&[offset], &[self.offsets], &here), &self.sort);
        (scan.family, scan.axes[inner]) = (Family::Scan, Span::whole(len));
        scan
    }

    fn has_few_tiles(&self) -> bool {
        (self.sort.rows() * self.tiles * self.tiles).value <= FEW_PAIRS
    }

    /// The same offsets, each as a sum over all tiles. That is more work, but no thread waits for another.
    ///
    /// A run follows the digits up to its own of the earlier tiles, and those below it of the later ones.
    fn sums(&self) -> Problem {
        let (mut p, len) = (Program::default(), DIGITS * self.tiles);
        let [entry, other] = self.tile_axes();
        let digit = (self.tiles, Term::Div(Index::of(entry.clone()), self.tiles));
        let same_digit = sum([digit, (Dim::ONE, other.clone())]);
        let previous = Index { offset: Dim::ZERO - self.tiles, ..same_digit.clone() };
        let [at_most, below] = [same_digit, previous.clone()].map(|at| {
            p.add(Value::Load(self.counts, in_row(&self.sort, len, Term::Within(at, len))))
        });
        let own = Term::Mod(Index::of(entry.clone()), self.tiles);
        let [own, other, previous] =
            [Index::of(own), Index::of(other), previous].map(|at| p.add(Value::Index(at)));
        let zero = p.number(Dim::ZERO, Vec::new());
        let (is_earlier, is_later) = (p.apply(Op::Lt, other, own), p.apply(Op::Lt, own, other));
        let has_below = p.apply(Op::Le, zero, previous);
        let counts_below = p.apply(Op::And, is_later, has_below);
        let below = p.add(Value::Select(counts_below, below, zero));
        let term = p.add(Value::Select(is_earlier, at_most, below));
        let offset = p.add(Value::Reduce(ReduceOp::Add, term));
        let stores = Store::each(&[offset], &[self.offsets], &in_row(&self.sort, len, entry));
        Problem {
            family: Family::Reduce,
            ..p.finish_in_parts(stores, &self.sort, [len, self.tiles])
        }
    }

    fn scatter(
        &self,
        mut p: Program,
        digit: ValueId,
        carried: &[ValueId],
        pass: usize,
        is_final: bool,
    ) -> Problem {
        let [tile, within] = self.tile_axes();
        let sorted: Vec<_> = carried.iter().map(|id| p.add(Value::Sorted(digit, *id))).collect();
        let digit = p.add(Value::Sorted(digit, digit));
        let offset = p.add(Value::Load(self.offsets, self.in_table(Term::Value(digit, DIGITS))));
        let left = p.number(self.len, vec![(Dim::fixed(-i64::from(TILE)), tile)]);
        let within = p.number(Dim::ZERO, vec![(Dim::ONE, within)]);
        let is_real = p.apply(Op::Lt, within, left);
        let place = Term::Value(p.apply(Op::Add, offset, within), self.len);
        let mut stores = if is_final {
            self.epilogue(&mut p, &sorted, &place)
        } else {
            Store::each(&sorted, &self.buffers[pass % 2], &in_row(&self.sort, self.len, place))
        };
        for store in &mut stores {
            store.mask = Some(store.mask.map_or(is_real, |mask| p.apply(Op::And, mask, is_real)));
        }
        self.over_tiles(p, stores)
    }

    /// What `pass` left at `place`.
    fn load(&self, p: &mut Program, pass: usize, place: &Term<Dim>) -> Vec<ValueId> {
        let index = in_row(&self.sort, self.len, place.clone());
        self.buffers[pass % 2].iter().map(|it| p.add(Value::Load(*it, index.clone()))).collect()
    }

    /// The sort's own stores at `place`, where the carried values are `sorted`.
    fn epilogue(&self, p: &mut Program, sorted: &[ValueId], place: &Term<Dim>) -> Vec<Store<Dim>> {
        let given = |id| Some(sorted[self.sort.sorted_values().position(|it| it.0 == id)?]);
        p.graft(&self.sort, place, given).1
    }

    /// The tile's number takes the place of the inner axis, and a new inner axis runs along the tile.
    fn tile_axes(&self) -> [Term<Dim>; 2] {
        [self.sort.inner_axis(), self.sort.axes.len()].map(Term::Axis)
    }

    fn over_tiles(&self, p: Program, stores: Vec<Store<Dim>>) -> Problem {
        p.finish_in_parts(stores, &self.sort, [self.tiles, Dim::fixed(TILE.into())])
    }

    /// The place of the point's tile and of `digit` among the counts or the offsets.
    fn in_table(&self, digit: Term<Dim>) -> Index<Dim> {
        let [tile, _] = self.tile_axes();
        let mut index = in_row(&self.sort, DIGITS * self.tiles, tile);
        index.terms.push((self.tiles, digit));
        index
    }
}
