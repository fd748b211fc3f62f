// Nothing but multiplications and additions, on numbers that no compiler knows.
@group(0) @binding(0) var<storage, read_write> result: f32;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let step = vec4(0.1, 0.2, 0.3, 0.4) + f32(id.x % 7u) / 16.0;
    var a = step;
    var b = step * 2.0;
    var c = step * 3.0;
    var d = step * 4.0;
    for (var round = id.y; round < 256u; round++) {
        a = fma(a, step, step);
        b = fma(b, step, step);
        c = fma(c, step, step);
        d = fma(d, step, step);
    }
    let sum = dot(a + b, c + d);
    if sum == 0.0 { result = sum; }
}
