// The filters, tests, methods and functions that chat templates use. Each takes (positional, named) arguments.

import { areEqual, contains, isDict, isTrue, itemsOf, own, refusal, slice, str, templateRange, toJson, unsupported } from "./values.js";

const SPACE = String.raw`[\p{White_Space}\x1c-\x1f]`;
const LINE_BREAK = /\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]/;

// For a function with these parameters, of which the first is never named.
function taking(names, body) {
  return (args, named) => body(args[0], ...names.map((name, at) => (at + 1 < args.length ? args[at + 1] : own(named, name))));
}

const plain = (body) => (args) => body(...args);
const ofText = (body) => plain((value, ...rest) => body(str(value), ...rest));
const lines = (text) => text.split(LINE_BREAK).filter((line, at, all) => line || at < all.length - 1);
const capitalize = (text) => slice(text, 0, 1).toUpperCase() + slice(text, 1).toLowerCase();

function strip(text, characters, sides) {
  const [all, space] = [[...text], new RegExp(SPACE, "v")];
  const isKept = (each) => !(characters?.includes(each) ?? space.test(each));
  if (!all.some(isKept)) return "";
  return all.slice(sides.includes("l") ? all.findIndex(isKept) : 0, sides.includes("r") ? all.findLastIndex(isKept) + 1 : undefined).join("");
}

function split(text, separator, most = -1) {
  if ((separator ?? null) !== null) {
    const parts = text.split(separator);
    return most < 0 || most >= parts.length ? parts : [...parts.slice(0, most), parts.slice(most).join(separator)];
  }
  const words = [...text.matchAll(new RegExp(`[^${SPACE}]+`, "gv"))];
  return words.slice(0, most < 0 ? undefined : most + 1).map((word, at) => (at === most ? text.slice(word.index) : word[0]));
}

function rsplit(text, separator, most) {
  const reversed = (each) => each && slice(each, null, null, -1);
  return split(reversed(text), reversed(separator), most).map(reversed).reverse();
}

const replace = (text, old, fresh, most) => split(text, old, most ?? -1).join(fresh);
const characterAt = (text, at) => (at < 0 ? -1 : [...text.slice(0, at)].length);

const TEXT_METHODS = {
  strip: plain((text, characters) => strip(text, characters, "lr")),
  lstrip: plain((text, characters) => strip(text, characters, "l")),
  rstrip: plain((text, characters) => strip(text, characters, "r")),
  split: taking(["sep", "maxsplit"], split),
  rsplit: taking(["sep", "maxsplit"], rsplit),
  splitlines: plain(lines),
  startswith: plain((text, starts) => [starts].flat().some((start) => text.startsWith(start))),
  endswith: plain((text, ends) => [ends].flat().some((end) => text.endsWith(end))),
  removeprefix: plain((text, start) => (text.startsWith(start) ? text.slice(start.length) : text)),
  removesuffix: plain((text, end) => (text.endsWith(end) ? text.slice(0, text.length - end.length) : text)),
  find: plain((text, part) => characterAt(text, text.indexOf(part))),
  rfind: plain((text, part) => characterAt(text, text.lastIndexOf(part))),
  count: plain((text, part) => text.split(part).length - 1),
  replace: plain(replace),
  join: plain((text, items) => itemsOf(items).join(text)),
  upper: plain((text) => text.toUpperCase()),
  lower: plain((text) => text.toLowerCase()),
  capitalize: plain(capitalize),
  title: plain((text) => text.replace(/\p{Cased}+/gu, capitalize)),
  format: ([text, ...args], named) => text.replace(/\{\{|\}\}|\{([^}]*)\}/g, (whole, name) => {
    if (name === undefined) return whole[0];
    if (/\W/.test(name)) throw unsupported(`format ${whole}`);
    return str(name === "" ? args.shift() : Object.hasOwn(named, name) ? named[name] : args[Number(name)]);
  }),
};

const DICT_METHODS = {
  get: plain((dict, key, otherwise = null) => (own(dict, key) === undefined ? otherwise : dict[key])),
  items: plain(Object.entries),
  keys: plain(Object.keys),
  values: plain(Object.values),
};

export function method(value, name) {
  const found = own(typeof value === "string" ? TEXT_METHODS : isDict(value) ? DICT_METHODS : {}, name);
  return found && ((args, named) => found([value, ...args], named));
}

export function item(value, key) {
  if (isDict(value)) return own(value, key);
  const isSequence = typeof value === "string" || Array.isArray(value);
  return isSequence && Number.isInteger(key) ? itemsOf(value).at(key) : undefined;
}

const atPath = (value, path) => str(path).split(".").reduce((inner, key) => item(inner, /^\d+$/.test(key) ? Number(key) : key), value);

export const COMPARISONS = {
  eq: areEqual,
  ne: (a, b) => !areEqual(a, b),
  lt: (a, b) => a < b,
  lteq: (a, b) => a <= b,
  gt: (a, b) => a > b,
  gteq: (a, b) => a >= b,
  in: (a, b) => contains(b, a),
  notin: (a, b) => !contains(b, a),
};

const isIterable = (value) => value !== null && ["undefined", "string", "object"].includes(typeof value);
const TESTS = {
  ...COMPARISONS,
  equalto: areEqual,
  "==": areEqual,
  "!=": COMPARISONS.ne,
  le: COMPARISONS.lteq,
  ge: COMPARISONS.gteq,
  sameas: (a, b) => a === b,
  defined: (value) => value !== undefined,
  undefined: (value) => value === undefined,
  none: (value) => value === null,
  true: (value) => value === true,
  false: (value) => value === false,
  boolean: (value) => typeof value === "boolean",
  string: (value) => typeof value === "string",
  number: (value) => ["number", "boolean"].includes(typeof value),
  integer: (value) => Number.isInteger(value),
  float: (value) => typeof value === "number" && !Number.isInteger(value),
  callable: (value) => typeof value === "function",
  mapping: isDict,
  iterable: isIterable,
  sequence: isIterable,
  odd: (value) => value % 2 !== 0,
  even: (value) => value % 2 === 0,
  divisibleby: (value, by) => value % by === 0,
};

export function test(name, args) {
  if (!own(TESTS, name)) throw unsupported(`test ${name}`);
  return TESTS[name](...args);
}

const selecting = (keeps, byAttribute) => ([all, ...rest]) => {
  const [name, ...args] = rest.slice(byAttribute ? 1 : 0);
  return itemsOf(all ?? undefined).filter((each) => {
    const value = byAttribute ? atPath(each, rest[0]) : each;
    return (name === undefined ? isTrue(value) : test(name, [value, ...args])) === keeps;
  });
};

function sorted(items, keyOf, isCaseSensitive, reverse) {
  const key = (each) => (typeof keyOf(each) === "string" && !isCaseSensitive ? keyOf(each).toLowerCase() : keyOf(each));
  return items.toSorted((a, b) => (key(a) < key(b) ? -1 : Number(key(a) > key(b))) * (reverse ? -1 : 1));
}

const attributeOr = (path) => (each) => (path === undefined ? each : atPath(each, path));
const number = (round) => taking(["default"], (value, otherwise = 0) => {
  return Number.isNaN(Number(value ?? NaN)) || value === "" ? otherwise : round(Number(value));
});
const length = plain((value) => itemsOf(value).length);
const orDefault = taking(["default_value", "boolean"], (value, otherwise = "", ifFalse = false) => {
  return value === undefined || (ifFalse && !isTrue(value)) ? otherwise : value;
});

const FILTERS = {
  length,
  count: length,
  default: orDefault,
  d: orDefault,
  string: plain(str),
  safe: plain(str),
  list: plain(itemsOf),
  int: number(Math.trunc),
  float: number(Number),
  abs: plain(Math.abs),
  first: plain((value) => itemsOf(value)[0]),
  last: plain((value) => itemsOf(value).at(-1)),
  reverse: plain((value) => slice(value, null, null, -1)),
  min: plain((value) => sorted(itemsOf(value), attributeOr())[0]),
  max: plain((value) => sorted(itemsOf(value), attributeOr(), false, true)[0]),
  sum: plain((value) => itemsOf(value).reduce((all, each) => all + each, 0)),
  unique: plain((value) => itemsOf(value).filter((each, at, all) => {
    const folded = (one) => (typeof one === "string" ? one.toLowerCase() : one);
    return all.findIndex((other) => areEqual(folded(other), folded(each))) === at;
  })),
  items: plain((value) => Object.entries(value ?? {})),
  trim: ofText((text, characters) => strip(text, characters, "lr")),
  upper: ofText((text) => text.toUpperCase()),
  lower: ofText((text) => text.toLowerCase()),
  capitalize: ofText(capitalize),
  title: ofText((text) => text.replace(/[^-\s({[<]+/gu, capitalize)),
  replace: ofText((text, old, fresh, most) => replace(text, str(old), str(fresh), most)),
  join: taking(["d", "attribute"], (value, glue, path) => itemsOf(value).map(attributeOr(path)).map(str).join(str(glue))),
  tojson: taking(["ensure_ascii", "indent", "separators", "sort_keys"], toJson),
  indent: taking(["width", "first", "blank"], (text, width = 4, first = false, blank = false) => {
    const margin = typeof width === "string" ? width : " ".repeat(width);
    return lines(`${text}\n`).map((line, at) => ((at === 0 ? first : line || blank) ? margin : "") + line).join("\n");
  }),
  sort: taking(["reverse", "case_sensitive", "attribute"], (value, reverse, byCase, path) => {
    return sorted(itemsOf(value), attributeOr(path), byCase, reverse);
  }),
  dictsort: taking(["case_sensitive", "by", "reverse"], (value, byCase, by, reverse) => {
    return sorted(Object.entries(value), (pair) => pair[by === "value" ? 1 : 0], byCase, reverse);
  }),
  select: selecting(true, false),
  reject: selecting(false, false),
  selectattr: selecting(true, true),
  rejectattr: selecting(false, true),
  map: ([value, name, ...args], named) => itemsOf(value ?? undefined).map((each) => {
    if (name !== undefined) return filter(name, [each, ...args], named);
    const found = atPath(each, named.attribute);
    return found === undefined ? named.default : found;
  }),
};

export function filter(name, args, named) {
  if (!own(FILTERS, name)) throw unsupported(`filter ${name}`);
  return FILTERS[name](args, named);
}

function strftimeNow(format) {
  const now = new Date();
  const [two, word] = [(value) => String(value).padStart(2, "0"), (options) => now.toLocaleString("en-US", options)];
  const fields = {
    Y: now.getFullYear(), y: two(now.getFullYear() % 100), m: two(now.getMonth() + 1), d: two(now.getDate()),
    H: two(now.getHours()), M: two(now.getMinutes()), S: two(now.getSeconds()), "-d": now.getDate(), "%": "%",
    b: word({ month: "short" }), B: word({ month: "long" }), a: word({ weekday: "short" }), A: word({ weekday: "long" }),
  };
  return format.replace(/%(-?.)/g, (whole, code) => {
    if (!own(fields, code)) throw unsupported(`date format ${whole}`);
    return fields[code];
  });
}

const dict = ([first = {}], named) => ({ ...first, ...named });

export const GLOBALS = {
  dict,
  namespace: dict,
  range: plain(templateRange),
  strftime_now: plain(strftimeNow),
  raise_exception: plain((message) => {
    throw refusal(str(message).replace(/[.!]$/, ""));
  }),
};
