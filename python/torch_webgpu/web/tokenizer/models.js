// Each model is a function from a word to its ids.

import { badInput } from "../errors.js";
import { build, utf8 } from "./parts.js";

// How much less likely than any piece an unknown character is, as in SentencePiece.
const UNKNOWN_PENALTY = 10;

// The vocabulary, as a map to ids, and the function.
export function model(step) {
  // Older files leave the type out.
  const type = step.type ?? (step.merges ? "BPE" : Array.isArray(step.vocab) ? "Unigram" : "WordPiece");
  const ids = new Map(type === "Unigram" ? step.vocab.map(([piece], id) => [piece, id]) : Object.entries(step.vocab));
  return [ids, build(MAKERS, "model", { ...step, type, ids })];
}

const MAKERS = {
  BPE: bytePairs,
  Unigram: unigram,
  WordPiece: wordPiece,
  WordLevel: ({ ids, unk_token: unknown }) => (word) => [ids.get(word) ?? known(ids.get(unknown), word)],
};

function known(id, text) {
  if ((id ?? null) === null) throw badInput(`The tokenizer has no token for ${JSON.stringify(text)}`, "leave that out");
  return id;
}

// The tokens of a text's bytes, if the vocabulary has them all.
function byteTokens(ids, text) {
  const tokens = Array.from(utf8.encode(text), (byte) => ids.get(`<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`));
  return tokens.includes(undefined) ? null : tokens;
}

function wordPiece({ ids, unk_token: unknown, continuing_subword_prefix: prefix, max_input_chars_per_word: longest }) {
  return (word) => {
    const [characters, tokens] = [[...word], []];
    for (let start = 0, end; start < characters.length; start = end) {
      const piece = () => (start > 0 ? prefix : "") + characters.slice(start, end).join("");
      end = characters.length > longest ? start : characters.length;
      while (end > start && !ids.has(piece())) end--;
      if (end === start) return [known(ids.get(unknown), word)];
      tokens.push(ids.get(piece()));
    }
    return tokens;
  };
}

function bytePairs(step) {
  const { ids, unk_token: unknown } = step;
  const [prefix, suffix] = [step.continuing_subword_prefix ?? "", step.end_of_word_suffix ?? ""];
  const pair = (left, right) => left * 2 ** 26 + right;
  const [ranks, merged] = [new Map(), []];
  step.merges.forEach((merge, rank) => {
    const [left, right] = typeof merge === "string" ? merge.split(" ") : merge;
    ranks.set(pair(ids.get(left), ids.get(right)), rank);
    merged.push(ids.get(left + right.slice(prefix.length)));
  });

  const spell = (word) => {
    const tokens = [];
    let wasUnknown = false;
    [...word].forEach((character, at, all) => {
      const piece = (at > 0 ? prefix : "") + character + (at === all.length - 1 ? suffix : "");
      const found = ids.has(piece) ? [ids.get(piece)] : step.byte_fallback && byteTokens(ids, piece);
      if (found) tokens.push(...found);
      else if (unknown && !(wasUnknown && step.fuse_unk)) tokens.push(known(ids.get(unknown), character));
      wasUnknown = !found;
    });
    return tokens;
  };

  // With a heap, since a tokenizer without a pre-tokenizer takes a whole text as one word.
  return (word) => {
    if (step.ignore_merges && ids.has(word)) return [ids.get(word)];
    const [tokens, heap] = [spell(word), new Heap()];
    const count = tokens.length;
    const [before, after] = [tokens.map((_, at) => at - 1), tokens.map((_, at) => at + 1)];
    const rankAt = (at) => (tokens[at] >= 0 && after[at] < count ? ranks.get(pair(tokens[at], tokens[after[at]])) : undefined);
    const offer = (at) => rankAt(at) !== undefined && heap.push(rankAt(at) * count + at);
    tokens.forEach((_, at) => offer(at));
    for (let key; (key = heap.pop()) !== undefined;) {
      const [rank, at] = [Math.floor(key / count), key % count];
      if (rankAt(at) !== rank) continue;
      [tokens[at], tokens[after[at]]] = [merged[rank], -1];
      after[at] = after[after[at]];
      before[after[at]] = at;
      offer(before[at]);
      offer(at);
    }
    return tokens.filter((token) => token >= 0);
  };
}

// The likeliest way to cut a word, by Viterbi's algorithm.
function unigram({ ids, vocab, unk_id: unknown, byte_fallback: hasBytes }) {
  const longest = vocab.reduce((most, [piece]) => Math.max(most, piece.length), 2);
  const unknownScore = vocab.reduce((least, [, score]) => Math.min(least, score), Infinity) - UNKNOWN_PENALTY;
  return (word) => {
    // The best path to each place, by its last piece.
    const best = [{ score: 0 }];
    const offer = (start, end, id, own) => {
      const score = best[start].score + own;
      if (!best[end] || score > best[end].score) best[end] = { start, id, score };
    };
    let start = 0;
    for (const character of word) {
      for (let end = start + 1; end <= Math.min(word.length, start + longest); end++) {
        const id = ids.get(word.slice(start, end));
        if (id !== undefined) offer(start, end, id, vocab[id][1]);
      }
      if (!ids.has(character)) offer(start, start + character.length, known(unknown, character), unknownScore);
      start += character.length;
    }
    const pieces = [];
    for (let end = word.length; end > 0; end = start) {
      start = best[end].start;
      while (best[end].id === unknown && best[start].id === unknown) start = best[start].start;
      pieces.push(word.slice(start, end));
    }
    return pieces.reverse().flatMap((piece) => ids.get(piece) ?? ((hasBytes && byteTokens(ids, piece)) || unknown));
  };
}

// Of numbers, the least first.
class Heap {
  #items = [];

  push(item) {
    const items = this.#items;
    let at = items.length;
    for (let parent; at > 0 && items[parent = (at - 1) >> 1] > item; at = parent) items[at] = items[parent];
    items[at] = item;
  }

  pop() {
    const items = this.#items;
    const [least, last] = [items[0], items.pop()];
    let at = 0;
    for (let child; (child = 2 * at + 1) < items.length; at = child) {
      if (items[child + 1] < items[child]) child++;
      if (items[child] >= last) break;
      items[at] = items[child];
    }
    if (items.length > 0) items[at] = last;
    return least;
  }
}
