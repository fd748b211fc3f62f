//! Lets a program's arguments start anywhere in their memory, as views of a tensor do.

use super::{Program, Size, Value};

impl Program {
    /// This program with one more symbol for each argument: where it starts, in elements.
    ///
    /// Only those whose `offsets` are not zero use theirs, and all such values share one shader.
    pub fn shifted(&self, offsets: &[i64]) -> Self {
        let mut program = self.clone();
        let mut starts = vec![None; self.buffers.len()];
        for ((id, buffer), &offset) in self.arguments().zip(offsets) {
            starts[id] = (offset != 0).then_some(program.symbols.len());
            program.symbols.push(format!("start of {}", buffer.name));
            shift(&mut program.buffers[id].len, starts[id]);
        }
        for kernel in &mut program.kernels {
            let start = |operand: usize| starts[kernel.operands[operand]];
            for body in &mut kernel.bodies {
                for value in &mut body.values {
                    if let Value::Load(operand, index) = value {
                        shift(&mut index.offset, start(*operand));
                    }
                }
                for store in &mut body.stores {
                    shift(&mut store.index.offset, start(store.operand));
                }
            }
        }
        program
    }
}

fn shift(size: &mut Size, symbol: Option<usize>) {
    if let Some(symbol) = symbol {
        *size = Size::Add(vec![size.clone(), Size::Symbol(symbol)]);
    }
}
