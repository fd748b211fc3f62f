// Walks a template's syntax tree.
// A node is {node: the name of Jinja's class, ...its fields}, where the field `node` is called `of`.

import { COMPARISONS, filter, item, method, test } from "./builtins.js";
import { isDict, isTrue, itemsOf, refusal, repr, slice, str, unsupported } from "./values.js";

// A scope inherits from the one around it.
export function captured(body, scope) {
  const output = [];
  run(body, Object.create(scope), output);
  return output.join("");
}

// Returns the Break or Continue that ended it early.
function run(body, scope, output) {
  for (const node of body) {
    const jump = handler(STATEMENTS, node)(node, scope, output);
    if (jump) return jump;
  }
  return null;
}

function evaluate(node, scope) {
  return node === null ? null : handler(EXPRESSIONS, node)(node, scope);
}

function handler(table, { node }) {
  if (!Object.hasOwn(table, node)) throw unsupported(`${node} node`);
  return table[node];
}

export const STATEMENTS = {
  Output({ nodes }, scope, output) {
    for (const node of nodes) output.push(str(evaluate(node, scope)));
  },
  If(node, scope, output) {
    const taken = [node, ...node.elif_].find((branch) => isTrue(evaluate(branch.test, scope)));
    return run(taken?.body ?? node.else_, scope, output);
  },
  For(node, scope, output) {
    if (node.recursive) throw unsupported("recursive loop");
    const scopeOf = (each) => assign(node.target, each, Object.create(scope));
    const all = itemsOf(evaluate(node.iter, scope)).filter((each) => !node.test || isTrue(evaluate(node.test, scopeOf(each))));
    for (const [at, each] of all.entries()) {
      if (run(node.body, Object.assign(scopeOf(each), { loop: loopAt(all, at) }), output) === "Break") break;
    }
    return all.length === 0 && run(node.else_, Object.create(scope), output);
  },
  Break: ({ node }) => node,
  Continue: ({ node }) => node,
  Assign({ target, of }, scope) {
    assign(target, evaluate(of, scope), scope);
  },
  AssignBlock({ target, filter: filters, body }, scope) {
    assign(target, filtered(filters, captured(body, scope), scope), scope);
  },
  FilterBlock({ filter: filters, body }, scope, output) {
    output.push(str(filtered(filters, captured(body, scope), scope)));
  },
  Scope: ({ body }, scope, output) => run(body, Object.create(scope), output),
  With({ targets, values, body }, scope, output) {
    const inner = Object.create(scope);
    targets.forEach((target, at) => assign(target, evaluate(values[at], scope), inner));
    return run(body, inner, output);
  },
  Macro({ name, args: parameters, defaults, body }, scope) {
    scope[name] = (args, named) => {
      const inner = Object.create(scope);
      parameters.forEach(({ name: key }, at) => {
        const otherwise = defaults[at - parameters.length + defaults.length];
        inner[key] = at < args.length ? args[at] : Object.hasOwn(named, key) ? named[key] : otherwise && evaluate(otherwise, inner);
      });
      return captured(body, inner);
    };
  },
};

function loopAt(all, at) {
  const { length } = all;
  return {
    length, depth0: 0, depth: 1, index0: at, index: at + 1, revindex0: length - at - 1, revindex: length - at,
    first: at === 0, last: at === length - 1, previtem: all[at - 1], nextitem: all[at + 1],
    cycle: (choices) => choices[at % choices.length],
  };
}

function assign(target, value, scope) {
  if (target.node === "Name") {
    scope[target.name] = value;
  } else if (target.node === "NSRef") {
    // Not an assignment, which for `__proto__` would reach JavaScript's own objects.
    if (!isDict(scope[target.name])) throw refusal(`${target.name} is no namespace`);
    Object.defineProperty(scope[target.name], target.attr, { value, enumerable: true, configurable: true });
  } else {
    const values = itemsOf(value);
    if (values.length !== target.items.length) throw refusal(`${repr(value)} does not have ${target.items.length} items`);
    target.items.forEach((each, at) => assign(each, values[at], scope));
  }
  return scope;
}

function argumentsOf({ args, kwargs, dyn_args: moreArgs, dyn_kwargs: moreNamed }, scope) {
  const named = Object.fromEntries(kwargs.map(({ key, value }) => [key, evaluate(value, scope)]));
  return [
    [...args.map((each) => evaluate(each, scope)), ...evaluate(moreArgs, scope) ?? []],
    { ...named, ...evaluate(moreNamed, scope) },
  ];
}

// A block's chain of filters ends in null, where its text goes in.
function filtered(node, text, scope) {
  if (node?.node !== "Filter") return node === null ? text : evaluate(node, scope);
  const [value, [args, named]] = [filtered(node.of, text, scope), argumentsOf(node, scope)];
  return filter(node.name, [value, ...args], named);
}

function defined(node, scope) {
  const value = evaluate(node, scope);
  if (value === undefined) throw refusal(`${node.name ?? node.attr ?? node.arg?.value ?? "a value"} is undefined`);
  return value;
}

const isNumber = (value) => ["number", "boolean"].includes(typeof value);

// `others` takes operands that are not both numbers, and returns undefined if they do not fit.
const arithmetic = (compute, others) => (node, scope) => {
  const [a, b] = [defined(node.left, scope), defined(node.right, scope)];
  if (node.node === "Mod" && typeof a === "string") throw unsupported("formatting with %");
  const result = isNumber(a) && isNumber(b) ? compute(a, b) : others?.(a, b);
  if (result === undefined) throw refusal(`it cannot apply ${node.node} to ${repr(a)} and ${repr(b)}`);
  return result;
};

const list = ({ items }, scope) => items.map((each) => evaluate(each, scope));

export const EXPRESSIONS = {
  TemplateData: ({ data }) => data,
  Const: ({ value }) => value,
  Name: ({ name }, scope) => scope[name],
  List: list,
  Tuple: list,
  Dict: ({ items }, scope) => Object.fromEntries(items.map(({ key, value }) => [evaluate(key, scope), evaluate(value, scope)])),
  Getattr({ of, attr }, scope) {
    const value = defined(of, scope);
    return method(value, attr) ?? item(value, attr);
  },
  Getitem({ of, arg }, scope) {
    const value = defined(of, scope);
    if (arg.node === "Slice") return slice(value, ...[arg.start, arg.stop, arg.step].map((each) => evaluate(each, scope)));
    const key = evaluate(arg, scope);
    const found = item(value, key);
    return found === undefined ? method(value, key) : found;
  },
  Call(node, scope) {
    const called = evaluate(node.of, scope);
    if (typeof called !== "function") throw unsupported(`function ${node.of.name ?? node.of.attr}`);
    return called(...argumentsOf(node, scope));
  },
  Filter: (node, scope) => filtered(node, undefined, scope),
  Test: (node, scope) => test(node.name, [evaluate(node.of, scope), ...argumentsOf(node, scope)[0]]),
  CondExpr({ test: condition, expr1, expr2 }, scope) {
    const taken = isTrue(evaluate(condition, scope)) ? expr1 : expr2;
    return taken ? evaluate(taken, scope) : undefined;
  },
  Compare({ expr, ops }, scope) {
    let left = evaluate(expr, scope);
    return ops.every(({ op, expr: right }) => COMPARISONS[op](left, left = evaluate(right, scope)));
  },
  And({ left, right }, scope) {
    const value = evaluate(left, scope);
    return isTrue(value) ? evaluate(right, scope) : value;
  },
  Or({ left, right }, scope) {
    const value = evaluate(left, scope);
    return isTrue(value) ? value : evaluate(right, scope);
  },
  Not: ({ of }, scope) => !isTrue(evaluate(of, scope)),
  Neg: ({ of }, scope) => -defined(of, scope),
  Pos: ({ of }, scope) => +defined(of, scope),
  Concat: ({ nodes }, scope) => nodes.map((each) => str(evaluate(each, scope))).join(""),
  Add: arithmetic((a, b) => a + b, (a, b) => {
    return [a, b].every(Array.isArray) || [a, b].every((each) => typeof each === "string") ? a.concat(b) : undefined;
  }),
  Mul: arithmetic((a, b) => a * b, (a, b) => {
    const [what, times] = isNumber(a) ? [b, Math.max(a, 0)] : [a, Math.max(b, 0)];
    return Array.isArray(what) ? Array(times).fill(what).flat() : what.repeat?.(times);
  }),
  Sub: arithmetic((a, b) => a - b),
  Div: arithmetic((a, b) => a / b),
  FloorDiv: arithmetic((a, b) => Math.floor(a / b)),
  Mod: arithmetic((a, b) => a - b * Math.floor(a / b)),
  Pow: arithmetic((a, b) => a ** b),
};
