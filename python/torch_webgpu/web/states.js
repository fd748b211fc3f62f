// The buffers that a model updates from run to run. A run that fails must not change them unseen.

import { ModelError } from "./errors.js";
import { Storage, inWords } from "./memory.js";

// States are copied before each run if they are this small, or this small a share of the model.
const SAVED_BYTES = 1 << 20;
const SAVED_SHARE = 1 / 64;

export class States {
  #gpu;
  #pageBytes;
  #mostSaved;
  // By buffer: its storage, its first contents unless they are zeros, and those before the last run.
  #all = new Map();
  #bytes = 0;
  #damage = null;

  constructor(gpu, pageBytes, modelBytes) {
    this.#gpu = gpu;
    this.#pageBytes = pageBytes;
    this.#mostSaved = Math.max(SAVED_BYTES, SAVED_SHARE * modelBytes);
  }

  add(id, live, hasContents) {
    const like = () => new Storage(this.#gpu, live.bytes, this.#pageBytes);
    this.#all.set(id, { live, first: hasContents ? like() : null, saved: like() });
    this.#bytes += live.bytes;
  }

  first(id) {
    return this.#all.get(id)?.first;
  }

  reset() {
    this.#restore("first");
    this.#damage = null;
  }

  check() {
    if (this.#damage) throw this.#damage;
  }

  save(encoder) {
    if (this.#bytes > this.#mostSaved) return;
    for (const { live, saved } of this.#all.values()) this.#copy(encoder, live, saved);
  }

  rollBack(fault) {
    if (this.#bytes <= this.#mostSaved) {
      this.#restore("saved");
      return;
    }
    const cause = `An earlier run failed (${fault.code}) after it may have changed the model's state`;
    this.#damage = new ModelError("state", cause, "call reset()");
  }

  #restore(which) {
    const encoder = this.#gpu.device.createCommandEncoder();
    for (const state of this.#all.values()) this.#copy(encoder, state[which], state.live);
    this.#gpu.device.queue.submit([encoder.finish()]);
  }

  // No source stands for zeros.
  #copy(encoder, source, target) {
    for (const { buffer, done, size } of target.parts(0, inWords(target.bytes))) {
      if (source) encoder.copyBufferToBuffer(source.page(done / this.#pageBytes), 0, buffer, 0, size);
      else encoder.clearBuffer(buffer);
    }
  }
}
