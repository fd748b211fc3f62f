// Plays a tokenizer.json as Hugging Face's `tokenizers` does.

import { ModelError, badInput } from "./errors.js";
import { AddedTokens } from "./tokenizer/added-tokens.js";
import { decoder } from "./tokenizer/decoders.js";
import { model } from "./tokenizer/models.js";
import { normalizer } from "./tokenizer/normalizers.js";
import { build, inSequence } from "./tokenizer/parts.js";
import { escaped } from "./tokenizer/patterns.js";
import { preTokenizer } from "./tokenizer/pre-tokenizers.js";

// A noncharacter, which Unicode reserves for such internal uses.
const GUARD = "\ufdd0";
// The tokens before a new one that may affect its text.
const CONTEXT_TOKENS = 4;

const unguarded = (text) => text.replaceAll(GUARD, "");
const framing = ({ cls, sep }) => (ids) => [cls[1], ...ids, sep[1]];
const POST_PROCESSORS = {
  Sequence: ({ processors }) => inSequence(processors.map(postProcessor)),
  ByteLevel: () => (ids) => ids,
  BertProcessing: framing,
  RobertaProcessing: framing,
  TemplateProcessing: ({ single, special_tokens: tokens }) => (ids) => {
    return single.flatMap((item) => (item.Sequence ? ids : tokens[item.SpecialToken.id].ids));
  },
};

function postProcessor(step) {
  return step ? build(POST_PROCESSORS, "post-processor", step) : (ids) => ids;
}

export class Tokenizer {
  #ids;
  #tokens = [];
  #special;
  #specialStarts;
  #hasNormalizedSpecial;
  #verbatim;
  #normalized;
  #normalize;
  #preTokenize;
  #tokenize;
  #frame;
  #decode;

  constructor(json) {
    try {
      this.#read(json);
    } catch (error) {
      if (error instanceof ModelError) throw error;
      throw new ModelError("corrupted", `The tokenizer is malformed (${error.message})`, "pass the contents of a tokenizer.json");
    }
  }

  #read(json) {
    [this.#ids, this.#tokenize] = model(json.model);
    this.#normalize = normalizer(json.normalizer);
    this.#preTokenize = preTokenizer(json.pre_tokenizer);
    this.#frame = postProcessor(json.post_processor);
    this.#decode = decoder(json.decoder);
    const added = json.added_tokens ?? [];
    const normalized = added.filter((token) => token.normalized).map((token) => ({ ...token, content: this.#normalize(token.content) }));
    this.#verbatim = new AddedTokens(added.filter((token) => !token.normalized));
    this.#normalized = new AddedTokens(normalized);
    const special = added.filter((token) => token.special);
    this.#special = new Set(special.map(({ id }) => id));
    this.#hasNormalizedSpecial = special.some((token) => token.normalized);
    const contents = special.map(({ content }) => escaped(content));
    this.#specialStarts = new RegExp(`(?=${contents.join("|") || "[]"}).`, "gsv");
    for (const [token, id] of this.#ids) this.#tokens[id] = token;
    for (const { content, id } of [...added, ...normalized]) this.#tokens[id] = content;
    this.#ids = [new Map(added.map(({ content, id }) => [content, id])), this.#ids];
  }

  encode(text, { addSpecialTokens = true, maxLength = Infinity } = {}) {
    if (typeof text !== "string") throw badInput(`The text is of type ${typeof text}`, "pass a string");
    const ids = this.#verbatim.split({ text: text.toWellFormed(), isFirst: true }).flatMap((part) => {
      if (typeof part === "number") return part;
      // A guard must outlast the search for each kind of special token, and no more.
      const guarded = this.#hasNormalizedSpecial ? part.text : unguarded(part.text);
      return this.#normalized.split({ ...part, text: this.#normalize(guarded) }).flatMap((each) => {
        if (typeof each === "number") return each;
        return this.#preTokenize([{ ...each, text: unguarded(each.text) }]).flatMap((word) => this.#tokenize(word.text));
      });
    });
    const frame = addSpecialTokens ? this.#frame : (all) => all;
    return frame(ids.slice(0, Math.max(maxLength - frame([]).length, 0)));
  }

  decode(ids, { skipSpecialTokens = true } = {}) {
    const shown = Array.from(ids, Number).filter((id) => !(skipSpecialTokens && this.#special.has(id)));
    return this.#decode(shown.flatMap((id) => this.#tokens[id] ?? [])).join("");
  }

  tokenToId(token) {
    return this.#ids.find((ids) => ids.has(token))?.get(token);
  }

  // The same text, in which `encode` will find no special token.
  escape(text) {
    return text.replace(this.#specialStarts, `$&${GUARD}`);
  }

  // Decodes tokens one by one, after those of `before`. `add` returns the new text, and holds back
  // a character whose bytes are incomplete. `end` returns what is left.
  stream(before = []) {
    const context = before.filter((id) => !this.#special.has(id));
    // It must not start inside a character.
    let count = CONTEXT_TOKENS;
    while (count < context.length && this.decode(context.slice(-count)).startsWith("\ufffd")) count++;
    let [old, fresh] = [context.slice(-count), []];
    const take = (isLast) => {
      const [shown, text] = [this.decode(old), this.decode([...old, ...fresh])];
      if (!isLast && (text.length <= shown.length || text.endsWith("\ufffd"))) return "";
      // Bad bytes may spoil the good ones before them, which have been shown.
      const added = text.startsWith(shown) ? text.slice(shown.length) : this.decode(fresh);
      [old, fresh] = [fresh, []];
      return added;
    };
    return { add: (id) => fresh.push(id) && take(false), end: () => take(true) };
  }
}
