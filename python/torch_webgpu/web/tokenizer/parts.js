// What the steps of a tokenizer share.

import { ModelError } from "../errors.js";

export const utf8 = new TextEncoder();
// A byte order mark is text like any other.
export const lossyUtf8 = new TextDecoder("utf-8", { ignoreBOM: true });

// The function that a step of tokenizer.json describes. `makers` has one for each type.
export function build(makers, what, step) {
  if (!Object.hasOwn(makers, step.type)) throw unsupported(`${what} ${step.type}`);
  return makers[step.type](step);
}

export function inSequence(functions) {
  return (value) => functions.reduce((soFar, each) => each(soFar), value);
}

export function unsupported(what) {
  return new ModelError("unsupported", `The player lacks the tokenizer's ${what}`, "tokenize with another library, and pass the ids");
}

// Byte-level vocabularies spell each byte as a printable character.
const isPrintable = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
let unprintable = 0;
const BYTE_CHARACTERS = Array.from({ length: 256 }, (_, byte) => {
  return String.fromCharCode(isPrintable(byte) ? byte : 256 + unprintable++);
});
export const BYTE_OF_CHARACTER = new Map(BYTE_CHARACTERS.map((character, byte) => [character, byte]));

export function spellBytes(text) {
  return Array.from(utf8.encode(text), (byte) => BYTE_CHARACTERS[byte]).join("");
}
