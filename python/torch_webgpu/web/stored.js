// The weights and states on the GPU, which a model's entry points share.

import { ensure } from "./errors.js";
import { Storage } from "./memory.js";
import { States } from "./states.js";

// How much may wait in the queue's own memory during a load.
const QUEUED_BYTES = 8 << 20;

export class Stored {
  #gpu;
  #entries;
  #items = new Map();
  // Where each tensor of the file goes.
  #targets = new Map();

  constructor(gpu, entries) {
    this.#gpu = gpu;
    this.#entries = entries;
  }

  // The {live, first, saved} behind an item of a manifest's `stored`. It allocates nothing yet.
  claim(item, { role, dtype }, bytes, pageBytes) {
    const { tensor, state } = item;
    const [isState, entry] = [role === "state" || state !== undefined, this.#entries.get(tensor)];
    const fits = tensor === null ? isState : entry?.dtype === dtype && entry.bytes === bytes;
    ensure(fits, `tensor "${tensor}" does not fit its buffer`);
    // Before version 3 a state has no name, and nothing shares it.
    const key = state !== undefined ? `state ${state}` : isState ? item : `weight ${tensor}`;
    const layout = JSON.stringify([tensor, dtype, bytes, pageBytes]);
    if (!this.#items.has(key)) {
      const storage = () => new Storage(this.#gpu, bytes, pageBytes);
      const [live, first] = [storage(), isState && tensor !== null ? storage() : null];
      this.#items.set(key, { layout, live, first, saved: isState ? storage() : null });
      ensure(!this.#targets.has(tensor), "two buffers share a tensor");
      if (tensor !== null) this.#targets.set(tensor, first ?? live);
    }
    const found = this.#items.get(key);
    ensure(found.layout === layout, "its entry points disagree on a buffer that they share");
    return found;
  }

  // Streams the rest of the file to the GPU, and returns the states.
  async upload(file) {
    const items = [...this.#items.values()];
    const weights = items.filter(({ saved }) => !saved);
    Storage.pack(weights.map(({ live }) => live));
    let [queued, before] = [0, null];
    for (const name of file.unread()) {
      await file.read(name, async (block, offset) => {
        this.#gpu.guarded(() => this.#targets.get(name)?.write(block, offset));
        queued += block.length;
        if (queued < QUEUED_BYTES) return;
        queued = 0;
        // Some browsers hold writes back until a submit.
        this.#gpu.device.queue.submit([]);
        await before;
        (before = this.#gpu.idle()).catch(() => {});
      });
    }
    await file.finish();
    const bytes = items.reduce((all, { live }) => all + live.bytes, 0);
    const states = new States(this.#gpu, items.filter(({ saved }) => saved), bytes);
    states.reset();
    await this.#gpu.idle();
    return states;
  }
}
