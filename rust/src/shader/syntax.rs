//! A module as data: what the builder records, and the printer reads.

use std::collections::BTreeSet;

use super::{Features, Ty};
use crate::ir::Dim;

/// An expression's position in [`Module::expressions`]. Equal expressions have one.
pub type Id = u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expression {
    /// The bits of a scalar.
    Literal(u32),
    /// A position in [`Module::names`].
    Name(usize),
    /// The thread's number in its workgroup.
    Thread,
    /// The workgroup's place in the grid.
    Workgroup,
    /// A position in [`Module::parameters`].
    Parameter(usize),
    /// One of the words of the call's scalars.
    ScalarWord(usize),
    /// `!`, `~`, `-` or `&`.
    Unary(char, Id),
    Binary(Operator, Id, Id),
    /// A conversion, a vector, or with no arguments a zero.
    Construct(Vec<Id>),
    Bitcast(Id),
    Field(Id, &'static str),
    Index(Id, Id),
    Builtin(Builtin, Vec<Id>),
    Prelude(&'static str, Vec<Id>),
    /// A function of the module, by its name's position.
    Call(usize, Vec<Id>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    Abs,
    Min,
    Max,
    Clamp,
    Floor,
    Ceil,
    Trunc,
    Round,
    Fma,
    Select,
    Barrier,
    UniformLoad,
    Shuffle,
    ShuffleXor,
    AtomicLoad,
    AtomicStore,
    AtomicAdd,
    AtomicAnd,
    AtomicOr,
    AtomicMin,
    AtomicMax,
    AtomicCompareExchange,
    LoadFragment {
        is_row_major: bool,
    },
    /// By rows.
    StoreFragment,
    /// `A · B + accumulator`, of fragments.
    Mma,
}

#[derive(Debug)]
pub enum Statement {
    Let(Id, Id),
    Var(Id, Id),
    Assign(Id, Id),
    Evaluate(Id),
    If(Id, Vec<Statement>),
    For { counter: Id, start: Id, end: Id, step: u32, body: Vec<Statement> },
    Loop(Vec<Statement>),
    Break,
    Return(Option<Id>),
}

#[derive(Debug)]
pub struct Definition {
    pub name: usize,
    pub arguments: Vec<Id>,
    pub result: Option<Ty>,
    pub body: Vec<Statement>,
}

/// A module-scope array.
#[derive(Debug)]
pub struct Global {
    pub name: Id,
    pub element: Ty,
}

#[derive(Debug, Default)]
pub struct Module {
    pub expressions: Vec<(Expression, Ty)>,
    pub names: Vec<String>,
    pub features: Features,
    /// The prelude's functions that it calls itself.
    pub prelude: BTreeSet<&'static str>,
    /// The dynamic sizes that it reads.
    pub parameters: Vec<Dim>,
    pub reads_scalars: bool,
    /// Each binding, and whether it is written.
    pub storage: Vec<(Global, bool)>,
    /// One workgroup array for each type of element, with its length.
    pub shared: Vec<(Global, u32)>,
    /// Through it, fragments load from the shared words. It takes no memory.
    pub fragment_view: Option<Global>,
    pub functions: Vec<Definition>,
    pub main: Vec<Statement>,
}

impl Module {
    pub fn ty(&self, id: Id) -> Ty {
        self.expressions[id as usize].1
    }
}
