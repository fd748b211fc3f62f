// For tests: a shader reports each access past the end of a buffer or a shared array.

// A thread only notes an overrun where it happens, since a branch at each access is slow to compile.
var<private> has_overrun: bool;
fn overran(does: bool) { has_overrun |= does; }

fn inside(at: u32, len: u32) -> u32 {
    overran(at >= len);
    return select(at, 0u, at >= len);
}

fn report_overruns() {
    overran(false);
    if has_overrun { fault(4u); }
}
