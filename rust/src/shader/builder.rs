//! Records a module's statements in order, in nested blocks.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;

use super::syntax::{Definition, Expression, Id, Module, Statement};
use super::{Builtin, Place, Scalar, Shader, Ty, Val, prelude, wgsl};
use crate::ir::Dim;
use crate::target::Target;

pub struct Builder {
    pub target: Target,
    /// No value comes from uniforms alone, since `opaque` takes its zero from the grid too.
    pub hides_uniforms: bool,
    state: RefCell<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub module: Module,
    /// How much of each workgroup array is in use.
    pub shared_in_use: HashMap<Ty, u32>,
    interned: HashMap<(Expression, Ty), Id>,
    names_given: HashMap<&'static str, usize>,
    stubs: HashMap<&'static str, Function>,
    /// The open blocks, outermost first.
    blocks: Vec<Block>,
}

#[derive(Default)]
struct Block {
    statements: Vec<Statement>,
    /// The name of each expression that was bound here.
    bound: HashMap<Id, Id>,
}

/// A function of the module. It may be called before [`Builder::define`] gives it a body.
#[derive(Clone, Copy)]
pub struct Function {
    name: usize,
    result: Option<Ty>,
}

impl Builder {
    pub fn new(target: &Target, hides_uniforms: bool) -> Self {
        let state = State { blocks: vec![Block::default()], ..State::default() };
        Self { target: target.clone(), hides_uniforms, state: RefCell::new(state) }
    }

    /// The shader for workgroups of `threads`, and the dynamic sizes that its parameters hold.
    pub fn finish(&self, title: &str, threads: u32) -> (Shader, Vec<Dim>) {
        if self.target.detects_overruns {
            self.evaluate(self.prelude("report_overruns", &[]));
        }
        let mut state = self.state.take();
        state.module.main = state.blocks.swap_remove(0).statements;
        (wgsl::print(&state.module, self, title, threads), state.module.parameters)
    }

    pub(super) fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    pub(super) fn intern(&self, expression: Expression, ty: Ty) -> Val<'_> {
        let State { module, interned, .. } = &mut *self.state();
        let id = *interned.entry((expression, ty)).or_insert_with_key(|node| {
            record_features(module, ty);
            module.expressions.push(node.clone());
            module.expressions.len() as Id - 1
        });
        Val { builder: self, id, ty }
    }

    pub(super) fn named(&self, name: String, ty: Ty) -> Val<'_> {
        self.state().module.names.push(name);
        let position = self.state().module.names.len() - 1;
        self.intern(Expression::Name(position), ty)
    }

    /// A name that starts with `hint` and is used nowhere else.
    fn fresh(&self, hint: &'static str, ty: Ty) -> Val<'_> {
        let number = *self.state().names_given.entry(hint).and_modify(|n| *n += 1).or_insert(0);
        self.named(format!("{hint}{number}"), ty)
    }

    /// Whether the hardware may round to bfloat16. Only a shader that has that type already can.
    pub fn rounds_bfloat16(&self) -> bool {
        self.target.tensor_cores.is_some_and(|cores| cores.rounds_bfloat16)
            && self.state().module.features.bfloat16
    }

    pub fn uses_tensor_cores(&self) -> bool {
        self.state().module.features.tensor_cores
    }

    pub fn u32(&self, value: u32) -> Val<'_> {
        self.intern(Expression::Literal(value), Ty::U32)
    }

    pub fn i32(&self, value: i32) -> Val<'_> {
        self.intern(Expression::Literal(value as u32), Ty::I32)
    }

    /// It must be finite.
    pub fn f32(&self, value: f32) -> Val<'_> {
        self.intern(Expression::Literal(value.to_bits()), Ty::F32)
    }

    pub fn bool(&self, value: bool) -> Val<'_> {
        self.intern(Expression::Literal(value.into()), Ty::BOOL)
    }

    pub fn zero(&self, ty: Ty) -> Val<'_> {
        self.intern(Expression::Construct(Vec::new()), ty)
    }

    pub fn thread(&self) -> Val<'_> {
        self.intern(Expression::Thread, Ty::U32)
    }

    pub fn workgroup(&self) -> Val<'_> {
        self.intern(Expression::Workgroup, Ty::Vector(Scalar::U32, 3))
    }

    /// A literal for a fixed size, and a parameter for a dynamic one.
    pub fn size(&self, dim: Dim) -> Val<'_> {
        if dim.is_fixed() {
            return self.u32(dim.value as u32);
        }
        let position = {
            let parameters = &mut self.state().module.parameters;
            parameters.iter().position(|seen| *seen == dim).unwrap_or_else(|| {
                parameters.push(dim);
                parameters.len() - 1
            })
        };
        self.intern(Expression::Parameter(position), Ty::U32)
    }

    /// A word of the call's scalars, each of which has two.
    pub fn scalar_word(&self, number: usize) -> Val<'_> {
        self.state().module.reads_scalars = true;
        self.intern(Expression::ScalarWord(number), Ty::U32)
    }

    pub(super) fn builtin(&self, which: Builtin, arguments: &[Val], result: Ty) -> Val<'_> {
        self.intern(Expression::Builtin(which, ids(arguments)), result)
    }

    /// A call of a function of the prelude.
    pub fn prelude(&self, name: &str, arguments: &[Val]) -> Val<'_> {
        let signature = prelude::signature(name);
        let types = arguments.iter().map(|argument| argument.ty);
        debug_assert!(types.eq(signature.arguments.iter().copied()), "arguments of {name}");
        self.state().module.prelude.insert(signature.name);
        self.intern(Expression::Prelude(signature.name, ids(arguments)), signature.result)
    }

    pub fn declare(&self, name: String, result: Option<Ty>) -> Function {
        let names = &mut self.state().module.names;
        names.push(name);
        Function { name: names.len() - 1, result }
    }

    /// `body` gets the arguments, and returns by itself.
    pub fn define<'a>(
        &'a self,
        function: Function,
        arguments: &[(&str, Ty)],
        body: impl FnOnce(&[Val<'a>]),
    ) {
        let arguments: Vec<_> =
            arguments.iter().map(|(name, ty)| self.named((*name).to_owned(), *ty)).collect();
        // A function sees none of the entry point's names.
        let outer = std::mem::take(&mut self.state().blocks);
        let body = self.block(|| body(&arguments));
        let Function { name, result } = function;
        let mut state = self.state();
        state.module.functions.push(Definition { name, arguments: ids(&arguments), result, body });
        state.blocks = outer;
    }

    /// A function of a fragment, an element's number, and a value unless it has a `result`.
    pub(super) fn stub(&self, name: &'static str, fragment: Ty, result: Option<Ty>) -> Function {
        if let Some(known) = self.state().stubs.get(name) {
            return *known;
        }
        let stub = self.declare(name.to_owned(), result);
        let arguments = [("m", fragment), ("i", Ty::U32), ("x", Ty::Scalar(fragment.scalar()))];
        let arguments = &arguments[..3 - usize::from(result.is_some())];
        self.define(stub, arguments, |_| self.leave(result.map(|ty| self.zero(ty))));
        self.state().stubs.insert(name, stub);
        stub
    }

    pub fn call(&self, function: Function, arguments: &[Val]) -> Val<'_> {
        let call = Expression::Call(function.name, ids(arguments));
        self.intern(call, function.result.unwrap_or(Ty::Opaque))
    }

    pub(super) fn push(&self, statement: Statement) {
        self.state().blocks.last_mut().expect("a block is open").statements.push(statement);
    }

    fn block(&self, body: impl FnOnce()) -> Vec<Statement> {
        self.state().blocks.push(Block::default());
        body();
        self.state().blocks.pop().expect("it was just opened").statements
    }

    pub(super) fn bind<'a>(&'a self, hint: &'static str, value: Val<'a>) -> Val<'a> {
        let known =
            self.state().blocks.iter().find_map(|block| block.bound.get(&value.id).copied());
        if let Some(id) = known {
            return Val { id, ..value };
        }
        let name = self.snapshot(hint, value);
        self.state().blocks.last_mut().expect("a block is open").bound.insert(value.id, name.id);
        name
    }

    /// Has `name` stand for `value` in the rest of this block, which then does not compute it.
    pub fn alias(&self, value: Val, name: Val) {
        self.state().blocks.last_mut().expect("a block is open").bound.insert(value.id, name.id);
    }

    pub(super) fn snapshot(&self, hint: &'static str, value: Val) -> Val<'_> {
        let name = self.fresh(hint, value.ty);
        self.push(Statement::Let(name.id, value.id));
        name
    }

    pub fn var(&self, hint: &'static str, initial: Val) -> Place<'_> {
        let name = self.fresh(hint, initial.ty);
        self.push(Statement::Var(name.id, initial.id));
        Place(name)
    }

    /// Runs a call for its effect.
    pub fn evaluate(&self, call: Val) {
        self.push(Statement::Evaluate(call.id));
    }

    /// Waits for the workgroup, and orders its accesses to shared memory.
    pub fn barrier(&self) {
        self.evaluate(self.builtin(Builtin::Barrier, &[], Ty::Opaque));
    }

    pub fn when(&self, condition: Val, body: impl FnOnce()) {
        match condition.literal() {
            Some(0) => {}
            Some(_) => body(),
            None => self.push(Statement::If(condition.id, self.block(body))),
        }
    }

    /// For a condition that is the same in all threads. naga doubts that of any that reads a loop's
    /// counter, and refuses fragments under it, but it does not follow a `break`.
    pub fn when_uniform(&self, condition: Val, body: impl FnOnce()) {
        if condition.literal().is_some() || !self.uses_tensor_cores() {
            return self.when(condition, body);
        }
        self.repeat(|| {
            self.break_if(!condition);
            body();
            self.push(Statement::Break);
        });
    }

    /// A loop whose counter goes from `start` to before `end`.
    pub fn count<'a>(&'a self, [start, end]: [Val; 2], step: u32, body: impl FnOnce(Val<'a>)) {
        let counter = self.fresh("start", Ty::U32);
        // The counter is constant within a round, so it needs no snapshot.
        let body = self.block(|| body(counter));
        self.push(Statement::For { counter: counter.id, start: start.id, end: end.id, step, body });
    }

    /// A loop that only [`Self::break_if`] ends.
    pub fn repeat(&self, body: impl FnOnce()) {
        self.push(Statement::Loop(self.block(body)));
    }

    pub fn break_if(&self, condition: Val) {
        self.when(condition, || self.push(Statement::Break));
    }

    pub fn leave(&self, result: Option<Val>) {
        self.push(Statement::Return(result.map(|value| value.id)));
    }
}

pub(super) fn ids(values: &[Val]) -> Vec<Id> {
    values.iter().map(|value| value.id).collect()
}

fn record_features(module: &mut Module, ty: Ty) {
    let features = &mut module.features;
    if ty == Ty::Opaque {
        return;
    }
    features.float16 |= ty.scalar() == Scalar::F16;
    features.bfloat16 |= ty.scalar() == Scalar::Bf16;
    features.float64 |= ty.scalar() == Scalar::F64;
    features.float_atomics |= ty == Ty::Atomic(Scalar::F32);
    if let Ty::Fragment(_, shape, _) = ty {
        (features.tensor_cores, features.subgroups) = (true, true);
        features.oblong_fragments = (shape != [shape[0]; 3]).then_some(shape);
    }
}
