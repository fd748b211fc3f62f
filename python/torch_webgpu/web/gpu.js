// The device: opening it, its buffers, and turning its errors into exceptions.

import { ModelError, gpuFailure, gpuLost } from "./errors.js";

const OPTIONAL_FEATURES = ["shader-f16", "subgroups"];

export class Gpu {
  #isOwned;
  #buffers = new Set();
  #failure = null;

  static async open(given, baseline) {
    if (given) return new Gpu(given, false, baseline);
    const unsupported = (why, fix) => new ModelError("no-webgpu", `This browser has no WebGPU${why}`, fix);
    const upgrade = "use a current Chrome, Edge, Firefox or Safari, with hardware acceleration on";
    if (!globalThis.navigator?.gpu) {
      throw globalThis.isSecureContext === false
        ? unsupported(" on an insecure page", "serve the page over HTTPS or from localhost")
        : unsupported("", upgrade);
    }
    const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
    if (!adapter) throw unsupported(" adapter", upgrade);
    const requiredFeatures = OPTIONAL_FEATURES.filter((name) => !baseline && adapter.features.has(name));
    const device = await adapter.requestDevice({ requiredFeatures }).catch(({ message }) => {
      throw gpuFailure(message);
    });
    return new Gpu(device, true, baseline);
  }

  constructor(device, isOwned, baseline) {
    this.device = device;
    this.#isOwned = isOwned;
    const has = (name) => !baseline && device.features.has(name);
    this.hasF16 = has("shader-f16");
    // Kernels number their threads by subgroup, which takes a built-in that came later.
    const hasSubgroups = has("subgroups") && navigator.gpu.wgslLanguageFeatures?.has("subgroup_id");
    this.subgroupSize = hasSubgroups ? device.adapterInfo?.subgroupMinSize ?? 4 : 0;
    device.lost.then(({ message }) => {
      this.#failure ??= gpuLost(message);
    });
  }

  // Whole vectors, since a shader may read the last element as part of one.
  buffer(bytes, usage) {
    const buffer = this.device.createBuffer({ size: Math.ceil(Math.max(bytes, 1) / 16) * 16, usage });
    this.#buffers.add(buffer);
    return buffer;
  }

  free(buffer) {
    this.#buffers.delete(buffer);
    buffer.destroy();
  }

  // WebGPU reports errors on the side, and would otherwise hand back zeros.
  async guarded(work) {
    if (this.#failure) throw this.#failure;
    const filters = ["out-of-memory", "validation", "internal"];
    const release = await exclusive(this.device);
    filters.forEach((filter) => this.device.pushErrorScope(filter));
    const [outcome] = await Promise.allSettled([(async () => work())()]);
    const popped = filters.map(() => this.device.popErrorScope().catch(() => null));
    release();
    const error = (await Promise.all(popped)).findLast(Boolean);
    // A failed allocation leaves invalid buffers behind, so the model cannot go on.
    if (error) this.#failure ??= failure(error);
    if (this.#failure) throw this.#failure;
    if (outcome.status === "fulfilled") return outcome.value;
    throw outcome.reason;
  }

  close() {
    this.#failure = new ModelError("disposed", "The model was disposed of", "load it again");
    this.#buffers.forEach((buffer) => this.free(buffer));
    if (this.#isOwned) this.device.destroy();
  }
}

// Error scopes are one stack for a device, so models that share one take turns.
const turns = new WeakMap();

async function exclusive(device) {
  const before = turns.get(device);
  let release;
  turns.set(device, new Promise((resolve) => { release = resolve; }));
  await before;
  return release;
}

function failure(error) {
  return error instanceof GPUOutOfMemoryError
    ? new ModelError("gpu", "The GPU ran out of memory", "load the model again, and use smaller inputs")
    : gpuFailure(error.message.trim());
}
