// What a model takes and gives: checks a run's inputs, and finds its sizes.

import { DTYPES, MOST_ELEMENTS, isCount, product } from "./dtypes.js";
import { badInput, ensure } from "./errors.js";
import { scalarsOf, sizeOf } from "./formulas.js";
import { GpuTensor } from "./tensor.js";

export class Signature {
  constructor(manifest, lowIr) {
    const { symbols, conditions, inputs, outputs, stored, scalars } = manifest;
    Object.assign(this, { symbols, conditions, inputs, outputs, stored, scalars });
    const lists = [symbols, conditions, inputs, outputs, stored, scalars];
    ensure(lists.every(Array.isArray) && scalars.length <= 1024, "its manifest is malformed");
    ensure(symbols.every(({ min }) => isCount(min)), "a size has no range");
    const claims = [...inputs.filter(({ buffer }) => buffer !== null), ...outputs, ...stored];
    const claimed = new Set(claims.map(({ buffer }) => buffer));
    const isClaimed = ({ role }, id) => claimed.has(id) === (role !== "temporary");
    ensure(
      lowIr.buffers.every(isClaimed) && claims.length === claimed.size
        && claims.every(({ buffer }) => lowIr.buffers[buffer]),
      "its manifest misdescribes a buffer",
    );
    this.describe();
  }

  describe() {
    const port = ({ name, dtype }) => ({ name, dtype: DTYPES.get(dtype).name });
    return {
      inputs: this.inputs.map((each) => ({ ...port(each), shape: this.#shape(each) })),
      outputs: this.outputs.map(port),
      sizes: this.symbols.map(({ name, min, max }) => ({ name, min, max })),
    };
  }

  // The run's symbols, scalars, each input as its bytes or a GpuTensor, and the shape of each output.
  bind(given) {
    const names = this.inputs.map(({ name }) => name);
    const fix = `pass an object with each of ${JSON.stringify(names)}`;
    if (names.length === 0) given ??= {};
    if (typeof given !== "object" || given === null || ArrayBuffer.isView(given)) {
      throw badInput("The inputs have no names", fix);
    }
    const unknown = Object.keys(given).find((name) => !names.includes(name));
    if (unknown !== undefined) throw badInput(`The model has no input named "${unknown}"`, fix);
    const symbols = this.symbols.map(() => null);
    const inputs = this.inputs.map((port) => {
      const tensor = Object.hasOwn(given, port.name) ? given[port.name] : null;
      if (tensor === null || tensor === undefined) throw badInput(`Input "${port.name}" is missing`, fix);
      if (tensor instanceof GpuTensor) {
        const { dtype, shape } = tensor;
        if (dtype !== DTYPES.get(port.dtype).name) throw mistyped(port, dtype);
        this.#bindShape(port, shape, product(shape), symbols);
        return { buffer: port.buffer, tensor, size: product(shape) * DTYPES.get(port.dtype).bytes };
      }
      const isBare = ArrayBuffer.isView(tensor) || Array.isArray(tensor);
      const data = elementsOf(port, isBare ? { data: tensor } : tensor);
      this.#bindShape(port, (isBare ? null : tensor.shape) ?? impliedShape(port, data), data.length, symbols);
      return { buffer: port.buffer, bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength), size: data.byteLength };
    });
    const broken = this.conditions.find(({ margin }) => !(sizeOf(margin, symbols) >= 0));
    if (broken) {
      throw badInput(
        `The model was exported for ${broken.text}, but ${this.sizesAsText(symbols)}`,
        "pass such sizes, or export it with an example like this run",
      );
    }
    const outputs = this.outputs.map((port) => {
      return { ...port, shape: port.shape.map((size) => sizeOf(size, symbols)) };
    });
    return { symbols, inputs, outputs, scalars: scalarsOf(this.scalars, symbols) };
  }

  sizesAsText(values) {
    return this.symbols.map(({ name }, id) => `${name} = ${values[id]}`).join(", ");
  }

  #shape(port) {
    return port.shape.map((extent) => {
      if (typeof extent === "number") return extent;
      const { symbol, scale, offset } = extent;
      const sum = offset === 0 ? "" : `${offset > 0 ? "+" : ""}${offset}`;
      return `${scale === 1 ? "" : `${scale}*`}${this.symbols[symbol].name}${sum}`;
    });
  }

  #bindShape(port, shape, count, symbols) {
    const misshapen = (detail = "") => badInput(
      `Input "${port.name}" has shape [${[shape].flat().join(", ")}], and the model takes [${this.#shape(port).join(", ")}]${detail}`,
      "pass that shape, or export the model with other dynamic_shapes",
    );
    if (!Array.isArray(shape) || shape.length !== port.shape.length || !shape.every(isCount)) {
      throw misshapen();
    }
    port.shape.forEach((extent, dim) => {
      if (typeof extent === "number") {
        if (shape[dim] !== extent) throw misshapen();
        return;
      }
      const { name, min, max } = this.symbols[extent.symbol];
      const [value, most] = [(shape[dim] - extent.offset) / extent.scale, max ?? MOST_ELEMENTS];
      if (!Number.isInteger(value)) throw misshapen();
      if (value < min || value > most) {
        throw misshapen(`: ${name} = ${value} is outside the exported range ${min} to ${most}`);
      }
      symbols[extent.symbol] ??= value;
      if (symbols[extent.symbol] !== value) {
        throw misshapen(` where ${name} is already ${symbols[extent.symbol]}`);
      }
    });
    if (count !== product(shape)) {
      throw badInput(
        `Input "${port.name}" has ${count} elements, and shape [${shape.join(", ")}] has ${product(shape)}`,
        "pass all its elements, in row-major order",
      );
    }
  }
}

// The shape of bare elements, if at most one dimension is dynamic.
function impliedShape(port, data) {
  const fixed = port.shape.filter((extent) => typeof extent === "number");
  if (fixed.length < port.shape.length - 1) {
    throw badInput(`Input "${port.name}" has several dynamic sizes and no shape`, "pass {data, shape}");
  }
  const rest = Math.ceil(data.length / product(fixed));
  return port.shape.map((extent) => (typeof extent === "number" ? extent : rest));
}

function mistyped(port, found) {
  const { name, array } = DTYPES.get(port.dtype);
  return badInput(
    `Input "${port.name}" has dtype ${found}, and the model takes ${name}`,
    `pass its elements in a ${array.name}`,
  );
}

function elementsOf(port, { data, dtype }) {
  const { name, array } = DTYPES.get(port.dtype);
  if (dtype !== undefined && dtype !== name) throw mistyped(port, dtype);
  if (data instanceof array || (port.dtype === "f16" && data instanceof Uint16Array)) {
    return port.dtype === "bool" ? data.map(Boolean) : data;
  }
  // A Uint16Array holds the bits of floats, which plain numbers are not.
  if (!Array.isArray(data) || array === Uint16Array) {
    const known = [...DTYPES.values()].findLast((each) => data instanceof each.array);
    throw mistyped(port, known?.name ?? data?.constructor?.name ?? typeof data);
  }
  const elements = new array(data.length);
  for (const [at, value] of data.entries()) {
    const isNumber = ["number", "bigint", "boolean"].includes(typeof value);
    const isFloat = name.startsWith("float");
    if (array === BigInt64Array && Number.isInteger(value) && !Number.isSafeInteger(value)) {
      throw badInput(
        `Element ${at} of input "${port.name}" is a number past 2^53, which may have been rounded`,
        "pass it as a BigInt",
      );
    }
    if (isNumber && (isFloat || Number.isInteger(Number(value)))) {
      elements[at] = array === BigInt64Array ? BigInt(value) : Number(value);
      // Loose equality compares numbers, BigInts and booleans by value.
      if (isFloat || (elements[at] == value && (name !== "bool" || value <= 1))) continue;
    }
    throw badInput(
      `Input "${port.name}" has dtype ${name}, which cannot hold its element ${at}, ${String(value)}`,
      `pass a flat array of ${name} values`,
    );
  }
  return elements;
}
