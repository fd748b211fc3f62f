//! The WGSL functions that kernels call. A shader gets only those that it reaches.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use super::Target;

type Functions = HashMap<&'static str, &'static str>;

static USUAL: LazyLock<Functions> = LazyLock::new(|| {
    by_name(&[
        include_str!("prelude/common.wgsl"),
        include_str!("prelude/i64.wgsl"),
        include_str!("prelude/f32.wgsl"),
        include_str!("prelude/f64.wgsl"),
    ])
});

/// Slower forms of some of them, for an adapter that is not known to get the usual ones right.
static WARY: LazyLock<[Functions; 3]> = LazyLock::new(|| {
    let sources = [
        include_str!("prelude/wary_special_values.wgsl"),
        include_str!("prelude/wary_division_f32.wgsl"),
        include_str!("prelude/wary_division_f64.wgsl"),
    ];
    sources.map(|source| by_name(&[source]))
});

/// In the sources, blank lines stand between functions and nowhere else.
fn by_name(sources: &[&'static str]) -> Functions {
    let paragraphs = sources.iter().flat_map(|source| {
        // A checkout on Windows may have other line ends.
        source.split(if source.contains('\r') { "\r\n\r\n" } else { "\n\n" })
    });
    let named = paragraphs.filter_map(|text| {
        let signature = text.lines().find_map(|line| line.strip_prefix("fn "))?;
        Some((signature.split('(').next()?, text.trim()))
    });
    named.collect()
}

/// The definitions of every prelude function that `code` calls, directly or not.
pub fn reached_from(code: &str, target: &Target) -> String {
    let Target { keeps_special_values, divides_f32, divides_f64, .. } = *target;
    let wary = WARY.iter().zip([keeps_special_values, divides_f32, divides_f64]);
    let layers: Vec<_> = wary.filter(|pair| !pair.1).map(|pair| pair.0).chain([&*USUAL]).collect();
    let mut reached = BTreeSet::new();
    let mut open = vec![code];
    while let Some(text) = open.pop() {
        for before_call in text.split('(') {
            let name = before_call.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
            let found = layers.iter().find_map(|functions| functions.get_key_value(name?));
            if let Some((name, definition)) = found
                && reached.insert((*name, *definition))
            {
                open.push(definition);
            }
        }
    }
    reached.into_iter().flat_map(|(_, definition)| [definition, "\n\n"]).collect()
}
