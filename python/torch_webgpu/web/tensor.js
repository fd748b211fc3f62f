// An output that stays on the GPU. It outlives its model, and any model on its device takes it.

import { Readback } from "./readback.js";
import { DTYPES, product } from "./dtypes.js";
import { ModelError, badInput } from "./errors.js";
import { Gpu } from "./gpu.js";
import { Storage } from "./memory.js";

const PAGE_BYTES = 128 << 20;

// What only the player may do with one.
export const internals = {};

export class GpuTensor {
  #gpu;
  #storage;
  #type;
  #isDisposed = false;
  // The runs and reads that were asked for before it was disposed of, and still need it.
  #users = 0;

  constructor(device, dtype, shape) {
    this.#type = DTYPES.get(dtype);
    this.#gpu = new Gpu(device);
    this.#storage = new Storage(this.#gpu, product(shape) * this.#type.bytes, PAGE_BYTES);
    Object.freeze(Object.assign(this, { shape: Object.freeze([...shape]), dtype: this.#type.name }));
  }

  get buffer() {
    this.#check();
    return this.#storage.bytes <= PAGE_BYTES ? this.#storage.page(0).buffer : null;
  }

  async read() {
    const release = internals.hold(this, this.#gpu.device);
    try {
      const { device } = this.#gpu;
      // Its staging buffer goes with it.
      const reader = new Gpu(device);
      let collect;
      const stage = (encoder) => { collect = new Readback(reader).stage(encoder, [[this.#storage, this.#storage.bytes]], true); };
      reader.guarded(() => device.queue.submit([reader.encode(stage)]));
      const [bytes] = await collect().finally(() => reader.close());
      return { data: new this.#type.array(bytes.buffer), shape: [...this.shape], dtype: this.dtype };
    } finally {
      release();
    }
  }

  dispose() {
    this.#isDisposed = true;
    if (this.#users === 0) this.#gpu.close();
  }

  #check() {
    if (this.#isDisposed) throw new ModelError("disposed", "The tensor was disposed of", "compute it again");
  }

  static {
    internals.storageOf = (tensor) => tensor.#storage;
    internals.hold = (tensor, device) => {
      tensor.#check();
      if (device !== tensor.#gpu.device) {
        throw badInput("The tensor lies on another GPUDevice", "load both models with one device, or pass what read() gives");
      }
      tensor.#users++;
      return () => {
        tensor.#users--;
        if (tensor.#isDisposed) tensor.dispose();
      };
    };
  }
}
