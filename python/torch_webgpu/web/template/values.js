// Python's rules for a template's values. None is null, and Jinja's undefined is undefined.
// A dict is a plain object, and a tuple is an array.

import { ModelError, badInput } from "../errors.js";

export const isDict = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

// Unlike a dict, it has no methods that could hide an attribute.
export class Namespace {}

export const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);

export function unsupported(what) {
  return new ModelError("unsupported", `The player lacks the chat template's ${what}`, "format the prompt yourself, and pass it as text");
}

export function refusal(why) {
  return badInput(`The chat template refuses these messages: ${why}`, "pass messages in the form that the model was trained on");
}

export function itemsOf(value) {
  if (value === undefined) return [];
  if (typeof value === "string" || Array.isArray(value)) return [...value];
  if (isDict(value)) return Object.keys(value);
  throw refusal(`${repr(value)} is not iterable`);
}

export function pairsOf(value) {
  if (!isDict(value)) throw refusal(`${repr(value)} is not a dict`);
  return Object.entries(value);
}

export function isTrue(value) {
  return typeof value === "object" && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

export function areEqual(a, b) {
  if (typeof a !== "object" || typeof b !== "object" || a === null || b === null) {
    const plain = (value) => (typeof value === "boolean" ? Number(value) : value);
    return plain(a) === plain(b);
  }
  const keys = Object.keys(a);
  return isDict(a) === isDict(b) && keys.length === Object.keys(b).length && keys.every((key) => areEqual(a[key], own(b, key)));
}

export function contains(all, item) {
  if (typeof all === "string" && typeof item !== "string") throw refusal(`${repr(item)} is not text`);
  return typeof all === "string" ? all.includes(item) : itemsOf(all).some((each) => areEqual(each, item));
}

export function str(value) {
  return typeof value === "string" ? value : value === undefined ? "" : repr(value);
}

export function repr(value) {
  if (typeof value === "string") {
    const quote = value.includes("'") && !value.includes('"') ? '"' : "'";
    return quote + value.replace(/[[\\'\p{C}\p{Z}]--[ ]]/gv, (character) => escape(character, quote)) + quote;
  }
  if (Array.isArray(value)) return `[${value.map(repr).join(", ")}]`;
  if (isDict(value)) return `{${Object.entries(value).map((pair) => pair.map(repr).join(": ")).join(", ")}}`;
  return { null: "None", true: "True", false: "False", undefined: "Undefined" }[value] ?? String(value);
}

function escape(character, quote) {
  if (character === "'") return quote === "'" ? "\\'" : "'";
  const [named, code] = [{ "\\": "\\", "\n": "n", "\r": "r", "\t": "t" }[character], character.codePointAt(0)];
  const [letter, digits] = code < 256 ? ["x", 2] : code < 65536 ? ["u", 4] : ["U", 8];
  return `\\${named ?? letter + code.toString(16).padStart(digits, "0")}`;
}

// As json.dumps.
export function toJson(value, isAscii, indent, separators, sortsKeys) {
  const unit = typeof indent === "number" ? " ".repeat(indent) : indent ?? null;
  const [comma, colon] = separators ?? [unit === null ? ", " : ",", ": "];
  const write = (each, depth) => {
    if (each === undefined) throw refusal("a value for tojson is missing");
    if (typeof each !== "object" || each === null) return JSON.stringify(each);
    const keys = Object.keys(each).filter((key) => each[key] !== undefined);
    if (sortsKeys && isDict(each)) keys.sort();
    const items = keys.map((key) => (isDict(each) ? JSON.stringify(key) + colon : "") + write(each[key], depth + 1));
    const line = (level) => (unit === null || items.length === 0 ? "" : `\n${unit.repeat(level)}`);
    const [open, close] = isDict(each) ? "{}" : "[]";
    return open + line(depth + 1) + items.join(comma + line(depth + 1)) + line(depth) + close;
  };
  const escaped = (unitOfText) => `\\u${unitOfText.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return isAscii ? write(value, 0).replace(/[\x7f-\uffff]/g, escaped) : write(value, 0);
}

export function slice(value, start, stop, step) {
  const [items, stride] = [itemsOf(value), step ?? 1];
  if (stride === 0) throw refusal("a slice has a step of zero");
  const [low, high] = stride > 0 ? [0, items.length] : [-1, items.length - 1];
  const place = (at, otherwise) => ((at ?? null) === null ? otherwise : Math.min(Math.max(at < 0 ? at + items.length : at, low), high));
  const taken = range(place(start, stride > 0 ? low : high), place(stop, stride > 0 ? high : low), stride).map((at) => items[at]);
  return typeof value === "string" ? taken.join("") : taken;
}

// Jinja's sandbox has the same limit.
const LONGEST_RANGE = 100_000;

export function range(start, stop, step, longest = Infinity) {
  const length = Math.max(Math.ceil((stop - start) / step), 0);
  if (length > longest) throw refusal("a range is too long");
  return Array.from({ length }, (_, at) => start + at * step);
}

export function templateRange(first, stop, step = 1) {
  return stop === undefined ? range(0, first, 1, LONGEST_RANGE) : range(first, stop, step, LONGEST_RANGE);
}
