// A model's shards as one source. Each is checked before it is used or stored, and few are held at once.

import { isCount } from "./dtypes.js";
import { ModelError, badInput, corrupted, ensure, foreign, mismatched } from "./errors.js";
import { Store } from "./store.js";
import { Chunks, fetchInTime, unfetchable } from "./streams.js";

// How many download while the one before them goes to the GPU.
const AHEAD = 1;
// The pauses before a download is tried again, in milliseconds. They start over when it gets further.
const PAUSES = [250, 1000];
const LARGEST_SHARD = 2 ** 31 - 1;

export class Shards {
  downloaded = 0;
  isStored = true;
  #shards;
  #store;
  #options;
  #stop = new AbortController();
  #onAbort = () => this.cancel();
  #coming = [];
  #started = 0;
  #spare = [];
  #lent = null;
  #loaded = 0;

  static async open(text, url, options) {
    const listed = decode(text);
    if (!url) throw badInput("The model is an index of shards, which lie beside it", "pass its URL");
    // The first shard has the checksums of all the rest.
    if (options.firstShard && options.firstShard !== listed[0].sha256) throw mismatched(url);
    const shards = listed.map((shard) => ({ ...shard, url: new URL(shard.file, url).href, reached: 0 }));
    const digests = shards.map(({ sha256 }) => sha256);
    return new Shards(shards, options.storage === false ? new Store(url) : await Store.open(url, digests), options);
  }

  constructor(shards, store, options) {
    this.length = shards.reduce((all, { bytes }) => all + bytes, 0);
    this.#shards = shards;
    this.#store = store;
    this.#options = options;
    options.signal?.addEventListener("abort", this.#onAbort);
  }

  async read() {
    if (this.#lent) this.#spare.push(this.#lent.buffer);
    while (this.#coming.length <= AHEAD && this.#started < this.#shards.length) {
      const coming = this.#obtain(this.#shards[this.#started++]);
      // A failure shows when its turn comes.
      coming.catch(() => {});
      this.#coming.push(coming);
    }
    return this.#lent = await this.#coming.shift() ?? null;
  }

  cancel() {
    this.#stop.abort();
    this.#options.signal?.removeEventListener("abort", this.#onAbort);
  }

  async #obtain(shard) {
    const spare = this.#spare.pop();
    const memory = spare?.byteLength >= shard.bytes ? spare : new ArrayBuffer(shard.bytes);
    const bytes = new Uint8Array(memory, 0, shard.bytes);
    if (await this.#restore(shard, bytes)) return bytes;
    await this.#download(shard, bytes);
    if (!(await this.#store.put(shard.sha256, bytes))) this.isStored = false;
    return bytes;
  }

  // A stored copy that is damaged counts as none.
  async #restore(shard, bytes) {
    const response = await this.#store.get(shard.sha256);
    if (!response) return false;
    const part = { shard, bytes, filled: 0 };
    return this.#receive(response, part).then(() => verify(part)).then(() => true, () => false);
  }

  async #download(shard, bytes) {
    const part = { shard, bytes, filled: 0 };
    const { signal } = this.#stop;
    // The browser's HTTP cache would be a second copy, or the copy that is bad.
    let cache = this.#store.isWritable ? "no-store" : "default";
    for (let [failures, furthest] = [0, 0]; ; cache = "no-store") {
      try {
        await this.#request(part, cache);
        return await verify(part);
      } catch (error) {
        signal.throwIfAborted();
        if (part.filled > furthest && error.canResume) [failures, furthest] = [0, part.filled];
        if (!(error instanceof ModelError) || error.isFinal || failures === PAUSES.length) throw error;
        if (!error.canResume) part.filled = 0;
        await new Promise((resolve) => { setTimeout(resolve, PAUSES[failures++]); });
      }
    }
  }

  // Asks for the bytes that `part` lacks.
  async #request(part, cache) {
    const what = `The model's shard ${part.shard.url}`;
    const headers = part.filled > 0 ? { range: `bytes=${part.filled}-` } : {};
    const response = await fetchInTime(part.shard.url, { signal: this.#stop.signal, cache, headers }).catch((error) => {
      throw Object.assign(unfetchable(what, error.message), { canResume: true });
    });
    const { ok, status } = response;
    const isFinal = status < 500 && ![408, 416, 429].includes(status);
    if (!ok) throw Object.assign(unfetchable(what, `the server answered ${status}`), { isFinal });
    if (status !== 206) part.filled = 0;
    await this.#receive(response, part, (count) => { this.downloaded += count; });
  }

  async #receive(response, part, onBytes) {
    const [chunks, { shard, bytes }] = [new Chunks(response.body), part];
    const brokeOff = (error) => {
      const why = `its download broke off after ${part.filled} bytes (${error.message})`;
      throw Object.assign(truncated(shard, why), { canResume: part.filled < bytes.length });
    };
    try {
      for (let chunk; (chunk = await chunks.read().catch(brokeOff));) {
        this.#stop.signal.throwIfAborted();
        if (part.filled + chunk.length > bytes.length) throw swapped(shard);
        bytes.set(chunk, part.filled);
        part.filled += chunk.length;
        onBytes?.(chunk.length);
        this.#report(shard, part.filled);
      }
    } finally {
      chunks.cancel();
    }
  }

  // Progress never goes back, even if a shard starts over.
  #report(shard, filled) {
    if (filled <= shard.reached) return;
    this.#loaded += filled - shard.reached;
    shard.reached = filled;
    this.#options.onProgress?.({ loaded: this.#loaded, total: this.length });
  }
}

function decode(text) {
  let index;
  try {
    index = JSON.parse(text);
  } catch (error) {
    throw corrupted(`its index is malformed (${error.message})`);
  }
  if (index.format !== "torch-webgpu-shards") throw foreign("it is JSON, but no index of shards");
  if (index.version !== 1) {
    const cause = `The model file has format version ${JSON.stringify(index.version)} of the index`;
    throw new ModelError("version", cause, "use the player of the torch-webgpu that exported it");
  }
  const isText = (value, pattern) => typeof value === "string" && pattern.test(value);
  const isSound = (shard) => isText(shard?.file, /^[\w.-]*\.bin$/) && isText(shard.sha256, /^[0-9a-f]{64}$/)
    && isCount(shard.bytes) && shard.bytes > 0 && shard.bytes <= LARGEST_SHARD;
  const { shards } = index;
  ensure(
    Array.isArray(shards) && shards.length > 0 && shards.every(isSound),
    "its index is malformed (it must list shards in its own folder)",
  );
  return shards;
}

async function verify({ shard, bytes, filled }) {
  if (filled < bytes.length) throw truncated(shard, `it has ${filled} bytes, and needs ${bytes.length}`);
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  if (Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("") !== shard.sha256) throw swapped(shard);
}

const FIX = "load the model again, which keeps the shards so far, or upload its files again";

function truncated({ url }, why) {
  return new ModelError("truncated", `The model's shard ${url} is truncated: ${why}`, FIX);
}

function swapped({ url }) {
  return new ModelError("corrupted", `The model's shard ${url} is not the one that its index lists`, FIX);
}
