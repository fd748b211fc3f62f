// One model's use of a device: opening it, its buffers, and turning its errors into exceptions.

import { ModelError, gpuFailure, gpuLost, modelDisposed } from "./errors.js";
import { inVectors } from "./memory.js";
import { Poller } from "./polling.js";

const OPTIONAL_FEATURES = ["shader-f16", "subgroups"];
const BASELINE_BINDINGS = 8;
// A browser tells no count of cores. These vendors' GPUs are mostly integrated ones, or software.
const SMALL_VENDORS = /^(apple|intel|arm|qualcomm|samsung|img-tec|google|mesa|microsoft)$/;
const ERROR_FILTERS = ["out-of-memory", "validation", "internal"];

// Models share one device, so that a tensor on the GPU can pass between them. It goes with the last of them.
let shared = null;
// By device: {users, lost, error}, and for the shared one `forget`, after which a load opens another.
const records = new WeakMap();

export class Gpu {
  #buffers = new Set();
  #failure = null;
  #record;
  #checks = Promise.resolve();
  #poller;

  static async open({ device, baseline = false, gpuSize }) {
    if (![undefined, "small", "large"].includes(gpuSize)) {
      throw new ModelError("input", `gpuSize is ${String(gpuSize)}`, 'pass "small" or "large", or leave it out');
    }
    while (!device) {
      const opening = shared ??= openShared();
      device = await opening;
      if (opening !== shared) device = null;
    }
    return new Gpu(device, baseline, gpuSize);
  }

  constructor(device, baseline, size) {
    this.device = device;
    this.#poller = new Poller(device);
    const has = (name) => !baseline && device.features.has(name);
    const { subgroupMinSize, vendor, isFallbackAdapter } = device.adapterInfo ?? {};
    this.hasF16 = has("shader-f16");
    // Kernels number their threads by subgroup, which takes a built-in that came later.
    const hasSubgroups = has("subgroups") && navigator.gpu.wgslLanguageFeatures?.has("subgroup_id");
    this.subgroupSize = hasSubgroups ? subgroupMinSize ?? 4 : 0;
    this.bindings = baseline ? BASELINE_BINDINGS : device.limits.maxStorageBuffersPerShaderStage;
    this.size = size ?? (isFallbackAdapter || SMALL_VENDORS.test(vendor) ? "small" : "large");
    this.#record = recordOf(device);
    this.#record.users++;
  }

  // A promise of the error, which stays pending if the model is disposed of first.
  lost() {
    return this.#record.lost.then((error) => (this.#failure?.code === "disposed" ? new Promise(() => {}) : error));
  }

  buffer(bytes, usage, options) {
    const buffer = this.device.createBuffer({ size: inVectors(bytes), usage, ...options });
    this.#buffers.add(buffer);
    return buffer;
  }

  free(buffer) {
    this.#buffers.delete(buffer);
    buffer.destroy();
  }

  // The command buffer of what `record` does with an encoder.
  encode(record) {
    const encoder = this.device.createCommandEncoder();
    record(encoder);
    return encoder.finish();
  }

  // WebGPU reports errors on the side, and would otherwise hand back zeros. `checked` throws them.
  // Error scopes are one stack for a device, so `work` must not wait.
  guarded(work) {
    this.#check();
    ERROR_FILTERS.forEach((filter) => this.device.pushErrorScope(filter));
    try {
      return work();
    } finally {
      const popped = ERROR_FILTERS.map(() => this.device.popErrorScope().catch(() => null));
      this.#checks = this.#checks.then(async () => {
        const error = (await Promise.all(popped)).findLast(Boolean);
        // A failed allocation leaves invalid buffers behind, so the model cannot go on.
        if (error) this.#failure ??= failure(error);
      });
    }
  }

  // Waits for a promise of the device, and for the errors of the work so far.
  async checked(promise, { isUrgent = false } = {}) {
    const [outcome] = await this.#poller.during(Promise.allSettled([promise, this.#checks]), isUrgent);
    this.#check();
    if (outcome.status === "rejected") throw gpuLost(outcome.reason.message);
  }

  idle() {
    return this.checked(this.device.queue.onSubmittedWorkDone());
  }

  #check() {
    const error = this.#failure ?? this.#record.error;
    if (error) throw error;
  }

  close() {
    if (this.#failure?.code === "disposed") return;
    this.#failure = modelDisposed();
    this.#buffers.forEach((buffer) => this.free(buffer));
    if (--this.#record.users > 0 || !this.#record.forget) return;
    this.#record.forget();
    this.device.destroy();
  }
}

function recordOf(device) {
  if (!records.has(device)) {
    const record = { users: 0, forget: null };
    record.lost = device.lost.then(({ message, reason }) => {
      record.forget?.();
      return record.error = gpuLost(message || reason);
    });
    records.set(device, record);
  }
  return records.get(device);
}

function openShared() {
  const forget = () => {
    if (shared === opening) shared = null;
  };
  const opening = openDevice().then((device) => {
    recordOf(device).forget = forget;
    return device;
  });
  opening.catch(forget);
  return opening;
}

async function openDevice() {
  const unsupported = (why, fix) => new ModelError("no-webgpu", `This browser has no WebGPU${why}`, fix);
  const upgrade = "use a current Chrome, Edge, Firefox or Safari, with hardware acceleration on";
  if (!globalThis.navigator?.gpu) {
    throw globalThis.isSecureContext === false
      ? unsupported(" on an insecure page", "serve the page over HTTPS or from localhost")
      : unsupported("", upgrade);
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw unsupported(" adapter", upgrade);
  const requiredFeatures = OPTIONAL_FEATURES.filter((name) => adapter.features.has(name));
  const requiredLimits = { maxStorageBuffersPerShaderStage: adapter.limits.maxStorageBuffersPerShaderStage };
  return adapter.requestDevice({ requiredFeatures, requiredLimits }).catch(({ message }) => {
    throw gpuFailure(message);
  });
}

function failure(error) {
  return error instanceof GPUOutOfMemoryError
    ? new ModelError("gpu", "The GPU ran out of memory", "load the model again, and use smaller inputs")
    : gpuFailure(error.message.trim());
}
