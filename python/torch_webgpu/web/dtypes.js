// Each dtype of the Low IR, with PyTorch's name and the array that holds it.

const dtype = (name, array) => ({ name, array, bytes: array.BYTES_PER_ELEMENT });

export const DTYPES = new Map(Object.entries({
  bool: dtype("bool", Uint8Array),
  u8: dtype("uint8", Uint8Array),
  i8: dtype("int8", Int8Array),
  i16: dtype("int16", Int16Array),
  i32: dtype("int32", Int32Array),
  i64: dtype("int64", BigInt64Array),
  f16: dtype("float16", globalThis.Float16Array ?? Uint16Array),
  bf16: dtype("bfloat16", Uint16Array),
  f32: dtype("float32", Float32Array),
  f64: dtype("float64", Float64Array),
}));

// Kernels count elements in 32 bits.
export const MOST_ELEMENTS = 2 ** 31 - 1;

export const isCount = (value) => Number.isSafeInteger(value) && value >= 0;

export const product = (sizes) => sizes.reduce((all, size) => all * size, 1);
