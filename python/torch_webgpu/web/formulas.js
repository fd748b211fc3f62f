// Works out the file's three kinds of formula at one run's sizes.

import { badInput, ensure } from "./errors.js";

const ARITHMETIC = {
  __proto__: null,
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  min: (a, b) => Math.min(a, b),
  max: (a, b) => Math.max(a, b),
  div: (a, b) => (b === 0 ? 0 : Math.floor(a / b)),
};
const REAL = {
  __proto__: ARITHMETIC,
  div: (a, b) => a / b,
  floor_div: (a, b) => Math.floor(a / b),
  pow: (a, b) => a ** b,
};
// On BigInts. A power whose exponent is negative is left to REAL.
const EXACT = {
  __proto__: null,
  add: ARITHMETIC.add,
  mul: ARITHMETIC.mul,
  min: (a, b) => (a < b ? a : b),
  max: (a, b) => (a < b ? b : a),
  floor_div: (a, b) => (b === 0n ? outOfRange() : a / b - BigInt(a % b !== 0n && (a < 0n) !== (b < 0n))),
  pow: (a, b) => (b > 127n && a * a > 1n ? outOfRange() : a ** b),
};
const ROUNDING = { __proto__: null, floor: Math.floor, ceil: Math.ceil, trunc: Math.trunc };

// A size of the Low IR.
export function sizeOf(size, symbols) {
  if (typeof size === "number") return size;
  const [[op, parts]] = Object.entries(size);
  return op === "symbol" ? symbols[parts] : parts.map((p) => sizeOf(p, symbols)).reduce(ARITHMETIC[op]);
}

// The plan's table, in which each formula reads earlier ones.
export function tableOf(formulas, symbols) {
  const values = [];
  for (const formula of formulas) {
    const [op, left, right] = Array.isArray(formula) ? formula : [];
    const value = op === undefined ? formula
      : op === "symbol" ? symbols[left] : ARITHMETIC[op](values[left], values[right]);
    ensure(Number.isInteger(value), "a formula of its plan has no value");
    values.push(value);
  }
  return values;
}

// As in Python, an integer is exact: here a BigInt, of at most 128 bits.
function numberOf(number, symbols) {
  const [[op, parts]] = Object.entries(number);
  if (op === "real") return parts;
  if (op === "size") return rounded(sizeOf(parts, symbols), Math.trunc);
  if (op in ROUNDING) return rounded(numberOf(parts, symbols), ROUNDING[op]);
  const [a, b] = parts.map((part) => numberOf(part, symbols));
  const isExact = typeof a === "bigint" && typeof b === "bigint" && op in EXACT && !(op === "pow" && b < 0n);
  if (!isExact) return REAL[op](Number(a), Number(b));
  const value = EXACT[op](a, b);
  return value === BigInt.asIntN(128, value) ? value : outOfRange();
}

function rounded(value, how) {
  if (typeof value === "bigint") return value;
  return Math.abs(value) < 2 ** 127 ? BigInt(how(value)) : outOfRange();
}

function outOfRange() {
  throw badInput("The model computes an integer that overflows, or divides it by zero", "pass other sizes");
}

// Eight bytes for each of the manifest's scalars.
export function scalarsOf(scalars, symbols) {
  const bytes = crypto.getRandomValues(new Uint8Array(8 * scalars.length));
  const view = new DataView(bytes.buffer);
  scalars.forEach((scalar, slot) => {
    if (scalar === "seed") return;
    const [dtype, number] = scalar.number;
    const value = numberOf(number, symbols);
    if (dtype === "f32") {
      view.setFloat32(8 * slot, Number(value), true);
      return;
    }
    const whole = dtype === "bool" ? BigInt(Number(value) !== 0) : rounded(value, Math.trunc);
    if (whole < -(2n ** 63n) || whole >= 2n ** 64n) outOfRange();
    view.setBigInt64(8 * slot, whole, true);
  });
  return bytes;
}
