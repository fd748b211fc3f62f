// Transcribes mono audio, in windows as long as the model takes.

import { badInput } from "../errors.js";
import { Decoder, withText } from "./generation.js";

// A window ends at the quietest tenth of a second in its last sixth, so that it cuts no word.
const [PAUSE_SECONDS, SEARCHED_SHARE] = [0.1, 1 / 6];

export const files = () => ["tokenizer.json"];

export const expectedRuns = ({ prompt }) => [["encode", 1], ["prefill", prompt.length], ["greedy", 1], ["decode", 1]];

export function methods(player, config, tokenizer) {
  const decoder = new Decoder(player, config);

  async function detectLanguage(check) {
    await decoder.prefill(config.prompt.slice(0, config.prompt.indexOf(null)), check);
    const { logits: { data } } = await decoder.run("logits");
    check();
    const scoreOf = (code) => data[config.languages[code]];
    return Object.keys(config.languages).reduce((best, code) => (scoreOf(code) > scoreOf(best) ? code : best));
  }

  return {
    async* transcribe(samples, options = {}) {
      let [{ language }, cut] = [options, null];
      if (!(samples instanceof Float32Array && samples.length > 0)) {
        throw badInput("The audio is empty, or no Float32Array", `pass mono samples at ${config.sampling_rate} Hz`);
      }
      const needsLanguage = config.prompt.includes(null);
      if (needsLanguage && language !== undefined && !Object.hasOwn(config.languages, language)) {
        throw badInput(`The model knows no language "${language}"`, "pass one of config.languages, or none to have it detected");
      }
      const check = await decoder.claim(options.signal);
      for (let start = 0, end; start < samples.length; start = end) {
        end = windowEnd(samples, start, config);
        const padded = new Float32Array(config.samples);
        padded.set(samples.subarray(start, end));
        check();
        decoder.forget();
        await decoder.run("encode", { samples: padded });
        check();
        if (needsLanguage) language ??= await detectLanguage(check);
        const prompt = config.prompt.map((token) => token ?? config.languages[language]);
        for await (const { end: why, ...piece } of withText(decoder.generate(prompt, options, check), tokenizer.stream())) {
          if (why && why !== "stop") cut ??= why;
          const isLast = why && end === samples.length;
          if (!why || isLast || piece.text) yield { ...piece, language, ...(isLast && { end: cut ?? why }) };
        }
      }
    },
  };
}

function windowEnd(samples, start, { samples: most, sampling_rate: rate }) {
  if (start + most >= samples.length) return samples.length;
  const pause = Math.max(1, Math.floor(Math.min(PAUSE_SECONDS * rate, most * SEARCHED_SHARE)));
  let [best, least] = [start + most, Infinity];
  for (let end = start + most; end - pause >= start + most * (1 - SEARCHED_SHARE); end -= pause) {
    const energy = samples.subarray(end - pause, end).reduce((all, sample) => all + sample * sample, 0);
    if (energy < least) [best, least] = [end - (pause >> 1), energy];
  }
  return best;
}
