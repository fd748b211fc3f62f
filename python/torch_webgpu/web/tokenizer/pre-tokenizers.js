// Each pre-tokenizer cuts a list of pieces finer. A piece is {text, isFirst}, where the first starts the whole text.

import { build, inSequence, spellBytes } from "./parts.js";
import { WORD, regexOf } from "./patterns.js";

const SPACE = /\p{White_Space}/gu;
const PUNCTUATION = /[\p{P}$+<=>^`|~]/gu;
const WORDS = new RegExp(`[${WORD}\\p{Join_Control}]+|[^${WORD}\\p{Join_Control}\\p{White_Space}]+`, "gv");
const BYTE_LEVEL = regexOf({ Regex: String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+` });

// Whether two neighbours stay one piece, given whether each is a delimiter.
const JOINS = {
  Removed: () => false,
  Isolated: () => false,
  MergedWithPrevious: (left, right) => right && !left,
  MergedWithNext: (left, right) => left && !right,
  Contiguous: (left, right) => left === right,
};

function splitting(regex, behavior, invert = false) {
  return (pieces) => pieces.flatMap(({ text, isFirst }) => {
    const spans = [];
    let at = 0;
    const reach = (end, isMatch) => {
      const [last, isDelimiter] = [spans.at(-1), isMatch !== invert];
      if (last && JOINS[behavior](last.isDelimiter, isDelimiter)) Object.assign(last, { end, isDelimiter });
      else spans.push({ start: at, end, isDelimiter });
      at = end;
    };
    for (const match of text.matchAll(regex)) {
      if (match.index > at) reach(match.index, false);
      reach(match.index + match[0].length, true);
    }
    if (at < text.length) reach(text.length, false);
    return spans
      .filter(({ start, end, isDelimiter }) => end > start && !(isDelimiter && behavior === "Removed"))
      .map(({ start, end }) => ({ text: text.slice(start, end), isFirst: isFirst && start === 0 }));
  });
}

const rewriting = (change) => (pieces) => pieces.map((piece) => ({ ...piece, text: change(piece.text, piece.isFirst) }));

// Older files have a flag in its place.
export function prependScheme(step) {
  return step.add_prefix_space === false ? "never" : step.prepend_scheme ?? "always";
}

const MAKERS = {
  Sequence: ({ pretokenizers }) => inSequence(pretokenizers.map(preTokenizer)),
  Split: ({ pattern, behavior, invert }) => splitting(regexOf(pattern), behavior, invert),
  Whitespace: () => splitting(WORDS, "Removed", true),
  WhitespaceSplit: () => splitting(SPACE, "Removed"),
  CharDelimiterSplit: ({ delimiter }) => splitting(regexOf({ String: delimiter }), "Removed"),
  Punctuation: ({ behavior = "Isolated" }) => splitting(PUNCTUATION, behavior),
  BertPreTokenizer: () => inSequence([splitting(SPACE, "Removed"), splitting(PUNCTUATION, "Isolated")]),
  Digits: (step) => splitting(/\p{N}/gu, step.individual_digits ? "Isolated" : "Contiguous"),
  FixedLength: ({ length }) => splitting(new RegExp(`.{1,${length}}`, "gsu"), "Isolated"),
  ByteLevel: (step) => inSequence([
    step.add_prefix_space && rewriting((text) => (text.startsWith(" ") ? text : ` ${text}`)),
    (step.use_regex ?? true) && splitting(BYTE_LEVEL, "Isolated"),
    rewriting(spellBytes),
  ].filter(Boolean)),
  Metaspace: (step) => {
    const [{ replacement, split = true }, scheme] = [step, prependScheme(step)];
    const marking = rewriting((text, isFirst) => {
      const marked = text.replaceAll(" ", () => replacement);
      const prepends = (scheme === "always" || (scheme === "first" && isFirst)) && !marked.startsWith(replacement);
      return prepends ? replacement + marked : marked;
    });
    return split ? inSequence([marking, splitting(regexOf({ String: replacement }), "MergedWithNext")]) : marking;
  },
};

export function preTokenizer(step) {
  return step ? build(MAKERS, "pre-tokenizer", step) : (pieces) => pieces;
}
