// For a compiler with fast math, which sees through a test on the bits of a float that it computed.

fn bits_f32(x: f32) -> u32 { return opaque(bitcast<u32>(x)); }
