// Runs a file from torch_webgpu.export on the browser's WebGPU.
// docs/reference/model-file.md gives the format.
//
// It only plays the file's plan: every kernel is WGSL from the file.

import { ModelError, corrupted } from "./errors.js";
import { ModelFile } from "./file.js";
import { Gpu } from "./gpu.js";
import { Player } from "./player.js";
import { Signature } from "./signature.js";

export { ModelError };

export async function load(source, { onProgress, signal, device, baseline = false } = {}) {
  const gpu = await Gpu.open(device, baseline);
  let file;
  try {
    file = await ModelFile.open(source, { onProgress, signal });
    const manifest = await file.document("manifest");
    const lowIr = await file.document("low_ir");
    const plan = await file.document("plan");
    const signature = trusting(() => new Signature(manifest, lowIr));
    const player = trusting(() => new Player(gpu, signature, lowIr, plan, file.entries));
    // Shaders compile while the weights arrive. A failure shows in the run that needs them.
    player.warmUp().catch(() => {});
    await player.upload(file);
    return new Model(gpu, signature, player);
  } catch (error) {
    file?.cancel();
    gpu.close();
    throw error;
  }
}

// A document that lacks a field fails wherever that is first read.
function trusting(read) {
  try {
    return read();
  } catch (error) {
    throw error instanceof ModelError ? error : corrupted(`it is malformed (${error.message})`);
  }
}

class Model {
  #gpu;
  #signature;
  #player;
  #last = Promise.resolve();

  constructor(gpu, signature, player) {
    this.#gpu = gpu;
    this.#signature = signature;
    this.#player = player;
    Object.assign(this, signature.describe());
    this.features = player.features();
  }

  async run(inputs) {
    const call = trusting(() => this.#signature.bind(inputs));
    return this.#inTurn(() => this.#player.run(call));
  }

  async reset() {
    return this.#inTurn(() => this.#player.reset());
  }

  dispose() {
    this.#gpu.close();
  }

  // Runs share memory and states, so they go one at a time, in the order of the calls.
  #inTurn(work) {
    const result = this.#last.then(() => this.#gpu.guarded(work));
    this.#last = result.catch(() => {});
    return result;
  }
}
