// The buffers that a model updates from run to run. A run that fails must not change them unseen.

import { ModelError } from "./errors.js";

// States are copied before each run if they are this small, or this small a share of the model.
const SAVED_BYTES = 1 << 20;
const SAVED_SHARE = 1 / 64;

export class States {
  #gpu;
  // Each is {live, first, saved}: its storage, its first contents unless they are zeros, and those before a run.
  #all;
  #mostSaved;
  #damage = null;

  constructor(gpu, all, modelBytes) {
    this.#gpu = gpu;
    this.#all = all;
    this.#mostSaved = Math.max(SAVED_BYTES, SAVED_SHARE * modelBytes);
  }

  reset() {
    this.#restore(this.#all, "first");
    this.#damage = null;
  }

  check() {
    if (this.#damage) throw this.#damage;
  }

  // Whether they are small enough, and so were saved.
  save(encoder, states) {
    if (states.reduce((all, { live }) => all + live.bytes, 0) > this.#mostSaved) return false;
    for (const { live, saved } of states) live.copyTo(encoder, saved, live.bytes);
    return true;
  }

  rollBack(states) {
    this.#restore(states, "saved");
  }

  spoil(fault) {
    const cause = `An earlier run failed (${fault.code}) after it may have changed the model's state`;
    this.#damage = new ModelError("state", cause, "call reset()");
  }

  #restore(states, which) {
    this.#gpu.guarded(() => {
      const commands = this.#gpu.encode((encoder) => {
        for (const { live, [which]: source } of states) {
          if (source) source.copyTo(encoder, live, live.bytes);
          else for (const { buffer } of live.parts(0, live.bytes)) encoder.clearBuffer(buffer);
        }
      });
      this.#gpu.device.queue.submit([commands]);
    });
  }
}
