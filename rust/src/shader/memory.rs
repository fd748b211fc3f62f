//! Variables, bindings and shared memory.

use super::syntax::{Expression, Global, Statement};
use super::{Builder, Builtin, Role, Scalar, Ty, Val};
use crate::target::Defect;

/// Somewhere that holds a value which may change.
#[derive(Clone, Copy)]
pub struct Place<'a>(pub(super) Val<'a>);

impl<'a> Place<'a> {
    /// What it holds at this point.
    pub fn get(self) -> Val<'a> {
        let Self(place) = self;
        let value = match place.ty {
            Ty::Atomic(of) => self.builtin(Builtin::AtomicLoad, &[], Ty::Scalar(of)),
            _ => place,
        };
        place.builder.snapshot("v", value)
    }

    pub fn set(self, value: Val) {
        let Self(place) = self;
        if let Ty::Atomic(_) = place.ty {
            return self.atomic(Builtin::AtomicStore, value);
        }
        debug_assert_eq!(place.ty, value.ty);
        place.builder.push(Statement::Assign(place.id, value.id));
    }

    /// Sets it to an expression of what it holds. `new` must bind nothing that it makes of that.
    pub fn update(self, new: impl FnOnce(Val<'a>) -> Val<'a>) {
        self.set(new(self.0));
    }

    /// A component of a vector, or a scalar itself.
    pub fn part(self, number: Val) -> Self {
        let Self(place) = self;
        Self(match (place.ty, number.literal()) {
            (Ty::Vector(of, _), None) => {
                place.builder.intern(Expression::Index(place.id, number.id), Ty::Scalar(of))
            }
            (_, number) => place.part(number.unwrap_or(0)),
        })
    }

    pub fn atomic(self, function: Builtin, value: Val) {
        self.0.builder.evaluate(self.builtin(function, &[value], Ty::Opaque));
    }

    /// Adds atomically, and returns what it held before.
    pub fn fetch_add(self, value: Val) -> Val<'a> {
        self.0.builder.snapshot("old", self.builtin(Builtin::AtomicAdd, &[value], value.ty))
    }

    /// Whether `new` took the place of `expected`, and what it held before.
    pub fn compare_exchange(self, expected: Val, new: Val) -> (Val<'a>, Val<'a>) {
        let swap = self.builtin(Builtin::AtomicCompareExchange, &[expected, new], Ty::Opaque);
        let swap = self.0.builder.snapshot("swap", swap);
        (swap.field("exchanged", Ty::BOOL), swap.field("old_value", new.ty))
    }

    /// Reads shared memory between two barriers, so that control flow may depend on the result.
    pub fn get_uniform(self) -> Val<'a> {
        let ty = Ty::Scalar(self.0.ty.scalar());
        self.0.builder.snapshot("uniform", self.builtin(Builtin::UniformLoad, &[], ty))
    }

    /// One of the elements that this thread holds of an accumulator fragment.
    pub fn element(self, number: u32) -> Val<'a> {
        let builder = self.0.builder;
        builder.snapshot("v", self.stub("accumulator_element", &[builder.u32(number)], Ty::F32))
    }

    /// Likewise sets one, of an accumulator or an A fragment.
    pub fn set_element(self, number: u32, value: Val) {
        let Self(Val { builder, ty, .. }) = self;
        let is_a = matches!(ty, Ty::Fragment(.., Role::A));
        let name = if is_a { "set_a_element" } else { "set_accumulator_element" };
        let value = value.convert(Ty::Scalar(ty.scalar()));
        builder.evaluate(self.stub(name, &[builder.u32(number), value], Ty::Opaque));
    }

    /// Calls a function whose body the SPIR-V pass writes.
    fn stub(self, name: &'static str, arguments: &[Val], result: Ty) -> Val<'a> {
        let builder = self.0.builder;
        builder.state().module.features.fragment_elements = true;
        let stub = builder.stub(name, self.0.ty, (result != Ty::Opaque).then_some(result));
        builder.call(stub, &[&[self.address()], arguments].concat())
    }

    fn address(self) -> Val<'a> {
        self.0.builder.intern(Expression::Unary('&', self.0.id), Ty::Opaque)
    }

    fn builtin(self, function: Builtin, arguments: &[Val], result: Ty) -> Val<'a> {
        self.0.builder.builtin(function, &[&[self.address()], arguments].concat(), result)
    }
}

/// A module-scope array, with no check on its indices.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    name: Val<'a>,
    pub element: Ty,
}

impl<'a> Array<'a> {
    pub fn at(self, index: Val) -> Place<'a> {
        Place(self.name.builder.intern(Expression::Index(self.name.id, index.id), self.element))
    }
}

/// A part of the workgroup's shared memory.
#[derive(Clone, Copy)]
pub struct SharedArray<'a> {
    array: Array<'a>,
    start: u32,
    len: u32,
}

impl<'a> SharedArray<'a> {
    pub fn element(self) -> Ty {
        self.array.element
    }

    pub fn at(self, index: Val<'a>) -> Place<'a> {
        self.reaching(index, 1)
    }

    /// The fragment whose first line begins at `index`, with `pitch` items from line to line.
    pub fn load_fragment(self, ty: Ty, index: Val<'a>, pitch: u32, is_row_major: bool) -> Val<'a> {
        let (builder, defect) = (index.builder, index.builder.target.defect);
        let is_row_major = is_row_major && defect != Some(Defect::WrongFragments);
        let pitch = if defect == Some(Defect::FragmentOverrun) { 10 * pitch } else { pitch };
        let (place, load) =
            (self.fragment(ty, index, pitch, is_row_major), Builtin::LoadFragment { is_row_major });
        builder.snapshot("fragment", place.builtin(load, &[builder.u32(pitch)], ty))
    }

    /// Stores a fragment by rows.
    pub fn store_fragment(self, fragment: Val<'a>, index: Val<'a>, pitch: u32) {
        let builder = index.builder;
        let arguments = [
            fragment,
            self.fragment(fragment.ty, index, pitch, true).address(),
            builder.u32(pitch),
        ];
        builder.evaluate(builder.builtin(Builtin::StoreFragment, &arguments, Ty::Opaque));
    }

    fn fragment(self, ty: Ty, index: Val<'a>, pitch: u32, is_row_major: bool) -> Place<'a> {
        let Ty::Fragment(_, shape, role) = ty else { unreachable!("only fragments have a pitch") };
        let [rows, columns] = role.sides(shape);
        let (lines, len) = if is_row_major { (rows, columns) } else { (columns, rows) };
        index.builder.state().module.features.fragments_in_vectors |= self.element().width() > 1;
        let items = (lines - 1) * pitch + len * ty.bytes() / self.element().bytes();
        if self.element() != Ty::WORDS {
            return self.reaching(index, items);
        }
        Self { array: index.builder.fragment_view(ty.scalar()), ..self }.reaching(index, items)
    }

    /// The place at `index`, for an access of so many items from there on.
    fn reaching(self, mut index: Val<'a>, items: u32) -> Place<'a> {
        let builder = index.builder;
        if builder.target.detects_overruns && index.literal().is_none_or(|at| at + items > self.len)
        {
            let is_defective = builder.target.defect == Some(Defect::ArrayOverrun);
            let len = if is_defective { self.len.div_ceil(2) } else { self.len };
            index =
                builder.prelude("inside", &[index, builder.u32((len + 1).saturating_sub(items))]);
        }
        self.array.at(index + self.start)
    }
}

impl Builder {
    /// Declares the next storage binding.
    pub fn storage(&self, name: String, element: Ty, is_written: bool) -> Array<'_> {
        let name = self.named(name, Ty::Opaque);
        self.state().module.storage.push((Global { name: name.id, element }, is_written));
        Array { name, element }
    }

    /// Shared memory, which is this caller's until the enclosing [`Self::reusing_shared`] ends.
    ///
    /// WGSL cannot alias arrays, so there is one for each type of element, and this is part of it.
    pub fn shared(&self, element: Ty, len: u32) -> SharedArray<'_> {
        let known = self.state().module.shared.iter().position(|pair| pair.0.element == element);
        let position = known.unwrap_or_else(|| {
            let name = self.named(shared_name(element), Ty::Opaque).id;
            let shared = &mut self.state().module.shared;
            shared.push((Global { name, element }, 0));
            shared.len() - 1
        });
        let mut state = self.state();
        let in_use = state.shared_in_use.entry(element).or_default();
        let start = std::mem::replace(in_use, *in_use + len);
        let (global, whole) = &mut state.module.shared[position];
        // A driver packs the arrays as it likes, and fragments load only from multiples of 16 bytes.
        *whole = (start + len).next_multiple_of(16 / element.bytes()).max(*whole);
        let name = Val { builder: self, id: global.name, ty: Ty::Opaque };
        SharedArray { array: Array { name, element }, start, len }
    }

    /// An array of halves whose items stand for those of the shared words, until the module is SPIR-V.
    fn fragment_view(&self, of: Scalar) -> Array<'_> {
        let element = Ty::Vector(of, 4);
        let known = self.state().module.fragment_view.as_ref().map(|view| view.name);
        let id = known.unwrap_or_else(|| self.named("fragment_view".to_owned(), Ty::Opaque).id);
        self.state().module.fragment_view = Some(Global { name: id, element });
        Array { name: Val { builder: self, id, ty: Ty::Opaque }, element }
    }

    /// Frees the shared memory that `body` takes. A barrier must follow its last access to that.
    pub fn reusing_shared<T>(&self, body: impl FnOnce() -> T) -> T {
        let before = self.state().shared_in_use.clone();
        let result = body();
        self.state().shared_in_use = before;
        result
    }
}

fn shared_name(element: Ty) -> String {
    let of: Scalar = element.scalar();
    match element {
        Ty::Vector(_, width) => format!("shared_{of}x{width}"),
        Ty::Atomic(_) => format!("shared_atomic_{of}"),
        _ => format!("shared_{of}"),
    }
}
