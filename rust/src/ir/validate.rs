//! Checks everything that holds whatever the sizes are: references, types and order.
//!
//! Bounds depend on the sizes, so the planner proves them for each call's sizes.

use std::collections::HashSet;

use super::{
    Body, DType, Family, Field, Index, Kernel, Mask, Program, ReduceOp, Role, Size, Store, Term,
    Type, Value, ValueId, attention, contraction, fourier,
};

const MAX_AXES: usize = 8;
const MAX_BODIES: usize = 32;

type Check<T = ()> = Result<T, String>;

fn ensure(holds: bool, otherwise: &str) -> Check {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

pub(super) fn program(program: &Program) -> Check {
    ensure(program.scalars <= Program::MAX_SCALARS, "it takes too many scalars")?;
    for buffer in &program.buffers {
        size(&buffer.len, program).map_err(|why| format!("buffer {:?}: {why}", buffer.name))?;
    }
    let mut filled: Vec<bool> = program.buffers.iter().map(|b| b.role.is_filled()).collect();
    for (number, each) in program.kernels.iter().enumerate() {
        kernel(each, program, &mut filled)
            .map_err(|why| format!("kernel {number} ({:?}): {why}", each.name))?;
    }
    preprocessing(program)
}

/// What the preprocessing kernels leave must hold for every call that brings the same arguments.
fn preprocessing(program: &Program) -> Check {
    let (preprocessing, rest) = program
        .kernels
        .split_at_checked(program.preprocessing)
        .ok_or("its preprocessing is too long")?;
    let written = |kernels: &[Kernel]| -> HashSet<usize> {
        let each = |k: &Kernel| -> Vec<_> {
            let stored = k.bodies.iter().flat_map(|b| &b.stores).map(|s| k.operands[s.operand]);
            stored.chain(k.routine.as_ref().map(|_| k.operands[0])).collect()
        };
        kernels.iter().flat_map(each).collect()
    };
    let (early, late) = (written(preprocessing), written(rest));
    let is_temporary = |id: &usize| program.buffers[*id].role == Role::Temporary;
    ensure(early.iter().all(is_temporary), "its preprocessing writes to an argument")?;
    let mut is_fixed = true;
    for kernel in preprocessing {
        for id in &kernel.operands {
            is_fixed &= !late.contains(id) && program.buffers[*id].len.evaluate(&[]).is_some();
        }
        for size in kernel.routine.iter().flat_map(|routine| &routine.attributes) {
            is_fixed &= size.evaluate(&[]).is_some();
        }
        for body in &kernel.bodies {
            body.convert(&mut |size| is_fixed &= size.evaluate(&[]).is_some());
            is_fixed &= !body.values.iter().any(|value| matches!(value, Value::Scalar(..)));
        }
    }
    ensure(is_fixed, "its preprocessing depends on a symbol, a scalar or a later kernel")
}

fn size(expression: &Size, program: &Program) -> Check {
    match expression {
        Size::Const(_) => Ok(()),
        Size::Symbol(id) => ensure(*id < program.symbols.len(), "a size names an unknown symbol"),
        Size::Div(top, bottom) => size(top, program).and(size(bottom, program)),
        Size::Add(parts) | Size::Mul(parts) | Size::Min(parts) | Size::Max(parts) => {
            ensure(!parts.is_empty(), "a size combines nothing")?;
            parts.iter().try_for_each(|part| size(part, program))
        }
    }
}

fn kernel(kernel: &Kernel, program: &Program, filled: &mut [bool]) -> Check {
    let operands = &kernel.operands;
    let mut dtypes = Vec::new();
    for (position, id) in operands.iter().enumerate() {
        ensure(!operands[..position].contains(id), "a buffer is an operand twice")?;
        dtypes.push(program.buffers.get(*id).ok_or("an operand is no buffer")?.dtype);
    }
    if let Some(routine) = &kernel.routine {
        let buffers: Vec<_> = operands.iter().map(|id| &program.buffers[*id]).collect();
        ensure(kernel.bodies.is_empty(), "it has both a routine and bodies")?;
        ensure(routine.takes(&buffers), "its routine takes other operands")?;
        ensure(operands.iter().all(|id| filled[*id]), "it reads a buffer that nothing wrote")?;
        return routine.attributes.iter().try_for_each(|each| size(each, program));
    }
    ensure((1..=MAX_BODIES).contains(&kernel.bodies.len()), "it has no body, or too many")?;
    kernel.bodies.iter().try_for_each(|each| body(each, (operands, &dtypes), program, filled))
}

fn body(
    body: &Body<Size>,
    (operands, dtypes): (&[usize], &[DType]),
    program: &Program,
    filled: &mut [bool],
) -> Check {
    let mut sizes = Ok(());
    body.convert(&mut |each| sizes = sizes.clone().and(size(each, program)));
    sizes?;

    let types = value_types(&body.values, dtypes)?;
    family(body)?;
    for value in &body.values {
        value.index().map_or(Ok(()), |each| index(each, body, &types))?;
        match value {
            Value::Scalar(_, slot) => ensure(*slot < program.scalars, "a scalar is unknown")?,
            Value::Load(operand, _) => {
                ensure(filled[operands[*operand]], "it reads a buffer that nothing wrote")?;
            }
            _ => {}
        }
    }
    for each in &body.stores {
        store(each, *dtypes.get(each.operand).ok_or("a store names no operand")?, &types)?;
        index(&each.index, body, &types)?;
        let buffer = operands[each.operand];
        ensure(program.buffers[buffer].role.is_writable(), "it writes to an input or a weight")?;
        filled[buffer] = true;
    }
    match body.family {
        Family::Attention => ensure(
            attention::is_attention(body, &types),
            "its contractions and mask do not form attention",
        ),
        _ if body.mask != Mask::default() => Err("its family does not allow a mask".to_owned()),
        Family::Fourier => {
            ensure(fourier::is_fourier(body), "it has no single transform of a valid length")
        }
        Family::Gemm => ensure(contraction::is_gemm(body), "its contractions do not form a GEMM"),
        _ => Ok(()),
    }
}

fn family(body: &Body<Size>) -> Check {
    let axes = match body.family {
        Family::Gemm => 4..=4,
        Family::Attention => 5..=5,
        _ => 1..=MAX_AXES,
    };
    ensure(axes.contains(&body.axes.len()), "its family has another number of axes")?;
    let mut after_scan: Vec<bool> = Vec::new();
    for value in &body.values {
        let reads_scan = value.arguments().iter().any(|id| after_scan[*id]);
        let allowed = match value {
            Value::Reduce(..) => matches!(body.family, Family::Reduce | Family::Gemm),
            Value::Scan(..) => body.family == Family::Scan && !reads_scan,
            Value::Rank(_) | Value::Sorted(..) => body.family == Family::Sort && !reads_scan,
            Value::Contract(_) => matches!(body.family, Family::Gemm | Family::Attention),
            Value::Fourier(_) => body.family == Family::Fourier,
            Value::Softmax(..) => body.family == Family::Attention,
            _ => true,
        };
        ensure(allowed, "its family does not allow one of its reductions, scans or ranks")?;
        after_scan.push(reads_scan || value.mixes_row());
    }
    Ok(())
}

fn index(index: &Index<Size>, body: &Body<Size>, types: &[Type]) -> Check {
    index.leaves().into_iter().try_for_each(|leaf| match leaf {
        Term::Axis(axis) => ensure(*axis < body.axes.len(), "an index names an unknown axis"),
        Term::Value(id, _) => ensure(types.get(*id) == Some(&Type::I32), "an index is no i32"),
        _ => Ok(()),
    })
}

fn store(store: &Store<Size>, dtype: DType, types: &[Type]) -> Check {
    ensure(types.get(store.value) == Some(&dtype.widened()), "a store has the wrong type")?;
    ensure(store.mask.is_none_or(|id| types.get(id) == Some(&Type::Bool)), "a mask is no bool")?;
    // Atomics are 32 bits wide, and only a sum can carry from one word to the next.
    let atomic = match (store.atomic, dtype) {
        (None, _) | (Some(ReduceOp::Add), DType::I64) => true,
        (Some(_), dtype) => matches!(dtype, DType::I32 | DType::F32),
    };
    ensure(atomic, "a store cannot be atomic in that dtype")
}

/// The type of each value, given the dtype of each operand.
pub fn value_types<S>(values: &[Value<S>], operands: &[DType]) -> Check<Vec<Type>> {
    let mut types = Vec::with_capacity(values.len());
    for (id, value) in values.iter().enumerate() {
        types.push(value_type(value, &types, operands).map_err(|why| format!("v{id} {why}"))?);
    }
    Ok(types)
}

fn value_type<S>(value: &Value<S>, earlier: &[Type], operands: &[DType]) -> Check<Type> {
    ensure(value.arguments().iter().all(|id| *id < earlier.len()), "reads a later value")?;
    let of = |id: &ValueId| earlier[*id];
    let found = match value {
        Value::Const(dtype, _) | Value::Scalar(dtype, _) | Value::Cast(dtype, _) => {
            Some(dtype.widened())
        }
        Value::Index(_) => Some(Type::I32),
        Value::Load(operand, _) => {
            Some(operands.get(*operand).ok_or("names no operand")?.widened())
        }
        Value::Bitcast(id) => match of(id) {
            Type::F32 => Some(Type::I32),
            Type::I32 => Some(Type::F32),
            Type::F64 => Some(Type::I64),
            Type::I64 => Some(Type::F64),
            Type::Bool => None,
        },
        Value::Apply(op, ids) => {
            ensure(ids.len() == op.arity(), "has the wrong number of arguments")?;
            let first = of(&ids[0]);
            let fits = op.types().contains(&first) && ids.iter().all(|id| of(id) == first);
            fits.then(|| op.result(first))
        }
        Value::Unpack(field, word, shift) => {
            ensure(
                (1..=Field::MOST_BITS).contains(&field.bits()),
                "has a field of no known width",
            )?;
            (of(word) == Type::I32 && of(shift) == Type::I32).then_some(Type::F32)
        }
        Value::Contract(_) | Value::Softmax(..) | Value::Dequantize(..) => {
            value.arguments().iter().all(|id| of(id) == Type::F32).then_some(Type::F32)
        }
        Value::Select(test, yes, no) => {
            (of(test) == Type::Bool && of(yes) == of(no)).then(|| of(yes))
        }
        Value::Fourier(signal) => (of(&signal.value()) == Type::F32).then_some(Type::F32),
        Value::Twiddled(id, ..) => (of(id) == Type::F32).then_some(Type::F32),
        Value::Sorted(key, id) => matches!(of(key), Type::I32 | Type::I64).then(|| of(id)),
        Value::Checked(id, _) | Value::Rank(id) | Value::Histogram(id) => {
            matches!(of(id), Type::I32 | Type::I64).then_some(Type::I32)
        }
        Value::Reduce(_, id) | Value::Scan(_, id) => (of(id) != Type::Bool).then(|| of(id)),
    };
    found.ok_or_else(|| "has arguments of the wrong type".to_owned())
}
