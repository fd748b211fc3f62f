// Takes a run's inputs from the caller at once, who may fill the arrays again while the run waits its turn.

import { Storage } from "./memory.js";

// Between these sizes the copy is made on the GPU. Fresh memory on the host costs more than the upload.
const [LEAST_BYTES, MOST_BYTES] = [64 << 10, 128 << 20];
const KEPT_STORAGES = 4;

export class Uploads {
  #gpu;
  #idle = [];

  constructor(gpu) {
    this.#gpu = gpu;
  }

  // {copyTo(encoder, storage), release()} for these bytes as they are now.
  take(bytes) {
    const size = bytes.length;
    // WebGPU takes no view of memory that can grow.
    if (size < LEAST_BYTES || size > MOST_BYTES || bytes.buffer.resizable || bytes.buffer.growable) {
      const copy = bytes.slice();
      return { copyTo: (_, target) => target.write(copy), release() {} };
    }
    const at = this.#idle.findIndex((each) => each.bytes >= size);
    const storage = at < 0 ? new Storage(this.#gpu, size, MOST_BYTES) : this.#idle.splice(at, 1)[0];
    this.#gpu.guarded(() => storage.write(bytes));
    return {
      copyTo: (encoder, target) => storage.copyTo(encoder, target, size),
      release: () => {
        if (this.#idle.push(storage) > KEPT_STORAGES) this.#gpu.free(this.#idle.shift().page(0));
      },
    };
  }
}
