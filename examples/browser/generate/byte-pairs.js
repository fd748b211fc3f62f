// GPT-2's tokenizer: the bytes of each word, merged pair by pair in the order that it learned.

const WORDS = /'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+/gu;

// The vocabulary spells a byte as itself if that is visible, and otherwise as a letter from 256 on.
let standIn = 256;
const LETTERS = Array.from({ length: 256 }, (_, byte) => {
  const isVisible = (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return String.fromCharCode(isVisible ? byte : standIn++);
});

export class BytePairs {
  constructor({ pieces, merges }) {
    this.pieces = pieces;
    this.ids = new Map(pieces.map((piece, id) => [piece, id]));
    this.ranks = new Map(merges.map((pair, rank) => [[pair].flat().join(" "), rank]));
    this.end = this.ids.get("<|endoftext|>");
  }

  encode(text) {
    return (text.match(WORDS) ?? []).flatMap((word) => {
      const letters = Array.from(new TextEncoder().encode(word), (byte) => LETTERS[byte]);
      return this.#merge(letters).map((piece) => this.ids.get(piece));
    });
  }

  // A token may end inside a character, so these go through a streaming TextDecoder.
  bytes(id) {
    return Uint8Array.from(this.pieces[id], (letter) => LETTERS.indexOf(letter));
  }

  #merge(parts) {
    for (;;) {
      let [best, first] = [Infinity, -1];
      for (let at = 0; at + 1 < parts.length; at++) {
        const rank = this.ranks.get(`${parts[at]} ${parts[at + 1]}`);
        if (rank < best) [best, first] = [rank, at];
      }
      if (first < 0) return parts;
      parts.splice(first, 2, parts[first] + parts[first + 1]);
    }
  }
}
