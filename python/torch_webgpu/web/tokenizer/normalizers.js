// Each normalizer is a function from text to text.

import { build, inSequence, lossyUtf8, spellBytes, utf8 } from "./parts.js";
import { regexOf } from "./patterns.js";

const CHINESE = /[\u4e00-\u9fff\u3400-\u4dbf\uf900-\ufaff\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu;

const unicodeForm = ({ type }) => (text) => text.normalize(type);
// One character at a time, so that a final sigma stays a plain one.
const lowercase = (text) => Array.from(text, (character) => character.toLowerCase()).join("");

export function replacing({ pattern, content }) {
  const regex = regexOf(pattern);
  return (text) => text && text.replace(regex, () => content);
}

const MAKERS = {
  Sequence: ({ normalizers }) => inSequence(normalizers.map(normalizer)),
  NFC: unicodeForm,
  NFD: unicodeForm,
  NFKC: unicodeForm,
  NFKD: unicodeForm,
  Lowercase: () => lowercase,
  StripAccents: () => (text) => text.replace(/\p{M}/gu, ""),
  Strip: ({ strip_left: left, strip_right: right }) => (text) => {
    return text.slice(left ? spaceAfter(text, 0) : 0, right ? spaceBefore(text, text.length) : text.length);
  },
  Replace: replacing,
  Prepend: ({ prepend }) => (text) => text && prepend + text,
  ByteLevel: () => spellBytes,
  Nmt: () => (text) => text
    .replace(/[\x01-\x08\x0b\x0e-\x1f\x7f\x8f\x9f]/g, "")
    .replace(/[\t\n\f\r\u1680\u200b-\u200f\u2028\u2029\u2581\ufeff\ufffd]/g, " "),
  BertNormalizer: (step) => inSequence([
    step.clean_text && ((text) => text.replace(/[[\p{Cc}\p{Cf}\p{Co}\ufffd]--[\t\n\r]]/gv, "").replace(/\p{White_Space}/gu, " ")),
    step.handle_chinese_chars && ((text) => text.replace(CHINESE, " $& ")),
    (step.strip_accents ?? step.lowercase) && ((text) => text.normalize("NFD").replace(/\p{Mn}/gu, "")),
    step.lowercase && lowercase,
  ].filter(Boolean)),
  Precompiled: precompiled,
};

export function normalizer(step) {
  return step ? build(MAKERS, "normalizer", step) : (text) => text;
}

const isSpace = (character) => /\p{White_Space}/u.test(character ?? "");

// Where the white space that starts at a place ends.
export function spaceAfter(text, at) {
  while (isSpace(text[at])) at++;
  return at;
}

export function spaceBefore(text, at) {
  while (isSpace(text[at - 1])) at--;
  return at;
}

// SentencePiece's table of replacements: a double-array trie over UTF-8, and then their texts.
function precompiled({ precompiled_charsmap: base64 }) {
  if (!base64) return (text) => text;
  const table = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const trieBytes = new DataView(table.buffer).getUint32(0, true);
  const [units, texts] = [new Uint32Array(table.buffer, 4, trieBytes / 4), table.subarray(4 + trieBytes)];
  const offset = (unit) => (unit >>> 10) << (unit & 512 ? 8 : 0);
  // For the shortest prefix that has one.
  const replacement = (bytes) => {
    let node = offset(units[0]);
    for (const byte of bytes) {
      const unit = units[node ^= byte];
      if (byte === 0 || (unit & 0x800000ff) !== byte) break;
      node ^= offset(unit);
      const start = units[node] & 0x7fffffff;
      if (unit & 256) return lossyUtf8.decode(texts.subarray(start, texts.indexOf(0, start)));
    }
    return null;
  };
  const graphemes = new Intl.Segmenter("en");
  return (text) => Array.from(graphemes.segment(text), ({ segment }) => {
    const bytes = utf8.encode(segment);
    return (bytes.length < 6 ? replacement(bytes) : null)
      ?? Array.from(segment, (character) => replacement(utf8.encode(character)) ?? character).join("");
  }).join("");
}
