//! Lets a program's arguments start anywhere in their memory, as views of a tensor do.

use super::{Program, Size, Value};

impl Program {
    /// This program and its symbols, for arguments that start at `offsets`, in elements.
    ///
    /// Each offset other than zero becomes a symbol, so that all its values share one shader.
    pub fn shifted(&self, symbols: &[i64], offsets: &[i64]) -> (Self, Vec<i64>) {
        let (mut program, mut symbols) = (self.clone(), symbols.to_vec());
        let mut starts = vec![None; self.buffers.len()];
        for ((id, buffer), &offset) in self.arguments().zip(offsets).filter(|pair| *pair.1 != 0) {
            starts[id] = Some(symbols.len());
            symbols.push(offset);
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
        (program, symbols)
    }
}

fn shift(size: &mut Size, symbol: Option<usize>) {
    if let Some(symbol) = symbol {
        *size = Size::Add(vec![size.clone(), Size::Symbol(symbol)]);
    }
}
