// Loads a task in the thread that asks for it.

import { ModelError } from "../errors.js";
import { Player } from "../player.js";
import { fetchCurrent } from "../streams.js";
import { Tokenizer } from "../tokenizer.js";
import * as embeddings from "./embeddings.js";
import * as imageClassification from "./image-classification.js";
import * as speechToText from "./speech-to-text.js";
import * as textGeneration from "./text-generation.js";

const TASKS = {
  __proto__: null,
  "text-generation": textGeneration,
  embeddings,
  "image-classification": imageClassification,
  "speech-to-text": speechToText,
};

export async function loadHere(url, options) {
  const config = await fetchJson(url, options.signal);
  if (config?.version !== 1 || !TASKS[config.task]) {
    const cause = `${url} is not a config that this player knows`;
    throw new ModelError("version", cause, "pass the model/config.json of an exported site, with that site's player");
  }
  const { files, expectedRuns, methods } = TASKS[config.task];
  const small = Promise.all(files(config).map((name) => fetchJson(new URL(name, url), options.signal)));
  small.catch(() => {});
  const player = await Player.load(new URL(config.model, url), options, expectedRuns(config));
  try {
    const [tokenizerJson, ...others] = await small;
    const own = methods(player, config, tokenizerJson && new Tokenizer(tokenizerJson), ...others);
    return { config, ...player.describe(), ...own, dispose: () => player.gpu.close() };
  } catch (error) {
    player.gpu.close();
    throw error;
  }
}

async function fetchJson(url, signal) {
  const response = await fetchCurrent(url, "The file", signal);
  return response.json().catch(({ message }) => {
    signal?.throwIfAborted();
    throw new ModelError("corrupted", `The file ${url} is not JSON (${message})`, "check its URL, or upload it again");
  });
}
