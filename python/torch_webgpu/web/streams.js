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
    : await fetch(source, { signal, cache: "no-cache" }).catch((error) => {
      signal?.throwIfAborted();
      throw failed(error.message);
    });
  if (!response.ok) throw failed(`the server answered ${response.status}`);
  if (response.bodyUsed) throw failed("the response has been read already");
  return response;
}

// Its signal aborts with the given one, or when no bytes have come for long.
export class StallWatch {
  #stall = new AbortController();
  #timer;

  constructor(signal) {
    this.signal = AbortSignal.any([this.#stall.signal, signal].filter(Boolean));
    this.keepAlive();
  }

  keepAlive() {
    this.end();
    this.#timer = setTimeout(() => this.#stall.abort(new Error("the server stopped sending")), STALL_MS);
  }

  end() {
    clearTimeout(this.#timer);
  }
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

  // The next bytes, which last until the next call, or null at the end.
  async read() {
    const { done, value } = await (this.#memory ? this.#reader.read(new Uint8Array(this.#memory)) : this.#reader.read());
    this.#memory &&= value?.buffer;
    return done ? null : value;
  }

  cancel() {
    this.#reader.cancel().catch(() => {});
  }
}
