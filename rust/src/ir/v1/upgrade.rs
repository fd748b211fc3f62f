//! From version 1 to version 2.
//!
//! Version 1 states no contraction, precision or mask, so they are inferred here. Every value
//! keeps its number. It runs before validation, and so trusts nothing.

use crate::ir::{
    Attention, Body, COLUMN, Contraction, DEPTH, DType, Family, K, KEY, Kernel, Mask, Op,
    Precision, Program, ROW, ReduceOp, Size, Softmax, Store, Term, Type, Value, ValueId,
    dependents, v1, value_types,
};

pub fn upgrade(old: v1::Program) -> Result<Program, String> {
    let v1::Program { symbols, scalars, buffers, setup, .. } = old;
    let mut kernels = Vec::with_capacity(old.kernels.len());
    for (number, v1::Kernel { name, operands, body, beside }) in old.kernels.into_iter().enumerate()
    {
        let bodies: Result<Vec<_>, _> = std::iter::once(body).chain(beside).map(renamed).collect();
        let mut bodies = bodies.map_err(|why| format!("kernel {number} ({name:?}): {why}"))?;
        let dtypes: Vec<_> =
            operands.iter().map_while(|id| Some(buffers.get(*id)?.dtype)).collect();
        bodies.iter_mut().for_each(|body| infer(body, &dtypes));
        kernels.push(Kernel { name, operands, bodies, routine: None });
    }
    Ok(Program { symbols, scalars, buffers, kernels, preprocessing: setup })
}

/// The same body in the words of version 2.
fn renamed(old: v1::Body) -> Result<Body<Size>, String> {
    let family = match old.family {
        v1::Family::Map => Family::Map,
        v1::Family::Reduce => Family::Reduce,
        v1::Family::Matmul => Family::Gemm,
        v1::Family::Attention => Family::Attention,
        v1::Family::Scan => Family::Scan,
        v1::Family::Sort => Family::Sort,
    };
    let mut values = Vec::with_capacity(old.values.len());
    for (id, value) in old.values.into_iter().enumerate() {
        let miscounted = || format!("v{id} has the wrong number of arguments");
        values.push(renamed_value(value).ok_or_else(miscounted)?);
    }
    let store = |v1::Store { operand, index, value, mask, combine }| Store {
        operand,
        index,
        value,
        mask,
        atomic: combine,
    };
    let stores = old.stores.into_iter().map(store).collect();
    Ok(Body { family, axes: old.axes, values, stores, mask: Mask::default() })
}

fn renamed_value(old: v1::Value) -> Option<Value<Size>> {
    let precision = Precision::Exact;
    let contract = |axis, a, b| Value::Contract(Contraction { axis, a, b, precision });
    Some(match old {
        v1::Value::Const(dtype, bits) => Value::Const(dtype, bits),
        v1::Value::Scalar(dtype, slot) => Value::Scalar(dtype, slot),
        v1::Value::Index(index) => Value::Index(index),
        v1::Value::Load(operand, index) => Value::Load(operand, index),
        v1::Value::Cast(dtype, id) => Value::Cast(dtype, id),
        v1::Value::Bitcast(id) => Value::Bitcast(id),
        v1::Value::Apply(op, ids) => Value::Apply(op, ids),
        v1::Value::Select(test, yes, no) => Value::Select(test, yes, no),
        v1::Value::Checked(id, len) => Value::Checked(id, len),
        v1::Value::Fold(op, id) => Value::Reduce(op, id),
        v1::Value::Scan(op, id) => Value::Scan(op, id),
        v1::Value::Rank(id) => Value::Rank(id),
        v1::Value::Attend(part, ids) => match (part, &ids[..]) {
            (v1::Attend::Dot, &[a, b]) => contract(DEPTH, a, b),
            (v1::Attend::Weighted, &[a, b]) => contract(KEY, a, b),
            (v1::Attend::Peak, &[logit]) => Value::Softmax(logit, Softmax::RowMax),
            (v1::Attend::Total, &[logit]) => Value::Softmax(logit, Softmax::RowSum),
            (v1::Attend::Softened, &[logit, b]) => {
                Value::Softmax(logit, Softmax::Contract { b, precision, factor: None })
            }
            _ => return None,
        },
    })
}

/// A body whose values do not fit together stays as it is, for validation to say why.
fn infer(body: &mut Body<Size>, operands: &[DType]) {
    if !matches!(body.family, Family::Gemm | Family::Attention) {
        return;
    }
    let Ok(types) = value_types(&body.values, operands) else { return };
    if body.family == Family::Gemm {
        find_contractions(&mut body.values, &types);
    } else {
        merge_repeated_outputs(&mut body.values);
        body.mask = take_mask(&mut body.values, &types).unwrap_or_default();
    }
    state_precisions(&mut body.values, operands);
}

/// Each `f32` sum of a row's value times a column's is a contraction, unless another reduction
/// reads it: then it is a prologue, such as a norm.
fn find_contractions(values: &mut [Value<Size>], types: &[Type]) {
    let [by_row, by_column] = [ROW, COLUMN].map(|axis| dependents(values, axis, false));
    let mut is_prologue = vec![false; values.len()];
    for id in (0..values.len()).rev() {
        if is_prologue[id] || values[id].is_reduction() {
            values[id].arguments().into_iter().for_each(|read| is_prologue[read] = true);
        }
        if let Value::Reduce(ReduceOp::Add, product) = values[id]
            && let Value::Apply(Op::Mul, pair) = &values[product]
            && (types[id], is_prologue[id]) == (Type::F32, false)
            && let Some((a, b)) = [(pair[0], pair[1]), (pair[1], pair[0])]
                .into_iter()
                .find(|(a, b)| !by_column[*a] && !by_row[*b])
        {
            let precision = Precision::Exact;
            values[id] = Value::Contract(Contraction { axis: K, a, b, precision });
        }
    }
}

/// Version 1 lets a softmax list its one contraction several times.
fn merge_repeated_outputs(values: &mut [Value<Size>]) {
    let is_output = |value: &_| matches!(value, Value::Softmax(_, Softmax::Contract { .. }));
    let Some(first) = values.iter().position(is_output) else { return };
    for id in first + 1..values.len() {
        if values[id] == values[first] {
            values[id] = Value::Cast(DType::F32, first);
        }
    }
}

/// A weight's outermost select is a mask if it hides keys by a condition that reads no score.
fn take_mask(values: &mut [Value<Size>], types: &[Type]) -> Option<Mask> {
    let Attention { outputs, logit, .. } = Attention::of(values)?;
    let weight = logit.or_else(|| Some(outputs.first()?.1.a))?;
    let Value::Select(keep, unmasked, hidden) = values[weight] else { return None };
    let nothing = if logit.is_some() { f32::NEG_INFINITY } else { 0.0 };
    let mut reads_score = Vec::with_capacity(values.len());
    for value in &*values {
        let reads = value.arguments().iter().any(|id| reads_score[*id]);
        reads_score.push(reads || value.is_reduction());
    }
    if values[hidden] != Value::Const(DType::F32, nothing.to_bits().into())
        || reads_score[keep]
        || outputs.iter().any(|(_, output)| output.a != weight)
    {
        return None;
    }
    for value in values.iter_mut().filter(|value| value.is_over_keys()) {
        if let Value::Softmax(a, _) | Value::Contract(Contraction { a, .. }) = value {
            *a = unmasked;
        }
    }
    Some(as_bound(values, keep, types).unwrap_or(Mask { keep: Some(keep), ..Mask::default() }))
}

/// The mask that `keep` is, if it compares the key's number with a bound of the row's.
fn as_bound(values: &[Value<Size>], keep: ValueId, types: &[Type]) -> Option<Mask> {
    let Value::Apply(Op::Le, sides) = &values[keep] else { return None };
    let is_key = |id: ValueId| {
        matches!(&values[id], Value::Index(index)
            if index.offset == Size::Const(0) && index.terms == [(Size::Const(1), Term::Axis(KEY))])
    };
    let by_key = dependents(values, KEY, true);
    let bound =
        |id: ValueId, other| (is_key(other) && !by_key[id] && types[id] == Type::I32).then_some(id);
    let (first, last) = (bound(sides[0], sides[1]), bound(sides[1], sides[0]));
    first.or(last).map(|_| Mask { first, last, keep: None })
}

/// A contraction may round to a dtype that both its operands have already, which changes nothing.
/// The weights of a softmax may be rounded as its queries, keys and values are.
fn state_precisions(values: &mut [Value<Size>], operands: &[DType]) {
    for (dtype, narrow) in [(DType::Bf16, Precision::Bf16), (DType::F16, Precision::F16)] {
        let mut is_narrow: Vec<bool> = Vec::with_capacity(values.len());
        let mut are_scores_narrow = true;
        for value in &mut *values {
            is_narrow.push(match value {
                Value::Load(operand, _) => operands[*operand] == dtype,
                Value::Cast(to, _) => *to == dtype,
                Value::Const(DType::F32, 0) => true,
                Value::Select(_, yes, no) => is_narrow[*yes] && is_narrow[*no],
                _ => false,
            });
            match value {
                Value::Contract(found) if is_narrow[found.a] && is_narrow[found.b] => {
                    found.precision = narrow;
                }
                Value::Contract(_) => are_scores_narrow = false,
                Value::Softmax(_, Softmax::Contract { b, precision, .. })
                    if are_scores_narrow && is_narrow[*b] =>
                {
                    *precision = narrow;
                }
                _ => {}
            }
        }
    }
}
