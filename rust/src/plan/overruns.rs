//! For tests: has a shader report each access past the end of a buffer or a workgroup array.
//!
//! A buffer's accessors call `inside` themselves. Workgroup arrays are found in the finished text,
//! so no family can leave one out.

use std::collections::HashMap;

use super::BOUNDS_FAULT;

/// A thread only notes an overrun where it happens, since a branch at each access is slow to compile.
const DEFINITIONS: &str = "
var<private> has_overrun: bool;

fn inside(at: u32, len: u32) -> u32 {
    has_overrun |= at >= len;
    return select(at, 0u, at >= len);
}
";

/// `wgsl`, which ends with its entry point, with the checks. A `fragment` has that many rows.
pub fn detected_in(wgsl: &str, fragment: u32) -> String {
    let arrays = wgsl.lines().filter_map(|line| {
        let (name, of) = line.strip_prefix("var<workgroup> ")?.split_once(": array<")?;
        Some((name, of.strip_suffix(">;")?.rsplit_once(", ")?.1.parse().ok()?))
    });
    let checked = with_checks(wgsl, &arrays.collect(), fragment);
    let body = checked.trim_end().strip_suffix('}').expect("the entry point comes last");
    format!("{body}    if has_overrun {{ atomicOr(&faults, {BOUNDS_FAULT}u); }}\n}}\n{DEFINITIONS}")
}

fn with_checks(mut text: &str, arrays: &HashMap<&str, u32>, fragment: u32) -> String {
    let mut checked = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once('[') {
        checked.extend([before, "["]);
        text = after;
        let lead = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let Some(len) = arrays.get(&before[lead.len()..]) else { continue };
        let (index, rest) = after.split_at(closing_bracket(after));
        // Only a cooperative load or store takes an address. It reaches rows of vectors of four.
        let beyond =
            if lead.ends_with('&') { (fragment - 1) * pitch(rest) + fragment / 4 } else { 1 };
        let (index, starts) =
            (with_checks(index, arrays, fragment), (len + 1).saturating_sub(beyond));
        checked += &format!("inside({index}, {starts}u)");
        text = rest;
    }
    checked + text
}

fn closing_bracket(text: &str) -> usize {
    let mut depth = 1;
    let closes = |c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0
    };
    text.find(closes).expect("brackets come in pairs")
}

/// The argument that follows a fragment's address.
fn pitch(rest: &str) -> u32 {
    let digits = rest.strip_prefix("], ").and_then(|rest| rest.split_once('u'));
    digits.and_then(|(digits, _)| digits.parse().ok()).expect("a fragment's pitch is a literal")
}
