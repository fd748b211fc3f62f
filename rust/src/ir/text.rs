//! The readable form of a program, for debugging and for tests.

use std::fmt::{Display, Formatter, Result};

use super::{
    DType, Index, Kernel, Mask, Precision, Program, Size, Softmax, Store, Term, Value, ValueId,
};

fn joined<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

impl Display for Size {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Const(value) => write!(f, "{value}"),
            Self::Symbol(id) => write!(f, "s{id}"),
            Self::Add(parts) => write!(f, "({})", joined(parts, " + ")),
            Self::Mul(parts) => write!(f, "{}", joined(parts, "*")),
            Self::Min(parts) => write!(f, "min({})", joined(parts, ", ")),
            Self::Max(parts) => write!(f, "max({})", joined(parts, ", ")),
            Self::Div(top, bottom) => write!(f, "div({top}, {bottom})"),
        }
    }
}

impl Display for Index<Size> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let mut parts = Vec::new();
        for (stride, term) in &self.terms {
            let term = match term {
                Term::Axis(axis) => format!("i{axis}"),
                Term::Div(index, by) => format!("div({index}, {by})"),
                Term::Mod(index, by) => format!("mod({index}, {by})"),
                Term::Within(index, len) => format!("within({index}, {len})"),
                Term::Value(id, len) => format!("clamp(v{id}, {len})"),
            };
            parts.push(if *stride == Size::Const(1) { term } else { format!("{stride}*{term}") });
        }
        if parts.is_empty() || self.offset != Size::Const(0) {
            parts.push(self.offset.to_string());
        }
        f.write_str(&parts.join(" + "))
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter) -> Result {
        for (id, name) in self.symbols.iter().enumerate() {
            writeln!(f, "symbol s{id}  # {name}")?;
        }
        for (id, buffer) in self.buffers.iter().enumerate() {
            let role = format!("{:?}", buffer.role).to_lowercase();
            writeln!(
                f,
                "{role} b{id}: {}[{}]  # {}",
                buffer.dtype.name(),
                buffer.len,
                buffer.name
            )?;
        }
        if self.preprocessing > 0 {
            writeln!(f, "preprocessing: the first {} kernels", self.preprocessing)?;
        }
        self.kernels.iter().try_for_each(|kernel| kernel.fmt(f))
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> Result {
        if let Some(routine) = &self.routine {
            let operands = joined(self.operands.iter().map(|id| format!("b{id}")), ", ");
            let attributes = joined(&routine.attributes, ", ");
            writeln!(f, "routine {} [{attributes}]: {operands}  # {}", routine.name, self.name)?;
        }
        for (number, body) in self.bodies.iter().enumerate() {
            let family = format!("{:?}", body.family).to_lowercase();
            write!(
                f,
                "{}{family} [{}]:",
                if number > 0 { "and " } else { "" },
                joined(&body.axes, ", ")
            )?;
            if number > 0 { writeln!(f) } else { writeln!(f, "  # {}", self.name) }?;
            for (id, value) in body.values.iter().enumerate() {
                writeln!(f, "  v{id} = {}", self.value_text(value))?;
            }
            if body.mask != Mask::default() {
                writeln!(f, "  mask {}", body.mask)?;
            }
            for Store { operand, index, value, mask, atomic } in &body.stores {
                let how = atomic.map_or("", |op| op.op().name());
                let mask = mask.map_or(String::new(), |mask| format!(" if v{mask}"));
                writeln!(f, "  b{}[{index}] {how}= v{value}{mask}", self.operands[*operand])?;
            }
        }
        Ok(())
    }
}

impl Display for Mask {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let parts = [("first", self.first), ("last", self.last), ("keep", self.keep)];
        let given = parts.into_iter().filter_map(|(name, id)| Some(format!("{name} v{}", id?)));
        f.write_str(&joined(given, ", "))
    }
}

fn contraction(name: &str, arguments: &[ValueId], precision: Precision) -> String {
    let arguments = joined(arguments.iter().map(|id| format!("v{id}")), ", ");
    format!("{name}({arguments}, {})", format!("{precision:?}").to_lowercase())
}

impl Kernel {
    fn value_text(&self, value: &Value<Size>) -> String {
        let name = match value {
            Value::Const(DType::F32, bits) => return format!("{:?}", f32::from_bits(*bits as u32)),
            Value::Const(DType::I32, bits) => return (*bits as i32).to_string(),
            Value::Const(dtype, bits) => return format!("{} {bits:#x}", dtype.name()),
            Value::Scalar(dtype, slot) => return format!("{} scalar {slot}", dtype.name()),
            Value::Index(index) => return index.to_string(),
            Value::Load(operand, index) => return format!("b{}[{index}]", self.operands[*operand]),
            Value::Checked(id, len) => return format!("checked(v{id}, {len})"),
            Value::Cast(dtype, _) => dtype.name(),
            Value::Bitcast(_) => "bitcast".to_owned(),
            Value::Unpack(field, ..) => format!("unpack_{field}"),
            Value::Dequantize(..) => "dequantize".to_owned(),
            Value::Apply(op, _) => op.name().to_owned(),
            Value::Contract(found) => {
                let name = format!("contract_i{}", found.axis);
                return contraction(&name, &value.arguments(), found.precision);
            }
            Value::Softmax(_, Softmax::Contract { precision, .. }) => {
                return contraction("softmax_contract", &value.arguments(), *precision);
            }
            Value::Softmax(_, Softmax::RowMax) => "row_max".to_owned(),
            Value::Softmax(_, Softmax::RowSum) => "row_sum".to_owned(),
            Value::Rank(_) => "rank".to_owned(),
            Value::Sorted(..) => "sorted".to_owned(),
            Value::Fourier(signal) if signal.is_real() => "real_fourier".to_owned(),
            Value::Fourier(_) => "fourier".to_owned(),
            Value::Twiddled(..) => "twiddled".to_owned(),
            Value::Histogram(_) => "histogram".to_owned(),
            Value::Select(..) => "select".to_owned(),
            Value::Reduce(op, _) => format!("reduce_{}", op.op().name()),
            Value::Scan(op, _) => format!("scan_{}", op.op().name()),
        };
        format!("{name}({})", joined(value.arguments().iter().map(|id| format!("v{id}")), ", "))
    }
}
