// GPU memory. A buffer that is larger than a binding is held as pages, as the plan expects.

import { DTYPES, MOST_ELEMENTS, isCount } from "./dtypes.js";
import { ensure } from "./errors.js";

export function checkedBytes(bytes, dtype) {
  ensure(isCount(bytes) && bytes <= MOST_ELEMENTS * DTYPES.get(dtype).bytes, `a buffer claims ${bytes} bytes`);
  return bytes;
}

export class Storage {
  #gpu;
  #pageBytes;
  #pages = [];

  constructor(gpu, bytes, pageBytes) {
    this.#gpu = gpu;
    this.#pageBytes = pageBytes;
    this.bytes = bytes;
  }

  // A plan for a range of sizes may bind pages past the end. Those get a stub.
  page(number) {
    const bytes = Math.min(this.#pageBytes, this.bytes - number * this.#pageBytes);
    const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    return this.#pages[number] ??= this.#gpu.buffer(bytes, STORAGE | COPY_SRC | COPY_DST);
  }

  // The part of each page that lies in a span: its buffer, where in that and in the span, its size.
  *parts(start, bytes) {
    for (let done = 0; done < bytes;) {
      const [number, at] = [Math.floor((start + done) / this.#pageBytes), (start + done) % this.#pageBytes];
      const size = Math.min(bytes - done, this.#pageBytes - at);
      yield { buffer: this.page(number), at, done, size };
      done += size;
    }
  }

  // Copies its first bytes. The two may have pages of different sizes.
  copyTo(encoder, target, bytes) {
    for (const from of this.parts(0, inWords(bytes))) {
      for (const to of target.parts(from.done, from.size)) {
        encoder.copyBufferToBuffer(from.buffer, from.at + to.done, to.buffer, to.at, to.size);
      }
    }
  }

  write(bytes, start = 0) {
    const { queue } = this.#gpu.device;
    for (const { buffer, at, done, size } of this.parts(start, bytes.length)) {
      const whole = size - (size % 4);
      queue.writeBuffer(buffer, at, bytes, done, whole);
      if (whole === size) continue;
      const lastWord = new Uint8Array(4);
      lastWord.set(bytes.subarray(done + whole, done + size));
      queue.writeBuffer(buffer, at + whole, lastWord);
    }
  }
}

export const inWords = (bytes) => Math.ceil(bytes / 4) * 4;

// The memory that lives for one run. Runs go one at a time, so each may use all of it.
export class Pool {
  #gpu;
  #pageBytes;
  // The storages of each size.
  #classes = new Map();
  #taken = new Set();

  constructor(gpu, pageBytes) {
    this.#gpu = gpu;
    this.#pageBytes = pageBytes;
  }

  take(bytes) {
    const size = bytes > this.#pageBytes
      ? Math.ceil(bytes / this.#pageBytes) * this.#pageBytes
      : 2 ** Math.ceil(Math.log2(Math.max(bytes, 256)));
    if (!this.#classes.has(size)) this.#classes.set(size, []);
    const storages = this.#classes.get(size);
    const storage = storages.find((each) => !this.#taken.has(each))
      ?? storages[storages.push(new Storage(this.#gpu, size, this.#pageBytes)) - 1];
    this.#taken.add(storage);
    return storage;
  }

  release(storage) {
    this.#taken.delete(storage);
  }

  releaseAll() {
    this.#taken.clear();
  }
}

// The `most` latest staging buffers that are not in use.
export class IdleBuffers {
  #gpu;
  #most;
  #buffers = [];

  constructor(gpu, most) {
    this.#gpu = gpu;
    this.#most = most;
  }

  // One with a size in that range, if there is any.
  take(leastBytes, mostBytes) {
    const at = this.#buffers.findIndex(({ size }) => size >= leastBytes && size <= mostBytes);
    return at < 0 ? undefined : this.#buffers.splice(at, 1)[0];
  }

  keep(buffer) {
    if (this.#buffers.push(buffer) > this.#most) this.#gpu.free(this.#buffers.shift());
  }
}
