// Each decoder is a function from a list of tokens to a list of texts.

import { replacing } from "./normalizers.js";
import { BYTE_OF_CHARACTER, build, inSequence, lossyUtf8, utf8 } from "./parts.js";
import { prependScheme } from "./pre-tokenizers.js";

const strictUtf8 = new TextDecoder("utf-8", { ignoreBOM: true, fatal: true });

const each = (change) => (tokens) => tokens.map(change);

const MAKERS = {
  Sequence: ({ decoders }) => inSequence(decoders.map(decoder)),
  Fuse: () => (tokens) => [tokens.join("")],
  Replace: (step) => each(replacing(step)),
  ByteFallback: () => byteFallback,
  BPEDecoder: ({ suffix }) => each((token, at, all) => token.replaceAll(suffix, at === all.length - 1 ? "" : " ")),
  Metaspace: (step) => each((token, at) => {
    return token.replaceAll(step.replacement, at === 0 && prependScheme(step) !== "never" ? "" : " ");
  }),
  WordPiece: ({ prefix, cleanup }) => each((token, at) => {
    const text = at === 0 ? token : token.startsWith(prefix) ? token.slice(prefix.length) : ` ${token}`;
    return cleanup ? text.replace(/ ([.?!,]|n't|'(?:m|s|ve|re))/g, "$1") : text;
  }),
  Strip: ({ content, start, stop }) => each((token) => {
    for (let cut = 0; cut < start && token.startsWith(content); cut++) token = token.slice(content.length);
    for (let cut = 0; cut < stop && token.endsWith(content); cut++) token = token.slice(0, -content.length);
    return token;
  }),
  ByteLevel: () => (tokens) => {
    const bytes = tokens.flatMap((token) => {
      const spelled = Array.from(token, (character) => BYTE_OF_CHARACTER.get(character));
      // An added token is plain text.
      return spelled.includes(undefined) ? [...utf8.encode(token)] : spelled;
    });
    return [lossyUtf8.decode(Uint8Array.from(bytes))];
  },
};

export function decoder(step) {
  return step ? build(MAKERS, "decoder", step) : (tokens) => [tokens.join(" ")];
}

function byteFallback(tokens) {
  const runs = [];
  for (const token of tokens) {
    const [, hex] = /^<0x([0-9A-Fa-f]{2})>$/.exec(token) ?? [];
    if (hex && !Array.isArray(runs.at(-1))) runs.push([]);
    if (hex) runs.at(-1).push(parseInt(hex, 16));
    else runs.push(token);
  }
  return runs.flatMap((run) => {
    try {
      return Array.isArray(run) ? strictUtf8.decode(Uint8Array.from(run)) : run;
    } catch {
      return run.map(() => "\ufffd");
    }
  });
}
