// BERT's uncased tokenizer: words and punctuation, each cut into the longest known pieces.

const IDEOGRAPH = "\\u3400-\\u4dbf\\u4e00-\\u9fff\\uf900-\\ufaff\\u{20000}-\\u{2a6df}\\u{2a700}-\\u{2ceaf}\\u{2f800}-\\u{2fa1f}";
const ALONE = `\\p{P}!-/:-@\\[-\`{-~${IDEOGRAPH}`;
const WORDS = new RegExp(`[${ALONE}]|[^\\s${ALONE}]+`, "gu");
const LONGEST_WORD = 100;

export class WordPiece {
  constructor(pieces) {
    this.ids = new Map(pieces.map((piece, id) => [piece, id]));
  }

  // At most `limit` ids, with the marks for the start and the end.
  encode(text, limit) {
    const clean = text.replace(/[\t\n\r]/g, " ").replace(/[\p{Cc}\p{Cf}\p{Co}\ufffd]/gu, "");
    const plain = clean.normalize("NFD").replace(/\p{Mn}/gu, "").replace(/./gu, (c) => c.toLowerCase());
    const pieces = (plain.match(WORDS) ?? []).flatMap((word) => this.#cut([...word]));
    return ["[CLS]", ...pieces.slice(0, limit - 2), "[SEP]"].map((piece) => this.ids.get(piece));
  }

  #cut(letters) {
    if (letters.length > LONGEST_WORD) return ["[UNK]"];
    const pieces = [];
    for (let start = 0; start < letters.length;) {
      const piece = (end) => (start ? "##" : "") + letters.slice(start, end).join("");
      let end = letters.length;
      while (end > start && !this.ids.has(piece(end))) end--;
      if (end === start) return ["[UNK]"];
      pieces.push(piece(end));
      start = end;
    }
    return pieces;
  }
}
