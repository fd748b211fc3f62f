// GPU memory. A buffer that is larger than a binding is held as pages, as the plan expects.

import { DTYPES, MOST_ELEMENTS, isCount } from "./dtypes.js";
import { ensure } from "./errors.js";

const SLAB_BYTES = 64 << 20;

const roundingUpTo = (unit) => (bytes) => Math.ceil(bytes / unit) * unit;
export const inWords = roundingUpTo(4);
// A shader may read the last element as part of a vector, and a binding cannot be empty.
export const inVectors = (bytes) => roundingUpTo(16)(Math.max(bytes, 1));
// To where the next binding in a buffer may start.
export const inBindings = roundingUpTo(256);

export function checkedBytes(bytes, dtype) {
  ensure(isCount(bytes) && bytes <= MOST_ELEMENTS * DTYPES.get(dtype).bytes, `a buffer claims ${bytes} bytes`);
  return bytes;
}

export class Storage {
  #gpu;
  #pageBytes;
  #pages = [];
  #packed = null;

  constructor(gpu, bytes, pageBytes) {
    this.#gpu = gpu;
    this.#pageBytes = pageBytes;
    this.bytes = bytes;
  }

  // Puts those that fit a page side by side in a few buffers, since a browser's checks of a dispatch take
  // time for each buffer. No shader may write them: a dispatch cannot read one part of a buffer and write another.
  static pack(storages) {
    let slab;
    for (const storage of storages.filter((each) => each.bytes <= Math.min(each.#pageBytes, SLAB_BYTES))) {
      const size = inVectors(storage.bytes);
      if (!(slab?.bytes + size <= SLAB_BYTES)) slab = { bytes: 0, buffer: null };
      storage.#packed = { slab, offset: slab.bytes, size };
      slab.bytes += inBindings(size);
    }
  }

  // As a binding. It takes memory when it is first asked for.
  page(number) {
    return this.#pages[number] ??= this.#allocate(number);
  }

  #allocate(number) {
    const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const create = (bytes) => this.#gpu.buffer(bytes, STORAGE | COPY_SRC | COPY_DST);
    if (number === 0 && this.#packed) {
      const { slab, offset, size } = this.#packed;
      return { buffer: slab.buffer ??= create(slab.bytes), offset, size };
    }
    // A plan for a range of sizes may bind pages past the end. Those get a stub.
    return { buffer: create(Math.min(this.#pageBytes, this.bytes - number * this.#pageBytes)), offset: 0 };
  }

  // The part of each page that lies in a span: its buffer, where in that and in the span, its size.
  *parts(start, bytes) {
    for (let done = 0; done < bytes;) {
      const [number, at] = [Math.floor((start + done) / this.#pageBytes), (start + done) % this.#pageBytes];
      const size = Math.min(bytes - done, this.#pageBytes - at);
      const { buffer, offset } = this.page(number);
      yield { buffer, at: offset + at, done, size };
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
