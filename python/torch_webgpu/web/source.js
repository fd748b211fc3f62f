// Where a model's bytes come from: one file, or the shards that an index lists.
//
// A source has `length`, unless that is uncertain, `read()` as Chunks has it, and `cancel()`.

import { ModelError } from "./errors.js";
import { Shards } from "./shards.js";
import { Chunks, fetchCurrent } from "./streams.js";

const LONGEST_INDEX = 1 << 24;

export async function openSource(given, options) {
  const { signal, onProgress } = options;
  signal?.throwIfAborted();
  const file = new SingleFile(...await streamOf(given, signal), onProgress);
  // A stream that the caller fetched knows nothing of the signal, and may have stalled.
  const cancel = () => file.cancel();
  signal?.addEventListener("abort", cancel);
  file.onEnd = () => signal?.removeEventListener("abort", cancel);
  try {
    const start = await file.peek(8);
    // A container starts with a length, whose high bytes are zero.
    if (start[0] !== "{".charCodeAt(0) || start.subarray(0, 8).includes(0)) return file;
    const index = new TextDecoder().decode(await file.peek(LONGEST_INDEX));
    file.cancel();
    signal?.throwIfAborted();
    // Not where a redirect led, which may be a signed URL for this one file.
    const url = given instanceof Response ? given.url : file.isFetched && new Request(given).url;
    return await Shards.open(index, url, options);
  } catch (error) {
    file.cancel();
    signal?.throwIfAborted();
    throw error;
  }
}

class SingleFile {
  isStored = false;
  #chunks;
  #onProgress;
  #peeked = null;
  #received = 0;

  constructor(stream, length, isFetched, onProgress) {
    Object.assign(this, { length, isFetched });
    this.#chunks = new Chunks(stream);
    this.#onProgress = onProgress;
  }

  get downloaded() {
    return this.isFetched ? this.#received : 0;
  }

  // At least so many of the first bytes, if it has them. They will be read again.
  async peek(count) {
    const parts = [];
    for (let [chunk, size] = [null, 0]; size < count && (chunk = await this.read()); size += chunk.length) {
      parts.push(chunk.slice());
    }
    return this.#peeked = parts.length === 1 ? parts[0] : new Uint8Array(await new Blob(parts).arrayBuffer());
  }

  async read() {
    const peeked = this.#peeked;
    this.#peeked = null;
    if (peeked) return peeked;
    const chunk = await this.#chunks.read().catch((error) => {
      const cause = `The model file is truncated: its download broke off after ${this.#received} bytes`;
      throw new ModelError("truncated", `${cause} (${error.message})`, "download it again");
    });
    this.#received += chunk?.length ?? 0;
    return chunk;
  }

  report(loaded, total) {
    this.#onProgress?.({ loaded, total });
  }

  cancel() {
    this.#chunks.cancel();
    this.onEnd();
  }
}

// The bytes, how many there are if that is certain, and whether they come from a server.
async function streamOf(given, signal) {
  if (given instanceof ArrayBuffer || ArrayBuffer.isView(given)) given = new Blob([given]);
  if (given instanceof Blob) return [given.stream(), given.size, false];
  const response = await fetchCurrent(given, "The model file", signal);
  // A compressed response gives its length on the wire, and another origin may hide that it is one.
  const isPlain = response.type === "basic" && !response.headers.has("content-encoding");
  const length = isPlain ? response.headers.get("content-length") : null;
  return [response.body, length === null ? null : Number(length), true];
}
