//! Declares an operand's bindings, and the functions that load and store its elements.
//!
//! They are written after the kernel's body, since the best type for a binding depends on every
//! use of it. All work on an element's bits, and hide its width and the pages.

use std::collections::BTreeSet;

use super::scalar;
use super::shader::Code;
use crate::ir::{DType, ReduceOp};

/// How a kernel uses one operand.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub load: bool,
    pub load4: bool,
    /// Eight elements of two bytes, as they lie.
    pub load8: bool,
    pub store: bool,
    pub store4: bool,
    pub combines: Vec<ReduceOp>,
}

impl Usage {
    fn reads(&self) -> bool {
        self.load || self.load4 || self.load8
    }

    pub fn writes(&self) -> bool {
        self.store || self.store4 || !self.combines.is_empty()
    }
}

/// What one array element of the binding is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    /// This many plain words.
    Words(u64),
    Atomic,
    AtomicFloat,
}

pub struct Accessors<'a> {
    name: String,
    dtype: DType,
    usage: &'a Usage,
    unit: Unit,
    /// An expression for the number of each bound page.
    pages: Vec<String>,
    /// Elements in a page, if the buffer has several.
    page_len: Option<u64>,
    /// If overruns are detected: expressions for the number of elements, and for that of the last
    /// bound page if there are several.
    pub limits: Option<(String, Option<String>)>,
}

impl<'a> Accessors<'a> {
    pub fn new(
        operand: usize,
        dtype: DType,
        usage: &'a Usage,
        (pages, page_len): (Vec<String>, Option<u64>),
        float_atomics: bool,
    ) -> Self {
        let bytes = dtype.bytes();
        let only_adds =
            !(usage.reads() || usage.store || usage.store4) && usage.combines == [ReduceOp::Add];
        let unit = if only_adds && float_atomics && dtype == DType::F32 {
            Unit::AtomicFloat
        } else if !usage.combines.is_empty() || (usage.store && bytes < 4) {
            // WGSL has no byte stores, and the rest of the word belongs to other threads.
            Unit::Atomic
        } else if bytes == 8 {
            Unit::Words(2)
        } else if usage.load8 && !usage.writes() {
            Unit::Words(4)
        } else if (usage.load4 || usage.store4) && !usage.store {
            // A store to one component may rewrite the whole vector, so it rules this out.
            Unit::Words(bytes)
        } else {
            Unit::Words(1)
        };
        Self { name: format!("b{operand}"), dtype, usage, unit, pages, page_len, limits: None }
    }

    /// The declaration of each page's binding, less its attributes.
    pub fn declarations(&self) -> impl Iterator<Item = String> {
        let access = if self.usage.writes() { "read_write" } else { "read" };
        let unit = match self.unit {
            Unit::Words(1) => "u32".to_owned(),
            Unit::Words(count) => format!("vec{count}<u32>"),
            Unit::Atomic => "atomic<u32>".to_owned(),
            Unit::AtomicFloat => "atomic<f32>".to_owned(),
        };
        (0..self.pages.len()).map(move |page| {
            format!(
                "var<storage, {access}> {}: array<{unit}>; // {}",
                self.binding(page),
                self.dtype.name()
            )
        })
    }

    pub fn define(&self, code: &mut Code) {
        let name = &self.name;
        let bits = if self.dtype.bytes() == 8 { "vec2<u32>" } else { "u32" };
        let whole_vectors = self.unit == Unit::Words(self.dtype.bytes());
        let lanes = |each: &dyn Fn(u64) -> String| (0..4).map(each).collect::<Vec<_>>();
        if self.usage.load || (self.usage.load4 && !whole_vectors) {
            self.function(code, &format!("load_{name}(at: u32) -> {bits}"), |b| self.load(b));
        }
        if self.usage.load4 {
            let signature = format!("load4_{name}(at: u32) -> vec4<u32>");
            if whole_vectors {
                self.function(code, &signature, |b| self.load4(b));
            } else {
                let loads = lanes(&|lane| format!("load_{name}(at + {lane}u)")).join(", ");
                code.line(format!("fn {signature} {{ return vec4({loads}); }}\n"));
            }
        }
        if self.usage.load8 {
            let words = lanes(&|word| format!("i / 2u + {word}u"));
            self.function(code, &format!("load8_{name}(at: u32) -> vec4<u32>"), |b| {
                let words: Vec<_> = words.iter().map(|at| self.word(b, at)).collect();
                vec![match self.unit {
                    Unit::Words(4) => format!("return {b}[i / 8u];"),
                    _ => format!("return vec4({});", words.join(", ")),
                }]
            });
        }
        if self.usage.store || (self.usage.store4 && !whole_vectors) {
            self.function(code, &format!("store_{name}(at: u32, bits: {bits})"), |b| self.store(b));
        }
        if self.usage.store4 {
            let signature = format!("store4_{name}(at: u32, bits: vec4<u32>)");
            if whole_vectors {
                self.function(code, &signature, |b| self.store4(b));
            } else {
                let stores = lanes(&|lane| format!("store_{name}(at + {lane}u, bits[{lane}]);"));
                code.line(format!("fn {signature} {{ {} }}\n", stores.join(" ")));
            }
        }
        for combine in &self.usage.combines {
            let signature = format!("{}_into_{name}(at: u32, bits: {bits})", combine.op().name());
            self.function(code, &signature, |b| self.combine(*combine, b));
        }
    }

    fn binding(&self, page: usize) -> String {
        if self.pages.len() == 1 { self.name.clone() } else { format!("{}_{page}", self.name) }
    }

    /// A function that runs `body` on the page that holds element `at`, which is its element `i`.
    fn function(&self, code: &mut Code, signature: &str, body: impl Fn(&str) -> Vec<String>) {
        if let Some((len, _)) = &self.limits {
            let width = [("load8", 8), ("load4", 4), ("store4", 4)].into_iter();
            let width =
                width.filter(|(name, _)| signature.starts_with(name)).fold(1, |_, pair| pair.1);
            // Past its logical length, and not its buffer's, which is rounded up.
            code.open(format!("fn {}", signature.replace("(at:", "(wanted:")));
            code.line(format!("let at = inside(wanted, {len} / {width}u * {width}u);"));
        } else {
            code.open(format!("fn {signature}"));
        }
        code.line(
            self.page_len.map_or("let i = at;".to_owned(), |len| format!("let i = at % {len}u;")),
        );
        for (page, number) in self.pages.iter().enumerate() {
            let lines = body(&self.binding(page));
            match self.page_len {
                Some(len) if page + 1 < self.pages.len() => {
                    code.open(format!("if at / {len}u == {number}"));
                    lines.iter().for_each(|line| code.line(line));
                    if !signature.contains("->") {
                        code.line("return;");
                    }
                    code.close();
                }
                page_len => {
                    if let (Some(len), Some((_, Some(last)))) = (page_len, &self.limits) {
                        code.line(format!("has_overrun |= at / {len}u != {last};"));
                    }
                    lines.iter().for_each(|line| code.line(line));
                }
            }
        }
        code.close();
        code.line("");
    }

    /// The word that holds element `i`, and where in it the element starts.
    fn narrow_position(&self) -> (String, String) {
        let per_word = 4 / self.dtype.bytes();
        (format!("i / {per_word}u"), format!("((i % {per_word}u) * {}u)", 32 / per_word))
    }

    fn mask(&self) -> String {
        format!("{:#x}u", (1u64 << (8 * self.dtype.bytes())) - 1)
    }

    fn word(&self, b: &str, at: &str) -> String {
        match self.unit {
            Unit::Words(1) => format!("{b}[{at}]"),
            Unit::Words(count) => format!("{b}[({at}) / {count}u][({at}) % {count}u]"),
            Unit::Atomic | Unit::AtomicFloat => format!("atomicLoad(&{b}[{at}])"),
        }
    }

    fn load(&self, b: &str) -> Vec<String> {
        let word = |at: &str| self.word(b, at);
        let bits = match (self.dtype.bytes(), self.unit) {
            (8, Unit::Words(_)) => format!("{b}[i]"),
            (8, _) => format!("vec2({}, {})", word("2u * i"), word("2u * i + 1u")),
            (4, _) => word("i"),
            _ => {
                let (at, shift) = self.narrow_position();
                format!("({} >> {shift}) & {}", word(&at), self.mask())
            }
        };
        vec![format!("return {bits};")]
    }

    fn load4(&self, b: &str) -> Vec<String> {
        vec![match self.dtype.bytes() {
            1 => format!("return (vec4({b}[i / 4u]) >> vec4(0u, 8u, 16u, 24u)) & vec4(0xffu);"),
            2 => format!("return ({b}[i / 4u].xxyy >> vec4(0u, 16u, 0u, 16u)) & vec4(0xffffu);"),
            _ => format!("return {b}[i / 4u];"),
        }]
    }

    fn store(&self, b: &str) -> Vec<String> {
        match (self.dtype.bytes(), self.unit) {
            (_, Unit::Words(_)) => vec![format!("{b}[i] = bits;")],
            (4, _) => vec![format!("atomicStore(&{b}[i], bits);")],
            (8, _) => vec![
                format!("atomicStore(&{b}[2u * i], bits.x);"),
                format!("atomicStore(&{b}[2u * i + 1u], bits.y);"),
            ],
            _ => {
                let (at, shift) = self.narrow_position();
                vec![
                    format!("atomicAnd(&{b}[{at}], ~({} << {shift}));", self.mask()),
                    format!("atomicOr(&{b}[{at}], bits << {shift});"),
                ]
            }
        }
    }

    fn store4(&self, b: &str) -> Vec<String> {
        let packed = match self.dtype.bytes() {
            1 => "bits.x | (bits.y << 8u) | (bits.z << 16u) | (bits.w << 24u)",
            2 => "bits.xz | (bits.yw << vec2(16u))",
            _ => "bits",
        };
        vec![format!("{b}[i / 4u] = {packed};")]
    }

    fn combine(&self, combine: ReduceOp, b: &str) -> Vec<String> {
        let dtype = self.dtype;
        match (dtype, combine) {
            _ if self.unit == Unit::AtomicFloat => {
                vec![format!("atomicAdd(&{b}[i], bitcast<f32>(bits));")]
            }
            (DType::I32, ReduceOp::Add) => vec![format!("atomicAdd(&{b}[i], bits);")],
            (DType::I64, _) => vec![
                format!("let low = atomicAdd(&{b}[2u * i], bits.x);"),
                format!("atomicAdd(&{b}[2u * i + 1u], bits.y + u32(low + bits.x < low));"),
            ],
            _ => {
                let arguments = [scalar::decode(dtype, "old"), scalar::decode(dtype, "bits")];
                let result =
                    scalar::apply(combine.op(), dtype.widened(), &[&arguments[0], &arguments[1]]);
                vec![
                    format!("var old = atomicLoad(&{b}[i]);"),
                    "loop {".to_owned(),
                    format!("    let combined = {};", scalar::encode(dtype, &result)),
                    "    if combined == old { break; }".to_owned(),
                    format!("    let swap = atomicCompareExchangeWeak(&{b}[i], old, combined);"),
                    "    if swap.exchanged { break; }".to_owned(),
                    "    old = swap.old_value;".to_owned(),
                    "}".to_owned(),
                ]
            }
        }
    }
}

/// The pages to bind for an operand: none if the kernel turned out not to use it.
pub fn bound_pages(usage: &Usage, reached: BTreeSet<u32>) -> Vec<u32> {
    let used = usage.reads() || usage.writes();
    reached.into_iter().filter(|_| used).collect()
}
