//! Formulas as a flat list of steps, which is quick to evaluate and outlives their scope.

use std::collections::HashMap;

use super::{Arithmetic, Dim, Formula, Node};

/// Where a size is found once its tape has been evaluated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Const(i64),
    /// The result of the step with this number.
    Result(usize),
}

impl Cell {
    pub fn read(self, results: &[i64]) -> i64 {
        match self {
            Self::Const(value) => value,
            Self::Result(number) => results[number],
        }
    }
}

#[derive(Debug)]
enum Step {
    Symbol(usize),
    Join(Arithmetic, Cell, Cell),
}

#[derive(Debug, Default)]
pub struct Tape {
    steps: Vec<Step>,
    numbers: HashMap<Formula, usize>,
}

impl Tape {
    /// Adds the steps that `dim` needs. It does not recurse, since a sum may have any length.
    pub fn add(&mut self, dim: Dim) -> Cell {
        let mut open: Vec<Formula> = self.find(dim).err().into_iter().collect();
        while let Some(&formula) = open.last() {
            let step = match formula.node() {
                Node::Symbol(id) => Ok(Step::Symbol(id)),
                Node::Join(op, left, right) => {
                    self.find(left).and_then(|left| Ok(Step::Join(op, left, self.find(right)?)))
                }
            };
            match step {
                Ok(step) => {
                    self.numbers.insert(formula, self.steps.len());
                    self.steps.push(step);
                    open.pop();
                }
                Err(missing) => open.push(missing),
            }
        }
        self.find(dim).expect("it was just added")
    }

    fn find(&self, dim: Dim) -> Result<Cell, Formula> {
        let Some(formula) = dim.formula() else { return Ok(Cell::Const(dim.value)) };
        self.numbers.get(&formula).map(|number| Cell::Result(*number)).ok_or(formula)
    }

    /// The result of each step, or `None` if a divisor is zero.
    pub fn evaluate(&self, symbols: &[i64]) -> Option<Vec<i64>> {
        let mut results = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            results.push(match *step {
                Step::Symbol(id) => symbols[id],
                Step::Join(Arithmetic::Div, _, by) if by.read(&results) == 0 => return None,
                Step::Join(op, left, right) => op.apply(left.read(&results), right.read(&results)),
            });
        }
        Some(results)
    }
}
