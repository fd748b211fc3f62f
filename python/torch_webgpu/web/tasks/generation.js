// The decode loop, over the entry points that docs/reference/site.md describes.

import { ModelError, badInput } from "../errors.js";

// How many steps are queued behind the one that the host waits for, so that the GPU never idles.
// Quick steps need more, to cover the time that a browser takes to notice a result.
const [LEAST_AHEAD, MOST_AHEAD, AHEAD_MS] = [2, 6, 8];
// The fewest tokens of a prompt that are queued at once, for a model that reads them one by one.
const LEAST_READ = 8;
// A checkpoint leaves out this much of a prompt's end, which a template may write differently in the next turn.
const UNSETTLED_TOKENS = 8;

// Each setting of sampling: its input, its value that has no effect, and the values that it may take.
const SETTINGS = {
  temperature: ["temperature", 1, (value) => value >= 0, "a number that is not negative"],
  topK: ["top_k", 0, (value) => Number.isInteger(value) && value >= 0 && value < 2 ** 31, "a count"],
  topP: ["top_p", 1, (value) => value >= 0 && value <= 1, "a number from 0 to 1"],
  minP: ["min_p", 0, (value) => value >= 0 && value <= 1, "a number from 0 to 1"],
  repetitionPenalty: ["repetition_penalty", 1, (value) => value > 0, "a positive number"],
};

export class Decoder {
  #player;
  #config;
  // The tokens that the cache certainly holds.
  #cached = [];
  // How many of those the checkpoint of a recurrent model stands for.
  #checkpoint = 0;
  #owner = null;
  #needsReset = false;
  #settled = null;

  constructor(player, config) {
    this.#player = player;
    this.#config = config;
  }

  // The cache holds one sequence, so this ends whichever had it. It returns a function that throws
  // once the caller must stop too.
  async claim(signal) {
    const owner = this.#owner = {};
    const check = () => {
      signal?.throwIfAborted();
      if (this.#owner === owner) return;
      throw new ModelError("state", "A later generation took over the model", "finish one before you start the next");
    };
    // Steps that ran ahead of the last generation may yet fail.
    await this.#settled;
    if (this.#needsReset) {
      [this.#needsReset, this.#cached] = [false, []];
      await this.#player.reset();
    }
    check();
    return check;
  }

  // For when what the cache was computed from changes.
  forget() {
    this.#cached = [];
  }

  // Reads the tokens, but for a start that the cache has already.
  async prefill(tokens, check) {
    const { context, recurrent } = this.#config;
    if (tokens.length === 0) throw badInput("The prompt is empty", "pass at least one token");
    if (tokens.length >= context) {
      const cause = `The prompt has ${tokens.length} tokens, and the model has room for ${context} with its answer`;
      throw new ModelError("context", cause, "shorten it, or export the model with a longer context");
    }
    check();
    let start = 0;
    while (start < tokens.length - 1 && tokens[start] === this.#cached[start]) start++;
    if (recurrent) start = await this.#moveCheckpoint(tokens, start, check);
    await this.#read(tokens, start, check);
  }

  // A recurrent state goes back only to its checkpoint, or to the very start. This returns how far it has then read.
  async #moveCheckpoint(tokens, shared, check) {
    if (shared < this.#checkpoint) this.#checkpoint = 0;
    const [start, end] = [this.#checkpoint, tokens.length - UNSETTLED_TOKENS];
    if (start > 0) await this.run("rewind");
    if (end <= start) return start;
    await this.#read(tokens.slice(0, end), start, check);
    check();
    this.#checkpoint = 0;
    await this.run("checkpoint");
    check();
    this.#checkpoint = end;
    return end;
  }

  async #read(tokens, start, check) {
    const { chunk } = this.#config;
    check();
    while (start < tokens.length) {
      this.#cached = tokens.slice(0, start);
      const runs = [];
      for (const end = Math.min(start + LEAST_READ, tokens.length); start < end; start += chunk) {
        runs.push(["prefill", { tokens: tokens.slice(start, start + chunk), start: [start] }]);
      }
      await (await this.#queue(...runs)).outputs;
      check();
    }
    this.#cached = [...tokens];
  }

  async run(name, inputs) {
    return (await this.#queue([name, inputs])).outputs;
  }

  #queue(...runs) {
    const queued = this.#player.queue(...runs);
    this.#settled = queued.then(({ outputs }) => outputs.catch(() => { this.#needsReset = true; }), () => {});
    return queued;
  }

  // Yields the tokens that follow the prompt, and returns why they ended.
  async* generate(prompt, options, check) {
    const { maxTokens = Infinity, stopTokens = this.#config.stop_tokens } = options;
    if (!(maxTokens >= 0 && Math.floor(maxTokens) === maxTokens)) throw badInput(`maxTokens is ${maxTokens}`, "pass a count");
    if (!(Array.isArray(stopTokens) && stopTokens.every(Number.isInteger))) {
      throw badInput(`stopTokens is ${stopTokens}`, "pass an array of ids");
    }
    const choose = this.#choice(options);
    await this.prefill(prompt, check);
    const [most, steps] = [Math.min(maxTokens, this.#config.context - prompt.length), []];
    // When the latest tokens came.
    const times = [];
    for (let [count, last] = [0, null]; count < most; count++) {
      const ahead = Math.max(LEAST_AHEAD, times.filter((time) => time > performance.now() - AHEAD_MS).length);
      // The first token is shown before the shaders of the next step have to be ready.
      while (steps.length <= Math.min(count, ahead) && count + steps.length < most) {
        check();
        steps.push(await this.#queue(...(count + steps.length > 0 ? [["decode"]] : []), choose));
      }
      const { token: { data: [token] } } = await steps.shift().outputs;
      if (times.push(performance.now()) > MOST_AHEAD) times.shift();
      check();
      if (last !== null) this.#cached.push(last);
      if (token < 0) throw badInput("The model gave no token a probability", "use other settings, or export it in another precision");
      if (stopTokens.includes(token)) return "stop";
      yield last = token;
    }
    return most === maxTokens ? "length" : "context";
  }

  // The run that chooses a token.
  #choice(options) {
    const { sampling } = this.#config;
    const inputs = {};
    for (const [name, [input, neutral, isValid, wanted]] of Object.entries(SETTINGS)) {
      const value = options[name] ?? sampling[input] ?? neutral;
      if (!(Number.isFinite(value) && isValid(value))) throw badInput(`${name} is ${String(value)}`, `pass ${wanted}`);
      inputs[input] = [value];
    }
    const isAsked = ["temperature", "topK", "topP", "minP"].some((name) => options[name] !== undefined);
    const isGreedy = inputs.temperature[0] === 0 || !(isAsked || sampling.do_sample);
    return isGreedy ? ["greedy", { repetition_penalty: inputs.repetition_penalty }] : ["sample", inputs];
  }
}

// Gives each token with its text. The last piece has no token, and tells why there are no more.
export async function* withText(tokens, stream) {
  for (;;) {
    const { done, value } = await tokens.next();
    yield done ? { token: null, text: stream.end(), end: value } : { token: value, text: stream.add(value) };
    if (done) return;
  }
}
