// Turns texts into vectors.

import { badInput } from "../errors.js";

// The entry point takes no shorter row.
const LEAST_TOKENS = 2;

export const files = () => ["tokenizer.json"];

export const expectedRuns = () => [["embed", 16]];

export function methods(player, config, tokenizer) {
  return {
    async embed(texts, { signal } = {}) {
      if (!Array.isArray(texts)) throw badInput("The texts are not in a list", "pass an array of strings");
      const rows = texts.map((text, place) => ({ place, ids: tokenizer.encode(text, { maxLength: config.context }) }));
      // Texts of like length share a batch, which saves padding.
      rows.sort((a, b) => a.ids.length - b.ids.length);
      const vectors = Array(texts.length);
      while (rows.length > 0) {
        signal?.throwIfAborted();
        const batch = rows.splice(0, config.batch);
        const shape = [batch.length, Math.max(batch.at(-1).ids.length, LEAST_TOKENS)];
        const [ids, mask] = [config.pad_token, 0].map((padding) => new Int32Array(shape[0] * shape[1]).fill(padding));
        batch.forEach((row, at) => {
          ids.set(row.ids, at * shape[1]);
          mask.fill(1, at * shape[1], at * shape[1] + row.ids.length);
        });
        const inputs = { input_ids: { data: ids, shape }, attention_mask: { data: mask, shape } };
        const { embeddings: { data } } = await player.run("embed", inputs);
        batch.forEach(({ place }, at) => {
          vectors[place] = data.slice(at * config.dimensions, (at + 1) * config.dimensions);
        });
      }
      return vectors;
    },
  };
}
