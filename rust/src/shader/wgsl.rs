//! Prints a module as WGSL, indented and named for people to read.

use std::collections::BTreeMap;
use std::fmt::{Display, Formatter, Result};

use super::syntax::{Definition, Expression, Id, Module, Operator, Statement};
use super::{Binding, Builder, Builtin, Scalar, Shader, Ty, prelude};
use crate::ir::Program;
use crate::target::{Defect, Target};

pub fn print(module: &Module, builder: &Builder, title: &str, threads: u32) -> Shader {
    let (target, hides_uniforms) = (&builder.target, builder.hides_uniforms);
    let link = |native_f16| prelude::link(module.prelude.iter().copied(), target, native_f16);
    let linked = link(false);
    let bindings = bindings(module, linked.contains_key("fault"));
    let widens_f16 = linked.contains_key("decode_f16");
    let text = |linked: BTreeMap<_, &prelude::Definition>, native_f16| {
        let prelude = linked.into_values().map(|each| each.text).collect();
        let entry = Entry { module, target, threads, hides_uniforms };
        format!("// {title}\n{}", Source { bindings: &bindings, prelude, entry, native_f16 })
    };
    let shared = module.shared.iter().map(|(array, len)| array.element.bytes() * len);
    Shader {
        wgsl: text(linked, false),
        wgsl_f16: (widens_f16 && target.wants_f16_variants).then(|| text(link(true), true)),
        features: module.features,
        workgroup_bytes: shared.sum(),
        bindings: bindings.into_iter().map(|(binding, _)| binding).collect(),
    }
}

/// Each binding with its declaration.
fn bindings(module: &Module, can_fault: bool) -> Vec<(Binding, String)> {
    let mut all = vec![(Binding::Parameters, "var<uniform> parameters: Parameters".to_owned())];
    if module.reads_scalars {
        let len = Program::MAX_SCALARS / 2;
        all.push((Binding::Scalars, format!("var<uniform> scalars: array<vec4<u32>, {len}>")));
    }
    if can_fault {
        all.push((Binding::Faults, "var<storage, read_write> faults: atomic<u32>".to_owned()));
    }
    all.extend(module.storage.iter().map(|&(ref array, writable)| {
        let (name, access) =
            (Text(module, array.name), if writable { "read_write" } else { "read" });
        let declaration = format!("var<storage, {access}> {name}: array<{}>", array.element);
        (Binding::Storage { writable }, declaration)
    }));
    all
}

struct Source<'a> {
    bindings: &'a [(Binding, String)],
    prelude: Vec<&'static str>,
    entry: Entry<'a>,
    native_f16: bool,
}

impl Display for Source<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let (module, features) = (self.entry.module, self.entry.module.features);
        let directives = [
            (features.float16 || features.bfloat16 || self.native_f16, "enable f16;"),
            (features.tensor_cores, "enable wgpu_cooperative_matrix;"),
            (features.float64, "enable wgpu_f64;"),
            (features.bfloat16, "alias bf16 = f16;"),
        ];
        for (_, directive) in directives.iter().filter(|(is_needed, _)| *is_needed) {
            writeln!(f, "{directive}")?;
        }
        f.write_str("struct Parameters { zero: u32")?;
        (0..module.parameters.len()).try_for_each(|number| write!(f, ", p{number}: u32"))?;
        writeln!(f, " }}\n")?;
        for (number, (_, declaration)) in self.bindings.iter().enumerate() {
            writeln!(f, "@group(0) @binding({number}) {declaration};")?;
        }
        let words = module.shared.iter().find(|(array, _)| array.element == Ty::WORDS);
        let view = module.fragment_view.as_ref().zip(words.map(|(_, len)| len));
        for (array, len) in module.shared.iter().map(|(array, len)| (array, len)).chain(view) {
            let name = Text(module, array.name);
            writeln!(f, "var<workgroup> {name}: array<{}, {len}>;", array.element)?;
        }
        writeln!(f, "var<private> zero: u32;\n")?;
        self.prelude.iter().try_for_each(|text| writeln!(f, "{text}\n"))?;
        module.functions.iter().try_for_each(|definition| function(f, module, definition))?;
        self.entry.fmt(f)
    }
}

fn function(f: &mut Formatter, module: &Module, definition: &Definition) -> Result {
    write!(f, "fn {}(", module.names[definition.name])?;
    for (number, id) in definition.arguments.iter().enumerate() {
        write!(f, "{}{}: ", if number > 0 { ", " } else { "" }, Text(module, *id))?;
        match module.ty(*id) {
            // A fragment is passed only to have an element read or set.
            ty @ Ty::Fragment(..) => write!(f, "ptr<function, {ty}>")?,
            ty => write!(f, "{ty}")?,
        }
    }
    f.write_str(") ")?;
    definition.result.iter().try_for_each(|ty| write!(f, "-> {ty} "))?;
    block(f, module, &definition.body, 0)?;
    f.write_str("\n\n")
}

struct Entry<'a> {
    module: &'a Module,
    target: &'a Target,
    threads: u32,
    hides_uniforms: bool,
}

impl Display for Entry<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        writeln!(f, "@compute @workgroup_size({})", self.threads)?;
        writeln!(f, "fn main(\n    @builtin(workgroup_id) workgroup: vec3<u32>,")?;
        if self.module.features.subgroups {
            f.write_str(&numbered_by_subgroup(self.target))?;
        } else {
            writeln!(f, "    @builtin(local_invocation_index) thread: u32,\n) {{")?;
        }
        // A grid has only one layer, but no compiler knows that.
        let from_grid = if self.hides_uniforms { " | workgroup.z" } else { "" };
        writeln!(f, "    zero = parameters.zero{from_grid};")?;
        self.module.main.iter().try_for_each(|each| statement(f, self.module, each, 1))?;
        writeln!(f, "}}")
    }
}

/// The end of an entry point's header, and a `thread` that gives the threads of a subgroup
/// neighbouring numbers. That takes full subgroups, which the adapter is probed for.
pub fn numbered_by_subgroup(target: &Target) -> String {
    let defect = if target.defect == Some(Defect::PartialSubgroups) { " / 2u" } else { "" };
    format!(
        "    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {{
    let thread = subgroup * subgroup_size + lane{defect};\n"
    )
}

fn block(f: &mut Formatter, module: &Module, body: &[Statement], depth: usize) -> Result {
    f.write_str("{\n")?;
    body.iter().try_for_each(|each| statement(f, module, each, depth + 1))?;
    write!(f, "{:1$}}}", "", 4 * depth)
}

fn statement(f: &mut Formatter, module: &Module, statement: &Statement, depth: usize) -> Result {
    let text = |id: &Id| Text(module, *id);
    write!(f, "{:1$}", "", 4 * depth)?;
    match statement {
        Statement::Let(name, value) => write!(f, "let {} = {};", text(name), text(value)),
        Statement::Var(name, value) => write!(f, "var {} = {};", text(name), text(value)),
        Statement::Assign(place, value) => write!(f, "{} = {};", text(place), text(value)),
        Statement::Evaluate(call) => write!(f, "{};", text(call)),
        Statement::If(condition, body) => {
            write!(f, "if {} ", text(condition))?;
            block(f, module, body, depth)
        }
        Statement::For { counter, start, end, step, body } => {
            let (i, start, end) = (text(counter), text(start), text(end));
            write!(f, "for (var {i} = {start}; {i} < {end}; {i} += {step}u) ")?;
            block(f, module, body, depth)
        }
        Statement::Loop(body) => f.write_str("loop ").and_then(|()| block(f, module, body, depth)),
        Statement::Break => f.write_str("break;"),
        Statement::Return(Some(value)) => write!(f, "return {};", text(value)),
        Statement::Return(None) => f.write_str("return;"),
    }?;
    f.write_str("\n")
}

struct Text<'a>(&'a Module, Id);

impl Text<'_> {
    /// Another expression, in parentheses if it binds less tightly than `tightness`.
    fn nested(&self, f: &mut Formatter, id: Id, tightness: u8) -> Result {
        let own = match self.0.expressions[id as usize].0 {
            Expression::Binary(operator, ..) => spelling(operator).1,
            _ => u8::MAX,
        };
        if own < tightness { write!(f, "({})", Text(self.0, id)) } else { Text(self.0, id).fmt(f) }
    }

    fn call(&self, f: &mut Formatter, callee: impl Display, arguments: &[Id]) -> Result {
        write!(f, "{callee}(")?;
        for (number, id) in arguments.iter().enumerate() {
            f.write_str(if number > 0 { ", " } else { "" })?;
            // A bare `<` among several arguments could open a template list.
            self.nested(f, *id, u8::from(arguments.len() > 1))?;
        }
        f.write_str(")")
    }
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let (expression, ty) = &self.0.expressions[self.1 as usize];
        match expression {
            Expression::Literal(bits) => match ty.scalar() {
                Scalar::Bool => write!(f, "{}", *bits != 0),
                Scalar::I32 => write!(f, "{}i", *bits as i32),
                Scalar::F32 => write!(f, "{:?}f", f32::from_bits(*bits)),
                _ if *bits > 1 << 28 => write!(f, "{bits:#x}u"),
                _ => write!(f, "{bits}u"),
            },
            Expression::Name(name) => f.write_str(&self.0.names[*name]),
            Expression::Thread => f.write_str("thread"),
            Expression::Workgroup => f.write_str("workgroup"),
            Expression::Parameter(number) => write!(f, "parameters.p{number}"),
            Expression::ScalarWord(number) => write!(f, "scalars[{}][{}]", number / 4, number % 4),
            Expression::Unary(symbol, id) => {
                symbol.fmt(f).and_then(|()| self.nested(f, *id, u8::MAX))
            }
            Expression::Binary(operator, left, right) => {
                // WGSL orders only sums and products; other operators take no bare operator.
                let (symbol, own) = spelling(*operator);
                let own = if own == 0 { u8::MAX - 1 } else { own };
                self.nested(f, *left, own)?;
                write!(f, " {symbol} ")?;
                self.nested(f, *right, own + 1)
            }
            Expression::Construct(parts) => self.call(f, ty, parts),
            Expression::Bitcast(id) => self.call(f, format_args!("bitcast<{ty}>"), &[*id]),
            Expression::Field(id, name) => {
                self.nested(f, *id, u8::MAX).and_then(|()| write!(f, ".{name}"))
            }
            Expression::Index(array, at) => {
                write!(f, "{}[{}]", Text(self.0, *array), Text(self.0, *at))
            }
            Expression::Builtin(which @ Builtin::LoadFragment { .. }, arguments) => {
                self.call(f, format_args!("{}<{ty}>", name(*which)), arguments)
            }
            Expression::Builtin(which, arguments) => self.call(f, name(*which), arguments),
            Expression::Prelude(name, arguments) => self.call(f, name, arguments),
            Expression::Call(name, arguments) => self.call(f, &self.0.names[*name], arguments),
        }
    }
}

/// An operator's symbol, and how tightly it binds.
fn spelling(operator: Operator) -> (&'static str, u8) {
    match operator {
        Operator::Mul => ("*", 2),
        Operator::Div => ("/", 2),
        Operator::Rem => ("%", 2),
        Operator::Add => ("+", 1),
        Operator::Sub => ("-", 1),
        Operator::And => ("&", 0),
        Operator::Or => ("|", 0),
        Operator::Xor => ("^", 0),
        Operator::Shl => ("<<", 0),
        Operator::Shr => (">>", 0),
        Operator::Eq => ("==", 0),
        Operator::Ne => ("!=", 0),
        Operator::Lt => ("<", 0),
        Operator::Le => ("<=", 0),
    }
}

fn name(builtin: Builtin) -> &'static str {
    match builtin {
        Builtin::Abs => "abs",
        Builtin::Min => "min",
        Builtin::Max => "max",
        Builtin::Clamp => "clamp",
        Builtin::Floor => "floor",
        Builtin::Ceil => "ceil",
        Builtin::Trunc => "trunc",
        Builtin::Round => "round",
        Builtin::Fma => "fma",
        Builtin::Select => "select",
        Builtin::Barrier => "workgroupBarrier",
        Builtin::UniformLoad => "workgroupUniformLoad",
        Builtin::Shuffle => "subgroupShuffle",
        Builtin::ShuffleXor => "subgroupShuffleXor",
        Builtin::AtomicLoad => "atomicLoad",
        Builtin::AtomicStore => "atomicStore",
        Builtin::AtomicAdd => "atomicAdd",
        Builtin::AtomicAnd => "atomicAnd",
        Builtin::AtomicOr => "atomicOr",
        Builtin::AtomicMin => "atomicMin",
        Builtin::AtomicMax => "atomicMax",
        Builtin::AtomicCompareExchange => "atomicCompareExchangeWeak",
        Builtin::LoadFragment { is_row_major: true } => "coopLoadT",
        Builtin::LoadFragment { is_row_major: false } => "coopLoad",
        Builtin::StoreFragment => "coopStoreT",
        Builtin::Mma => "coopMultiplyAdd",
    }
}
