//! How a size that ranges comes from the symbols, so that a plan can be played at other sizes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde::Serialize;

use super::Dim;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Min,
    Max,
    /// Rounds down. Dividing by zero gives zero.
    Div,
}

impl Arithmetic {
    /// It saturates.
    pub fn apply(self, left: i64, right: i64) -> i64 {
        match self {
            Self::Add => left.saturating_add(right),
            Self::Sub => left.saturating_sub(right),
            Self::Mul => left.saturating_mul(right),
            Self::Min => left.min(right),
            Self::Max => left.max(right),
            Self::Div if right == 0 => 0,
            Self::Div => {
                let rounded_up = left.wrapping_rem(right) != 0 && (left < 0) != (right < 0);
                left.saturating_div(right) - i64::from(rounded_up)
            }
        }
    }

    /// The least and the most that it gives for operands within these bounds.
    pub fn bounds(self, left: [i64; 2], [low, high]: [i64; 2]) -> [i64; 2] {
        // Each op is monotonic in each operand, except that a quotient jumps near a zero divisor.
        let rights = [low, high, (-1).clamp(low, high), 0.clamp(low, high), 1.clamp(low, high)];
        let rights = &rights[..if self == Self::Div { 5 } else { 2 }];
        let results = rights.iter().flat_map(|right| left.map(|left| self.apply(left, *right)));
        results.fold([i64::MAX, i64::MIN], |[low, high], each| [low.min(each), high.max(each)])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Symbol(usize),
    Join(Arithmetic, Dim, Dim),
}

/// What holds for every value that a formula can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Facts {
    pub low: i64,
    /// How many times two divides it.
    pub twos: u32,
    /// See [`Dim::is_guarded`].
    pub is_guarded: bool,
}

/// A node in its thread's table, which keeps [`Dim`] a plain value that is cheap to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Formula {
    table: u32,
    number: u32,
    pub(super) facts: Facts,
}

struct Table {
    id: u32,
    nodes: Vec<Node>,
    numbers: HashMap<Node, u32>,
}

impl Table {
    fn new() -> Self {
        static OPENED: AtomicU32 = AtomicU32::new(0);
        Self { id: OPENED.fetch_add(1, Relaxed), nodes: Vec::new(), numbers: HashMap::new() }
    }
}

thread_local! {
    static TABLE: RefCell<Table> = RefCell::new(Table::new());
}

impl Formula {
    pub(super) fn new(node: Node, facts: Facts) -> Self {
        TABLE.with_borrow_mut(|Table { id, nodes, numbers }| {
            let number = *numbers.entry(node).or_insert_with(|| {
                nodes.push(node);
                nodes.len() as u32 - 1
            });
            Self { table: *id, number, facts }
        })
    }

    pub fn node(self) -> Node {
        TABLE.with_borrow(|table| {
            assert_eq!(table.id, self.table, "a formula is read on its thread and in its scope");
            table.nodes[self.number as usize]
        })
    }
}

/// Frees, when it is dropped, the formulas that its thread made meanwhile. Those made outside any
/// scope last as long as the thread. A [`Tape`](super::Tape) keeps what must outlive one.
#[must_use]
pub struct FormulaScope {
    outer: Table,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl FormulaScope {
    pub fn open() -> Self {
        Self { outer: TABLE.replace(Table::new()), stays_on_its_thread: PhantomData }
    }
}

impl Drop for FormulaScope {
    fn drop(&mut self) {
        TABLE.with_borrow_mut(|table| std::mem::swap(table, &mut self.outer));
    }
}
