// Works out the file's three kinds of formula at one run's sizes.

import { ensure } from "./errors.js";

const ARITHMETIC = {
  __proto__: null,
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  min: (a, b) => Math.min(a, b),
  max: (a, b) => Math.max(a, b),
  div: (a, b) => (b === 0 ? 0 : Math.floor(a / b)),
};
const REAL = { __proto__: ARITHMETIC, div: (a, b) => a / b, pow: (a, b) => a ** b };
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

function numberOf(number, symbols) {
  const [[op, parts]] = Object.entries(number);
  if (op === "real") return parts;
  if (op === "size") return sizeOf(parts, symbols);
  if (op in ROUNDING) return ROUNDING[op](numberOf(parts, symbols));
  return REAL[op](...parts.map((part) => numberOf(part, symbols)));
}

// Eight bytes for each of the manifest's scalars.
export function scalarsOf(scalars, symbols) {
  const bytes = crypto.getRandomValues(new Uint8Array(8 * scalars.length));
  const view = new DataView(bytes.buffer);
  scalars.forEach((scalar, slot) => {
    if (scalar === "seed") return;
    const [dtype, number] = scalar.number;
    const value = numberOf(number, symbols);
    if (dtype === "f32") view.setFloat32(8 * slot, value, true);
    else view.setBigInt64(8 * slot, BigInt(dtype === "bool" ? value !== 0 : Math.trunc(value)), true);
  });
  return bytes;
}
