//! The hand-written WGSL functions that kernels call. A shader gets only those that it reaches.
//!
//! They need two things of the module round them: `zero`, a private word that no compiler can see
//! through, and for those that call `fault`, the binding `faults`.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use super::{Scalar, Ty};
use crate::target::{Defect, Target};

pub struct Definition {
    pub name: &'static str,
    pub arguments: Vec<Ty>,
    pub result: Ty,
    pub text: &'static str,
    /// Every name before a parenthesis, built-in ones too.
    callees: Vec<&'static str>,
}

/// Functions by name. One in an earlier layer takes the place of its namesake in a later one.
type Layer = HashMap<&'static str, Definition>;

macro_rules! layers {
    ($($(#[$doc:meta])* $name:ident: $($file:literal)+;)*) => {$(
        $(#[$doc])*
        static $name: LazyLock<Layer> =
            LazyLock::new(|| parse(&[$(include_str!(concat!("prelude/", $file, ".wgsl"))),+]));
    )*};
}

layers! {
    USUAL: "common" "i64" "f32" "f64" "overruns";
    /// These four are slower, for an adapter that is not known to get the usual ones right.
    WARY_SPECIAL_VALUES: "wary_special_values";
    WARY_DIVISION_F32: "wary_division_f32";
    WARY_DIVISION_F64: "wary_division_f64";
    WARY_EXP: "wary_exp";
    NATIVE_F16: "native_f16";
    /// These two show what other drivers get wrong.
    LOOSE_DIVISION: "defect_loose_division";
    FINITE_MATH: "defect_finite_math";
}

pub fn signature(name: &str) -> &'static Definition {
    USUAL.get(name).unwrap_or_else(|| unreachable!("the prelude has no {name}"))
}

/// The functions that `roots` reach, by name. With `native_f16` the hardware widens float16.
pub fn link<'a>(
    roots: impl IntoIterator<Item = &'a str>,
    target: &Target,
    native_f16: bool,
) -> BTreeMap<&'static str, &'static Definition> {
    let has = |defect| target.defect == Some(defect);
    let layers = [
        (native_f16, &NATIVE_F16),
        // The wary forms get past a compiler that assumes floats to be finite, but not such hardware.
        (has(Defect::NoSpecialValues), &FINITE_MATH),
        (!target.divides_f32, &WARY_DIVISION_F32),
        (!target.divides_f64, &WARY_DIVISION_F64),
        (!target.exp_saturates, &WARY_EXP),
        (has(Defect::LooseDivision), &LOOSE_DIVISION),
        (!target.keeps_special_values, &WARY_SPECIAL_VALUES),
        (has(Defect::FastMath), &FINITE_MATH),
        (true, &USUAL),
    ];
    let (mut open, mut linked): (Vec<_>, _) = (roots.into_iter().collect(), BTreeMap::new());
    while let Some(name) = open.pop() {
        let mut present = layers.iter().filter(|(is_present, _)| *is_present);
        if let Some(found) = present.find_map(|(_, layer)| LazyLock::force(layer).get(name))
            && linked.insert(found.name, found).is_none()
        {
            open.extend(&found.callees);
        }
    }
    linked
}

/// In the sources, blank lines stand between functions and nowhere else.
fn parse(sources: &[&'static str]) -> Layer {
    let paragraphs = sources.iter().flat_map(|source| {
        // A checkout on Windows may have other line ends.
        source.split(if source.contains('\r') { "\r\n\r\n" } else { "\n\n" })
    });
    paragraphs.filter_map(|text| definition(text.trim())).map(|each| (each.name, each)).collect()
}

fn definition(text: &'static str) -> Option<Definition> {
    let header = text.lines().find_map(|line| line.strip_prefix("fn "))?.split(" {").next()?;
    let (name, rest) = header.split_once('(')?;
    let (arguments, result) = rest.split_once(')')?;
    let arguments = arguments.split(", ").filter_map(|each| each.split_once(": "));
    let is_delimiter = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    Some(Definition {
        name,
        arguments: arguments.map(|(_, ty)| named_type(ty)).collect(),
        result: named_type(result.trim_start_matches(" -> ")),
        text,
        callees: text.split('(').filter_map(|before| before.rsplit(is_delimiter).next()).collect(),
    })
}

fn named_type(name: &str) -> Ty {
    let scalars = [Scalar::Bool, Scalar::I32, Scalar::U32, Scalar::F32, Scalar::F64];
    let mut known = scalars.into_iter().flat_map(|of| [1, 2].map(|width| Ty::of_width(of, width)));
    known.find(|ty| ty.to_string() == name).unwrap_or(Ty::Opaque)
}
