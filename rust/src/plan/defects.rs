//! What other drivers get wrong, written into our own shaders so that tests can try the guards.

use crate::target::Defect;

const LOOSE_F32: &str = "let bits = bitcast<u32>(a / b); \
    let is_usual = (bits & 0x7fffffffu) - 0x1000000u < 0x7d000000u; \
    return bitcast<f32>(select(bits, bits + bitcast<u32>(b) % 5u - 2u, is_usual));";
const LOOSE_F64: &str = "let bits = bitcast<u64>(a / b); \
    let is_usual = (u32(bits >> 52u) & 0x7ffu) - 2u < 2042u; \
    return bitcast<f64>(select(bits, bits + u64(u32(bitcast<u64>(b) >> 32u) % 5u) - 2lu, is_usual));";
const FINITE: &str =
    "min(bitcast<u32>(x) & 0x7fffffffu, 0x7f7fffffu) | (bitcast<u32>(x) & 0x80000000u)";

impl Defect {
    pub(super) fn injected_into(self, wgsl: &str) -> String {
        let each_line = |edit: &dyn Fn(&str) -> Option<String>| -> String {
            wgsl.lines().map(|line| edit(line).unwrap_or(line.to_owned()) + "\n").collect()
        };
        let edited = |function: &str, from: &str, to: &str, line: &str| {
            line.starts_with(&format!("fn {function}(")).then(|| line.replace(from, to))
        };
        match self {
            Self::LooseDivision => each_line(&|line| {
                let unfused = "a - opaque_f32(quotient * b)";
                edited("rough_div_f32", "return a / b;", LOOSE_F32, line)
                    .or_else(|| edited("rough_div_f64", "return a / b;", LOOSE_F64, line))
                    .or_else(|| edited("residual_f32", "fma(-quotient, b, a)", unfused, line))
            }),
            Self::FastMath => each_line(&|line| {
                edited("bits_f32", "return bitcast<u32>(x)", &format!("return {FINITE}"), line)
            }),
            Self::NoSpecialValues => {
                each_line(&|line| edited("bits_f32", "bitcast<u32>(x)", FINITE, line))
            }
            Self::PartialSubgroups => wgsl.replace("size + member", "size + member / 2u"),
            Self::WrongShuffles => wgsl.replace("subgroupShuffleXor(", "subgroupShuffle("),
            Self::WrongFragments => wgsl.replace("coopLoadT<", "coopLoad<"),
            Self::BufferOverrun => wgsl.replace("inside(wanted,", "inside(wanted + 1u,"),
            Self::ArrayOverrun => each_line(&|line| {
                let (start, len) = line.strip_suffix(">;")?.rsplit_once(", ")?;
                let len: u32 = len.parse().ok().filter(|_| line.starts_with("var<workgroup>"))?;
                Some(format!("{start}, {}>;", len.div_ceil(2)))
            }),
            Self::FragmentOverrun => each_line(&|line| {
                let start = line.strip_suffix("u);").filter(|_| line.contains("coopLoad"))?;
                Some(format!("{start}0u);"))
            }),
        }
    }
}
