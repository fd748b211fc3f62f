// Counts the threads that take each number. One whose shuffles go astray counts twice.
@group(0) @binding(0) var<storage, read_write> counts: array<atomic<u32>, THREADS>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    @builtin(subgroup_invocation_id) member: u32,
) {
    let thread = subgroup * subgroup_size + member;
    var is_right = subgroup_size >= SMALLEST;
    for (var mask = 1u; mask < SMALLEST; mask *= 2u) {
        is_right &= subgroupShuffleXor(thread, mask) == (thread ^ mask);
    }
    if thread < THREADS { atomicAdd(&counts[thread], select(2u, 1u, is_right)); }
}
