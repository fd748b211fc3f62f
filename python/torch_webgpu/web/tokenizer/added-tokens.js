// Finds the tokens that are matched in the text itself, before the model sees the rest.

import { spaceAfter, spaceBefore } from "./normalizers.js";
import { WORD, escaped } from "./patterns.js";

const [ENDS_A_WORD, STARTS_A_WORD] = [`[${WORD}\\p{Join_Control}]$`, `^[${WORD}\\p{Join_Control}]`].map((each) => new RegExp(each, "v"));

export class AddedTokens {
  #byContent;
  #regex;

  constructor(tokens) {
    this.#byContent = new Map(tokens.filter(({ content }) => content).map((token) => [token.content, token]));
    const longestFirst = [...this.#byContent.keys()].sort((a, b) => b.length - a.length);
    this.#regex = new RegExp(longestFirst.map(escaped).join("|") || "[]", "gv");
  }

  // Each part is an id, or {text, isFirst}.
  split({ text, isFirst }) {
    const parts = [];
    let at = 0;
    const reach = (end) => end > at && parts.push({ text: text.slice(at, end), isFirst: isFirst && at === 0 });
    for (const { 0: content, index: start } of text.matchAll(this.#regex)) {
      const [token, end] = [this.#byContent.get(content), start + content.length];
      const isInWord = () => ENDS_A_WORD.test(text.slice(Math.max(start - 2, 0), start)) || STARTS_A_WORD.test(text.slice(end, end + 2));
      if (token.single_word && isInWord()) continue;
      reach(token.lstrip ? spaceBefore(text, start) : start);
      parts.push(token.id);
      at = token.rstrip ? spaceAfter(text, end) : end;
    }
    reach(text.length);
    return parts;
  }
}
