// Loads a task in the thread that asks for it.

import { crc32 } from "../crc32.js";
import { ModelError, mismatched } from "../errors.js";
import { Player } from "../player.js";
import { Chunks, fetchCurrent, unfetchable } from "../streams.js";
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
  // A bad tokenizer ends the load before the weights have come.
  const stop = new AbortController();
  const signal = AbortSignal.any([stop.signal, options.signal].filter(Boolean));
  const small = Promise.all(files(config).map((name) => fetchJson(new URL(name, url), signal, config.checksums?.[name])))
    .then(([tokenizer, ...others]) => [tokenizer && new Tokenizer(tokenizer), ...others]);
  small.catch((error) => stop.abort(error));
  let player;
  try {
    const own = { signal, firstShard: config.first_shard };
    player = await Player.load(new URL(config.model, url), { ...options, ...own }, expectedRuns(config));
    return { config, ...player.describe(), ...methods(player, config, ...await small), dispose: () => player.gpu.close() };
  } catch (error) {
    stop.abort(error);
    player?.gpu.close();
    throw error;
  }
}

async function fetchJson(url, signal, checksum) {
  const parts = [];
  try {
    const chunks = new Chunks((await fetchCurrent(url, "The file", signal)).body);
    for (let chunk; (chunk = await chunks.read());) parts.push(chunk.slice());
  } catch (error) {
    signal?.throwIfAborted();
    throw error instanceof ModelError ? error : unfetchable(`The file ${url}`, error.message);
  }
  const text = await new Response(new Blob(parts)).text();
  let document;
  try {
    document = JSON.parse(text);
  } catch ({ message }) {
    throw new ModelError("corrupted", `The file ${url} is not JSON (${message})`, "check its URL, or upload it again");
  }
  // Editors, formatters and Git change white space.
  if (checksum !== undefined && checksum !== crc32(new TextEncoder().encode(text.replace(/[ \t\r\n]/g, "")))) {
    throw mismatched(url);
  }
  return document;
}
