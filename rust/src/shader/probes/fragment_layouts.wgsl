// Each lane writes into its elements who holds them, and the fragments are stored row by row.
// The left operand gets there through a product with the identity.
enable f16;
enable wgpu_cooperative_matrix;

@group(0) @binding(0) var<storage, read_write> holders: array<f32>;
var<workgroup> identity: array<f16, SIDE * SIDE>;

fn set_accumulator_element(m: ptr<function, FRAGMENT<f32, C>>, i: u32, x: f32) {}
fn set_a_element(m: ptr<function, FRAGMENT<f16, A>>, i: u32, x: f16) {}

@compute @workgroup_size(LANES)
fn main(@builtin(subgroup_invocation_id) lane: u32) {
    for (var at = lane; at < SIDE * SIDE; at += LANES) {
        identity[at] = f16(f32(at / SIDE == at % SIDE));
    }
    workgroupBarrier();
    var accumulator = FRAGMENT<f32, C>();
    var a = FRAGMENT<f16, A>();
    SET_ELEMENTS
    coopStoreT(accumulator, &holders[0], SIDE);
    let b = coopLoad<FRAGMENT<f16, B>>(&identity[0], SIDE);
    coopStoreT(coopMultiplyAdd(a, b, FRAGMENT<f32, C>()), &holders[SIDE * SIDE], SIDE);
}
