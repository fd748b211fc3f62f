// The filters, tests, methods and functions that chat templates use. Each takes (positional, named) arguments.
// _export/template_support.py lists their names, so that the export command can tell what a template lacks.

import {
  Namespace, areEqual, contains, isDict, isTrue, itemsOf, own, pairsOf, refusal, slice, str, templateRange, toJson, unsupported,
} from "./values.js";

const SPACE = String.raw`[\p{White_Space}\x1c-\x1f]`;
const BREAKS = String.raw`\n\r\v\f\x1c-\x1e\x85\u2028\u2029`;
const LINE = new RegExp(String.raw`(?!$)([^${BREAKS}]*)(?:\r\n|[${BREAKS}]|$)`, "g");

// For a function with these parameters, of which the first is never named.
function taking(names, body) {
  return (args, named) => body(args[0], ...names.map((name, at) => (at + 1 < args.length ? args[at + 1] : own(named, name))));
}

const plain = (body) => (args) => body(...args);
const ofText = (body, ...names) => taking(names, (value, ...rest) => body(str(value), ...rest));
const lines = (text, keepsEnds) => Array.from(text.matchAll(LINE), (match) => match[keepsEnds ? 0 : 1]);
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

// For a method that looks for something between an optional start and end. `body` also gets how many items come before.
const searching = (body) => plain((all, part, start, end) => body(slice(all, start, end), part, itemsOf(slice(all, 0, start ?? 0)).length));
const finding = (how) => searching((text, part, skipped) => {
  return text.includes(part) ? skipped + [...text.slice(0, text[how](part))].length : -1;
});

const TEXT_METHODS = {
  strip: plain((text, characters) => strip(text, characters, "lr")),
  lstrip: plain((text, characters) => strip(text, characters, "l")),
  rstrip: plain((text, characters) => strip(text, characters, "r")),
  split: taking(["sep", "maxsplit"], split),
  rsplit: taking(["sep", "maxsplit"], rsplit),
  splitlines: taking(["keepends"], lines),
  startswith: searching((text, starts) => [starts].flat().some((start) => text.startsWith(start))),
  endswith: searching((text, ends) => [ends].flat().some((end) => text.endsWith(end))),
  removeprefix: plain((text, start) => (text.startsWith(start) ? text.slice(start.length) : text)),
  removesuffix: plain((text, end) => (text.endsWith(end) ? text.slice(0, text.length - end.length) : text)),
  find: finding("indexOf"),
  rfind: finding("lastIndexOf"),
  count: searching((text, part) => text.split(part).length - 1),
  replace: taking(["old", "new", "count"], replace),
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

const LIST_METHODS = {
  count: plain((items, wanted) => items.filter((each) => areEqual(each, wanted)).length),
};

export const METHODS = { str: TEXT_METHODS, list: LIST_METHODS, dict: DICT_METHODS };

export function method(value, name) {
  const type = typeof value === "string" ? "str" : Array.isArray(value) ? "list" : isDict(value) && "dict";
  const found = type && !(value instanceof Namespace) ? own(METHODS[type], name) : undefined;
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
export const TESTS = {
  ...COMPARISONS,
  equalto: areEqual,
  "==": areEqual,
  "!=": COMPARISONS.ne,
  "<": COMPARISONS.lt,
  "<=": COMPARISONS.lteq,
  ">": COMPARISONS.gt,
  ">=": COMPARISONS.gteq,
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

const attributeOr = (path) => (each) => ((path ?? null) === null ? each : atPath(each, path));

// What items are compared by.
const keyOf = (path, isCaseSensitive) => (each) => {
  const key = attributeOr(path)(each);
  return typeof key === "string" && !isCaseSensitive ? key.toLowerCase() : key;
};

function sorted(items, key, reverse) {
  return items.toSorted((a, b) => (key(a) < key(b) ? -1 : Number(key(a) > key(b))) * (reverse ? -1 : 1));
}

const comparing = (body) => taking(["case_sensitive", "attribute"], (value, byCase, path) => body(itemsOf(value), keyOf(path, byCase)));
const number = (round) => taking(["default", "base"], (value, otherwise = 0, base = 10) => {
  const found = base !== 10 && typeof value === "string" ? parseInt(value, base) : Number(value ?? NaN);
  return Number.isNaN(found) || value === "" ? otherwise : round(found);
});
const length = plain((value) => itemsOf(value).length);
const orDefault = taking(["default_value", "boolean"], (value, otherwise = "", ifFalse = false) => {
  return value === undefined || (ifFalse && !isTrue(value)) ? otherwise : value;
});

export const FILTERS = {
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
  min: comparing((items, key) => sorted(items, key)[0]),
  max: comparing((items, key) => sorted(items, key, true)[0]),
  unique: comparing((items, key) => items.filter((each, at) => items.findIndex((other) => areEqual(key(other), key(each))) === at)),
  sum: taking(["attribute", "start"], (value, path, start = 0) => {
    return itemsOf(value).map(attributeOr(path)).reduce((all, each) => all.concat?.(each) ?? all + each, start);
  }),
  items: plain((value = {}) => pairsOf(value)),
  trim: ofText((text, characters) => strip(text, characters, "lr"), "chars"),
  upper: ofText((text) => text.toUpperCase()),
  lower: ofText((text) => text.toLowerCase()),
  capitalize: ofText(capitalize),
  title: ofText((text) => text.replace(/[^-\s({[<]+/gu, capitalize)),
  replace: ofText((text, old, fresh, most) => replace(text, str(old), str(fresh), most), "old", "new", "count"),
  join: taking(["d", "attribute"], (value, glue, path) => itemsOf(value).map(attributeOr(path)).map(str).join(str(glue))),
  tojson: taking(["ensure_ascii", "indent", "separators", "sort_keys"], toJson),
  indent: taking(["width", "first", "blank"], (text, width = 4, first = false, blank = false) => {
    const margin = typeof width === "string" ? width : " ".repeat(width);
    return lines(`${text}\n`).map((line, at) => ((at === 0 ? first : line || blank) ? margin : "") + line).join("\n");
  }),
  sort: taking(["reverse", "case_sensitive", "attribute"], (value, reverse, byCase, path) => {
    // The sort is stable, so the first of several attributes goes last.
    return (path?.split?.(",") ?? [path]).reduceRight((items, each) => sorted(items, keyOf(each, byCase), reverse), itemsOf(value));
  }),
  dictsort: taking(["case_sensitive", "by", "reverse"], (value, byCase, by, reverse) => {
    return sorted(pairsOf(value), keyOf(by === "value" ? 1 : 0, byCase), reverse);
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

const dict = ([first = {}], named) => ({ ...Array.isArray(first) ? Object.fromEntries(first) : first, ...named });

export const GLOBALS = {
  dict,
  namespace: (args, named) => Object.setPrototypeOf(dict(args, named), Namespace.prototype),
  range: plain(templateRange),
  strftime_now: plain(strftimeNow),
  raise_exception: plain((message) => {
    throw refusal(str(message).replace(/[.!]$/, ""));
  }),
};
