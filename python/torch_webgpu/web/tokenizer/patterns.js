// Turns the patterns of tokenizer.json, which are in Oniguruma's syntax, into regular expressions.

import { unsupported } from "./parts.js";

export const WORD = String.raw`\p{Alphabetic}\p{M}\p{Nd}\p{Pc}`;
const CLASSES = { s: String.raw`\p{White_Space}`, d: String.raw`\p{Nd}`, w: WORD, h: "0-9a-fA-F" };
const CONTROLS = { n: "\n", r: "\r", t: "\t", f: "\f", v: "\v", a: "\x07", e: "\x1b" };
const [BEFORE, AFTER] = [`<=[${WORD}]`, `=[${WORD}]`];
const BOUNDARY = `(?:(?${BEFORE})(?![${WORD}])|(?<![${WORD}])(?${AFTER}))`;
const ANCHORS = {
  "^": "(?<![^\\n])", $: "(?![^\\n])", "\\A": "^", "\\z": "$", "\\Z": "(?=\\n?$)",
  "\\b": BOUNDARY, "\\B": `(?!${BOUNDARY})`,
};
// Letters that fold to an ASCII one.
const FOLDED = { s: "\u017f", k: "\u212a" };

export function escaped(text) {
  return text.replace(/[^a-z0-9]/giu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

// For {String} or {Regex}.
export function regexOf(pattern) {
  try {
    return new RegExp(pattern.String === undefined ? new Translation(pattern.Regex).all() : escaped(pattern.String), "gv");
  } catch (error) {
    throw unsupported(`pattern ${JSON.stringify(pattern.Regex)} (${error.message})`);
  }
}

class Translation {
  #rest;
  #atomicGroups = 0;

  constructor(source) {
    this.#rest = source;
  }

  all() {
    const translated = this.#alternatives(false);
    if (this.#rest) throw new Error("a parenthesis is not opened");
    return translated;
  }

  #eat(regex) {
    const match = regex.exec(this.#rest);
    if (match) this.#rest = this.#rest.slice(match[0].length);
    return match;
  }

  #alternatives(folds) {
    let translated = "";
    while (this.#rest && this.#rest[0] !== ")") {
      translated += this.#eat(/^\|/) ? "|" : this.#repeated(this.#atom(folds));
    }
    return translated;
  }

  #repeated(atom) {
    const [, count, manner] = this.#eat(/^([?*+])([?+]?)/) ?? this.#eat(/^(\{(?:\d+,?\d*|,\d+)\})(\??)/) ?? [];
    if (!count) return atom;
    const repeated = atom + count.replace("{,", "{0,");
    return this.#repeated(manner === "+" ? this.#atomic(repeated) : `(?:${repeated}${manner})`);
  }

  // JavaScript has no such group, but never backtracks into a lookahead.
  #atomic(inner) {
    const name = `atomic${this.#atomicGroups++}`;
    return `(?:(?=(?<${name}>${inner}))\\k<${name}>)`;
  }

  #atom(folds) {
    const anchor = this.#eat(/^(?:[$^]|\\[AzZbB])/);
    if (anchor) return ANCHORS[anchor[0]];
    if (this.#eat(/^\./)) return "[^\\n]";
    if (this.#eat(/^\(\?i\)/)) return `(?:${this.#alternatives(true)})`;
    const [group, kind = ":"] = this.#eat(/^\((?:\?(i:|[:=!>]|<[=!])|(?!\?))/) ?? [];
    if (group) {
      const inner = this.#alternatives(folds || kind === "i:");
      if (!this.#eat(/^\)/)) throw new Error("a parenthesis is not closed");
      return kind === ">" ? this.#atomic(inner) : `(?${kind.replace("i", "")}${inner})`;
    }
    if (this.#rest[0] === "(") throw new Error("it has an unknown kind of group");
    return this.#set(folds) ?? `[${inAnyCase(this.#character(), folds)}]`;
  }

  // A class in brackets, or an escape that stands for one.
  #set(folds) {
    const [, letter] = this.#eat(/^\\([sdwh])/i) ?? [];
    if (letter) return `[${letter < "a" ? "^" : ""}${CLASSES[letter.toLowerCase()]}]`;
    const [, p, caret, name] = this.#eat(/^\\([pP])\{(\^?)(\w+)\}/) ?? [];
    if (p) return `\\${(p === "P") === (caret === "^") ? "p" : "P"}{${property(name)}}`;
    const [opening, negation] = this.#eat(/^\[(\^?)/) ?? [];
    if (!opening) return null;
    if (/^:\^?\w+:\]/.test(this.#rest)) throw new Error("it has a POSIX class");
    let members = "";
    do members += this.#eat(/^&&/) ? "]&&[" : this.#set(folds) ?? this.#range(folds);
    while (!this.#eat(/^\]/));
    return `[${negation}[${members}]]`;
  }

  #range(folds) {
    const first = this.#character();
    if (!this.#eat(/^-(?![\][])/)) return inAnyCase(first, folds);
    const ends = [first, this.#character()];
    const cases = folds && /^([a-z]{2}|[A-Z]{2})$/.test(ends.join("")) ? ["toLowerCase", "toUpperCase"] : ["toString"];
    return cases.map((how) => ends.map((end) => escaped(end[how]())).join("-")).join("");
  }

  #character() {
    const code = this.#eat(/^\\(?:x\{([0-9a-fA-F]+)\}|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4}))/);
    if (code) return String.fromCodePoint(parseInt(code[1] ?? code[2] ?? code[3], 16));
    const [, control, plain] = this.#eat(/^(?:\\([nrtfvae])|(?:\\(?![a-zA-Z0-9])|(?!\\))(.))/su) ?? [];
    if (!control && !plain) throw new Error("it ends early, or has an unknown escape");
    return plain ?? CONTROLS[control];
  }
}

function inAnyCase(character, folds) {
  const lower = character.toLowerCase();
  const others = folds ? [lower, character.toUpperCase(), FOLDED[lower] ?? ""] : [];
  return escaped(character + others.filter((each) => [...each].length === 1).join(""));
}

// JavaScript wants a script to be called one.
function property(name) {
  try {
    return RegExp(`\\p{${name}}`, "v") && name;
  } catch {
    return `Script=${name}`;
  }
}
