//! Declares the operands' bindings, and the functions that load and store their elements.
//!
//! They are written after the kernel's body, since the best type for a binding depends on every
//! use of it. All work on an element's bits, and hide its width and the pages.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::{bits_type, scalar};
use crate::ir::{DType, Dim, ReduceOp};
use crate::problem::{Operand, Problem, Slot, WIDTH, pages};
use crate::shader::{Array, Builder, Builtin, Function, Place, Scalar, Ty, Val};
use crate::target::{Defect, Target};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Load,
    /// [`WIDTH`] neighbours, a word each.
    LoadVector,
    /// The neighbours in 16 bytes, as they lie.
    LoadPacked,
    /// Two neighbours of up to four bytes.
    LoadPair,
    Store,
    StoreVector,
    /// Two neighbours of four bytes.
    StorePair,
    Atomic(ReduceOp),
}

impl Access {
    fn writes(self) -> bool {
        matches!(self, Self::Store | Self::StoreVector | Self::StorePair | Self::Atomic(_))
    }

    pub(super) fn elements(self, dtype: DType) -> u32 {
        match self {
            Self::LoadVector | Self::StoreVector => WIDTH,
            Self::LoadPair | Self::StorePair => 2,
            Self::LoadPacked => Ty::WORDS.bytes() / dtype.bytes() as u32,
            Self::Load | Self::Store | Self::Atomic(_) => 1,
        }
    }

    /// The one that loads so many neighbours at once, if there is any.
    pub(super) fn loading(width: u32, dtype: DType) -> Option<Self> {
        (dtype.bytes() < 8).then_some(if width == 2 { Self::LoadPair } else { Self::LoadVector })
    }

    pub(super) fn storing(width: u32, dtype: DType) -> Option<Self> {
        match (width, dtype.bytes()) {
            (2, 4) => Some(Self::StorePair),
            (2, _) | (_, 8) => None,
            _ => Some(Self::StoreVector),
        }
    }

    /// The type of the bits that it moves.
    fn bits(self, dtype: DType) -> Ty {
        match self {
            Self::LoadPair | Self::StorePair => Ty::PAIR,
            _ if self.elements(dtype) > 1 => Ty::WORDS,
            _ => bits_type(dtype),
        }
    }
}

/// The operands of one shader, by their numbers.
#[derive(Default)]
pub struct Buffers(RefCell<BTreeMap<usize, Buffer>>);

struct Buffer {
    operand: Operand,
    pages: BTreeSet<u32>,
    accessors: Vec<(Access, Function)>,
}

impl Buffers {
    pub(super) fn reach(&self, problem: &Problem, target: &Target) {
        let mut all = self.0.borrow_mut();
        for (id, pages) in pages(problem, target).into_iter().enumerate() {
            let operand = problem.operands[id];
            let new = || Buffer { operand, pages: BTreeSet::new(), accessors: Vec::new() };
            all.entry(id).or_insert_with(new).pages.extend(pages);
        }
    }

    pub(super) fn accessor(&self, b: &Builder, id: usize, access: Access) -> Function {
        let mut all = self.0.borrow_mut();
        let buffer = all.get_mut(&id).expect("its problem has reached it");
        // Four words are both.
        let is_words = access == Access::LoadPacked && buffer.operand.dtype.bytes() == 4;
        let access = if is_words { Access::LoadVector } else { access };
        if let Some((_, known)) = buffer.accessors.iter().find(|(each, _)| *each == access) {
            return *known;
        }
        let verb = match access {
            Access::Atomic(op) => format!("{}_into", op.op().name()),
            Access::Load => "load".to_owned(),
            Access::Store => "store".to_owned(),
            Access::StoreVector | Access::StorePair => {
                format!("store{}", access.elements(buffer.operand.dtype))
            }
            Access::LoadVector | Access::LoadPacked | Access::LoadPair => {
                format!("load{}", access.elements(buffer.operand.dtype))
            }
        };
        let result = (!access.writes()).then(|| access.bits(buffer.operand.dtype));
        let function = b.declare(format!("{verb}_b{id}"), result);
        buffer.accessors.push((access, function));
        function
    }

    /// Declares and defines all that was used. Returns the slot and page behind each binding.
    pub fn define(&self, b: &Builder) -> Vec<(Slot, u32)> {
        let all = self.0.borrow();
        let used = all.iter().filter(|(_, buffer)| !buffer.accessors.is_empty());
        used.clone().for_each(|(id, buffer)| buffer.define(b, *id));
        used.flat_map(|(_, each)| each.pages.iter().map(|page| (each.operand.slot, *page)))
            .collect()
    }
}

impl Buffer {
    fn has(&self, is_wanted: impl Fn(Access) -> bool) -> bool {
        self.accessors.iter().any(|(access, _)| is_wanted(*access))
    }

    /// What one array element of its bindings is.
    fn element(&self, target: &Target) -> Ty {
        let (dtype, bytes) = (self.operand.dtype, self.operand.dtype.bytes() as u32);
        let only_adds = !self.has(|access| access != Access::Atomic(ReduceOp::Add));
        let stores_alone = self.has(|access| access == Access::Store);
        let has_pairs = self.has(|access| access.elements(dtype) == 2);
        if only_adds && target.float_atomics && dtype == DType::F32 {
            Ty::Atomic(Scalar::F32)
        } else if self.has(|access| matches!(access, Access::Atomic(_)))
            || stores_alone && bytes < 4
        {
            // WGSL has no byte stores, and the rest of the word belongs to other threads.
            Ty::Atomic(Scalar::U32)
        } else if bytes == 8 || bytes == 4 && has_pairs && !stores_alone {
            Ty::PAIR
        } else if self.has(|access| access == Access::LoadPacked) && !self.has(Access::writes) {
            Ty::WORDS
        } else if self.has(|access| access.elements(dtype) == WIDTH) && !stores_alone {
            // A store to one component may rewrite the whole vector, so it rules this out.
            Ty::of_width(Scalar::U32, bytes)
        } else {
            Ty::U32
        }
    }

    fn define(&self, b: &Builder, id: usize) {
        let (dtype, element) = (self.operand.dtype, self.element(&b.target));
        let page = |(position, number): (usize, &u32)| {
            let suffix = if self.pages.len() > 1 { format!("_{position}") } else { String::new() };
            let name = format!("b{id}_{}{suffix}", dtype.name());
            let array = b.storage(name, element, self.has(Access::writes));
            (Page { array, dtype }, Dim::dynamic((*number).into(), (id, position), 1))
        };
        let pages: Vec<_> = self.pages.iter().enumerate().map(page).collect();
        for &(access, function) in &self.accessors {
            let arguments = [("at", Ty::U32), ("bits", access.bits(dtype))];
            b.define(function, &arguments[..1 + usize::from(access.writes())], |arguments| {
                self.on_its_page(&pages, self.checked(arguments[0], access), |page, i| {
                    b.leave(page.run(access, i, arguments[arguments.len() - 1]));
                });
            });
        }
    }

    /// `at`, with a check if overruns are detected.
    fn checked<'a>(&self, at: Val<'a>, access: Access) -> Val<'a> {
        let b = at.builder;
        if !b.target.detects_overruns {
            return at;
        }
        // It ends at its logical length, and not at its buffer's, which is rounded up. An empty
        // buffer has room for the one element that a discarded load reads.
        let len = self.operand.len.max(if self.has(Access::writes) { Dim::ZERO } else { Dim::ONE });
        let at = at + u32::from(b.target.defect == Some(Defect::BufferOverrun));
        let count = access.elements(self.operand.dtype);
        b.prelude("inside", &[at, b.size(len) / count * count]).bind("n")
    }

    /// Runs `body`, which returns, with the page that holds element `at` and its place there.
    fn on_its_page<'a>(
        &self,
        pages: &[(Page<'a>, Dim)],
        at: Val<'a>,
        body: impl Fn(Page<'a>, Val<'a>),
    ) {
        let b = at.builder;
        let (&(last, last_number), others) =
            pages.split_last().expect("each access reaches a page");
        let page_len = b.target.page_bytes / last.dtype.bytes();
        if self.operand.len.value as u64 <= page_len {
            return body(last, at);
        }
        let (number, i) = (at / page_len as u32, (at % page_len as u32).bind("i"));
        for &(page, its_number) in others {
            b.when(number.equals(b.size(its_number)), || body(page, i));
        }
        // The last page needs no test: it takes what the others leave.
        if b.target.detects_overruns {
            b.evaluate(b.prelude("overran", &[number.differs(b.size(last_number))]));
        }
        body(last, i);
    }
}

/// One binding of a buffer.
#[derive(Clone, Copy)]
struct Page<'a> {
    array: Array<'a>,
    dtype: DType,
}

impl<'a> Page<'a> {
    /// Accesses element `i`. Returns what a load finds.
    fn run(self, access: Access, i: Val<'a>, bits: Val<'a>) -> Option<Val<'a>> {
        let has_vectors =
            self.array.element == Ty::of_width(Scalar::U32, self.dtype.bytes() as u32);
        let each = |part: &dyn Fn(u32) -> Val<'a>| Val::vector(&[0, 1, 2, 3].map(part));
        match access {
            Access::Load => return Some(self.load(i)),
            Access::LoadVector if has_vectors => return Some(self.load_vector(i)),
            Access::LoadVector => return Some(each(&|n| self.load(i + n))),
            Access::LoadPacked if self.array.element == Ty::WORDS => {
                return Some(self.array.at(i / access.elements(self.dtype)).get());
            }
            Access::LoadPacked => {
                let first = i / (4 / self.dtype.bytes() as u32);
                return Some(each(&|n| self.word(first + n).get()));
            }
            Access::LoadPair if self.dtype.bytes() < 4 => {
                let bits = 8 * self.dtype.bytes() as u32;
                let both =
                    (self.word(i / (32 / bits)).get() >> (i % (32 / bits) * bits)).bind("both");
                return Some(Val::vector(&[both, both >> bits].map(|it| it & ((1 << bits) - 1))));
            }
            Access::LoadPair if self.array.element == Ty::PAIR => {
                return Some(self.array.at(i / 2).get());
            }
            Access::LoadPair => return Some(Val::vector(&[0, 1].map(|n| self.load(i + n)))),
            Access::StorePair if self.array.element == Ty::PAIR => self.array.at(i / 2).set(bits),
            Access::StorePair => (0..2).for_each(|n| self.store(i + n, bits.part(n))),
            Access::Store => self.store(i, bits),
            Access::StoreVector if has_vectors => self.store_vector(i, bits),
            Access::StoreVector if self.array.element == Ty::PAIR => {
                for (n, half) in (0..).zip(["xy", "zw"]) {
                    self.array.at(i / 2 + n).set(bits.swizzle(half));
                }
            }
            Access::StoreVector => (0..WIDTH).for_each(|n| self.store(i + n, bits.part(n))),
            Access::Atomic(op) => self.atomic(op, i, bits),
        }
        None
    }

    fn word(self, number: Val<'a>) -> Place<'a> {
        let width = self.array.element.width();
        self.array.at(number / width).part(number % width)
    }

    /// The word that holds the narrow element `i`, where in it the element starts, and its mask.
    fn narrow(self, i: Val<'a>) -> (Place<'a>, Val<'a>, Val<'a>) {
        let bits = 8 * self.dtype.bytes() as u32;
        (self.word(i / (32 / bits)), i % (32 / bits) * bits, i.builder.u32((1 << bits) - 1))
    }

    fn load(self, i: Val<'a>) -> Val<'a> {
        match self.dtype.bytes() {
            8 if self.array.element == Ty::PAIR => self.array.at(i).get(),
            8 => Val::vector(&[0, 1].map(|half| self.word(i * 2 + half).get())),
            4 => self.word(i).get(),
            _ => {
                let (word, shift, mask) = self.narrow(i);
                (word.get() >> shift) & mask
            }
        }
    }

    fn load_vector(self, i: Val<'a>) -> Val<'a> {
        let words = self.array.at(i / WIDTH).get();
        let shifts = |each: [u32; 4]| Val::vector(&each.map(|shift| i.builder.u32(shift)));
        match self.dtype.bytes() {
            1 => (words.splat(4) >> shifts([0, 8, 16, 24])) & 0xff,
            2 => (words.swizzle("xxyy") >> shifts([0, 16, 0, 16])) & 0xffff,
            _ => words,
        }
    }

    fn store(self, i: Val<'a>, bits: Val<'a>) {
        match self.dtype.bytes() {
            8 if self.array.element == Ty::PAIR => self.array.at(i).set(bits),
            8 => (0..2).for_each(|half| self.word(i * 2 + half).set(bits.part(half))),
            4 => self.word(i).set(bits),
            _ => {
                let (word, shift, mask) = self.narrow(i);
                word.atomic(Builtin::AtomicAnd, !(mask << shift));
                word.atomic(Builtin::AtomicOr, bits << shift);
            }
        }
    }

    fn store_vector(self, i: Val<'a>, bits: Val<'a>) {
        self.array.at(i / WIDTH).set(match self.dtype.bytes() {
            1 => (1..4).fold(bits.part(0), |word, n| word | (bits.part(n) << (8 * n))),
            2 => bits.swizzle("xz") | (bits.swizzle("yw") << 16),
            _ => bits,
        });
    }

    fn atomic(self, op: ReduceOp, i: Val<'a>, bits: Val<'a>) {
        let (b, dtype) = (i.builder, self.dtype);
        match (dtype, op) {
            _ if self.array.element == Ty::Atomic(Scalar::F32) => {
                self.word(i).atomic(Builtin::AtomicAdd, bits.bitcast(Ty::F32));
            }
            (DType::I32, ReduceOp::Add) => self.word(i).atomic(Builtin::AtomicAdd, bits),
            (DType::I64, _) => {
                let low = self.word(i * 2).fetch_add(bits.part(0));
                let carry = (low + bits.part(0)).below(low).convert(Ty::U32);
                self.word(i * 2 + 1).atomic(Builtin::AtomicAdd, bits.part(1) + carry);
            }
            _ => {
                let seen = b.var("seen", self.word(i).get());
                b.repeat(|| {
                    let old = seen.get();
                    let sides = [old, bits].map(|bits| scalar::decode(dtype, bits));
                    let new =
                        scalar::encode(dtype, scalar::apply(op.op(), dtype.widened(), &sides));
                    b.break_if(new.bind("v").equals(old));
                    let (is_done, found) = self.word(i).compare_exchange(old, new.bind("v"));
                    b.break_if(is_done);
                    seen.set(found);
                });
            }
        }
    }
}
