// Fetching, and reading a stream without making garbage of all its bytes.

import { ModelError } from "./errors.js";

const CHUNK_BYTES = 1 << 20;
const STALL_MS = 30_000;

export function unfetchable(what, why) {
  return new ModelError("fetch", `${what} cannot be fetched: ${why}`, "check its URL, and that its server allows this page");
}

// The server is asked even if the browser has a copy, so that a changed model is noticed.
export async function fetchCurrent(source, what, signal) {
  const failed = (why) => unfetchable(`${what} ${source?.url ?? source}`, why);
  const response = source instanceof Response ? source
    : await fetchInTime(source, { signal, cache: "no-cache" }).catch((error) => {
      signal?.throwIfAborted();
      throw failed(error.message);
    });
  if (!response.ok) throw failed(`the server answered ${response.status}`);
  if (response.bodyUsed) throw failed("the response has been read already");
  return response;
}

// As `fetch`, but it fails if the server does not answer.
export function fetchInTime(source, options) {
  const stall = new AbortController();
  const signal = AbortSignal.any([stall.signal, options.signal, source?.signal].filter(Boolean));
  return unlessStalled(fetch(source, { ...options, signal }), () => stall.abort());
}

function unlessStalled(promise, giveUp) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      reject(new Error("the server stopped sending"));
      giveUp();
    }, STALL_MS);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

// A response that is made of the bytes themselves would copy them all.
export function streamOf(bytes) {
  let at = 0;
  const pull = (stream) => (at < bytes.length ? stream.enqueue(bytes.subarray(at, at += CHUNK_BYTES)) : stream.close());
  return new ReadableStream({ pull });
}

export class Chunks {
  #reader;
  #memory = null;

  constructor(stream) {
    stream ??= new Blob().stream();
    try {
      this.#reader = stream.getReader({ mode: "byob" });
      this.#memory = new ArrayBuffer(CHUNK_BYTES);
    } catch {
      this.#reader = stream.getReader();
    }
  }

  // The next bytes, which last until the next call, or null at the end. It fails if none come for long.
  async read() {
    const next = this.#memory ? this.#reader.read(new Uint8Array(this.#memory)) : this.#reader.read();
    const { done, value } = await unlessStalled(next, () => this.cancel());
    this.#memory &&= value?.buffer;
    return done ? null : value;
  }

  cancel() {
    this.#reader.cancel().catch(() => {});
  }
}
