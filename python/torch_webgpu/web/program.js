// One entry point's plan as dispatches: gives each buffer its memory, and each dispatch its bind group.

import { badInput, ensure } from "./errors.js";
import { tableOf } from "./formulas.js";
import { Storage, checkedBytes, inBindings } from "./memory.js";
import { Passes } from "./passes.js";
import { Plan } from "./plan.js";
import { Signature } from "./signature.js";

// How many sets of sizes keep their bind groups.
const KEPT_SIZES = 32;
// For a file that gives no costs.
const DISPATCH_COST = 2 ** 29;
const MOST_ROWS = 2 ** 17;

export class Program {
  // The states that it writes.
  states = [];
  hasPreprocessed = false;
  #player;
  #plan;
  #buffers;
  // The weights, the states and what the preprocessing kernels leave, by buffer.
  #resident = new Map();
  #prepared = new Map();

  // Checks every size that a load allocates, and allocates none.
  constructor(player, manifest, lowIr, plan) {
    const { gpu, stored, pipelines } = this.#player = player;
    this.signature = new Signature(manifest, lowIr);
    this.passes = new Passes(gpu);
    this.#buffers = lowIr.buffers;
    this.#plan = new Plan(gpu, plan, lowIr.buffers.length, pipelines);
    const { formulas, kernels, preprocessing, pageBytes } = this.#plan;
    const values = tableOf(formulas, this.#sizesNear(0));
    for (const item of this.signature.stored) {
      const buffer = this.#buffers[item.buffer];
      const shared = stored.claim(item, buffer, this.#bytesOf(item.buffer, values), pageBytes);
      this.#resident.set(item.buffer, shared.live);
      if (buffer.role === "state") this.states.push(shared);
    }
    ensure(new Set(this.#resident.values()).size === this.#resident.size, "two buffers share a tensor");
    const later = new Set(kernels.slice(preprocessing).flat());
    for (const id of kernels.slice(0, preprocessing).flat()) {
      if (!later.has(id) || this.#resident.has(id)) continue;
      this.#resident.set(id, new Storage(gpu, this.#bytesOf(id, values), pageBytes));
    }
  }

  features() {
    return this.#plan.features();
  }

  // Compiles the shaders for runs whose sizes are about this large.
  async warmUp(size) {
    await this.#plan.compile(this.#plan.variantsFor(this.#sizesNear(size)) ?? []);
  }

  // The {steps, storages, bytes} of a run at these sizes.
  async preparedFor(symbols) {
    // Long dispatches are cut anew once the GPU proves much slower or faster than was thought.
    const key = [...symbols, this.#plan.hasBursts && Math.floor(Math.log2(this.#player.pacer.budget) / 2)].join();
    const prepared = this.#prepared.get(key) ?? await this.#prepare(symbols);
    // A map keeps its order, so the first is the one that was used longest ago.
    this.#prepared.delete(key);
    this.#prepared.set(key, prepared);
    if (this.#prepared.size > KEPT_SIZES) {
      const [[oldestKey, oldest]] = this.#prepared;
      this.#player.gpu.free(oldest.parameters);
      this.#prepared.delete(oldestKey);
    }
    return prepared;
  }

  async #prepare(symbols) {
    const variants = this.#plan.variantsFor(symbols);
    if (!variants) {
      const [sizes, most] = [symbols, this.#plan.ranges.at(-1).most].map((v) => this.signature.sizesAsText(v));
      throw badInput(`${sizes} is outside the exported range for browsers, which ends at ${most}`, "use smaller inputs");
    }
    const pipelines = await this.#plan.compile(variants);
    const values = tableOf(this.#plan.formulas, symbols);
    const bytes = this.#buffers.map((_, id) => this.#bytesOf(id, values));
    return this.#player.gpu.guarded(() => {
      const { storages, dispatches } = this.#place(variants, values, bytes);
      const bursts = dispatches.flatMap((dispatch) => burstsOf(dispatch, values, this.#player.pacer.budget));
      const { steps, parameters } = this.#bind(bursts, pipelines);
      const afterPreprocessing = steps.filter(({ isPreprocessing }) => !isPreprocessing);
      const canFault = steps.some((step) => step.canFault);
      return { steps, afterPreprocessing, canFault, storages, bytes, parameters };
    });
  }

  #bind(dispatches, pipelines) {
    const { gpu, scalars, faults } = this.#player;
    const sizeOf = ({ parameters }) => inBindings(4 * parameters.length);
    const words = new Uint32Array(dispatches.reduce((all, each) => all + sizeOf(each) / 4, 0));
    const parameters = gpu.buffer(words.byteLength, GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST);
    let offset = 0;
    const steps = dispatches.map((dispatch) => {
      const { grid: [width, height], cost, isPreprocessing } = dispatch;
      const { pipeline, layout, bindings } = pipelines.get(dispatch.shader);
      words.set(dispatch.parameters, offset / 4);
      const own = {
        parameters: { buffer: parameters, offset, size: sizeOf(dispatch) },
        scalars: { buffer: scalars },
        faults: faults.page(0),
      };
      offset += sizeOf(dispatch);
      const pages = [...dispatch.pages];
      const entries = bindings.map((kind, binding) => ({ binding, resource: own[kind] ?? pages.shift() }));
      const group = gpu.device.createBindGroup({ layout, entries });
      return { pipeline, group, width, height, cost, isPreprocessing, canFault: bindings.includes("faults") };
    });
    gpu.device.queue.writeBuffer(parameters, 0, words);
    return { steps, parameters };
  }

  // Gives every buffer its memory. Temporaries that are never alive together share theirs.
  #place(variants, values, bytes) {
    const { kernels, preprocessing, pageBytes } = this.#plan;
    const [pool, storages] = [this.#player.pool(pageBytes), new Map(this.#resident)];
    const storageOf = (id) => storages.get(id) ?? storages.set(id, pool.take(bytes[id])).get(id);
    pool.releaseAll();
    this.#buffers.forEach(({ role }, id) => role === "temporary" || storageOf(id));
    const lastUse = new Map(kernels.flatMap((operands, kernel) => operands.map((id) => [id, kernel])));
    const dispatches = variants.flatMap((variant, kernel) => {
      const slots = {
        operand: kernels[kernel].map(storageOf),
        scratch: variant.scratch.map((formula) => pool.take(checkedBytes(values[formula], "f64"))),
      };
      const isOver = (id) => lastUse.get(id) === kernel && this.#buffers[id].role === "temporary";
      [...slots.scratch, ...kernels[kernel].filter(isOver).map(storageOf)].forEach((each) => pool.release(each));
      return variant.dispatches.map((dispatch) => ({
        ...dispatch,
        pages: dispatch.pages.map(([kind, number, page]) => slots[kind][number].page(page)),
        isPreprocessing: kernel < preprocessing,
      }));
    });
    return { storages, dispatches };
  }

  #sizesNear(size) {
    return this.signature.symbols.map(({ min, max }) => Math.min(Math.max(size, min), max ?? Infinity));
  }

  #bytesOf(id, values) {
    return checkedBytes(values[this.#plan.buffers[id]], this.#buffers[id].dtype);
  }
}

// A dispatch at one run's sizes: nothing if its grid is empty, and a long or ordered one a few rows at a time.
function burstsOf(dispatch, values, budget) {
  const [parameters, [width, height]] = [dispatch.parameters, dispatch.grid].map((all) => all.map((n) => values[n]));
  if (!(width > 0 && height > 0)) return [];
  const cost = dispatch.cost === undefined ? DISPATCH_COST : dispatch.cost * width * height;
  if ((dispatch.first_row ?? null) === null || (cost <= budget && !dispatch.ordered)) {
    return [{ ...dispatch, parameters, grid: [width, height], cost }];
  }
  ensure(height <= MOST_ROWS, "a grid of its plan is too large");
  const most = dispatch.ordered ? 1 : Math.max(1, Math.floor((height * budget) / cost));
  return Array.from({ length: Math.ceil(height / most) }, (_, burst) => {
    const [first, rows] = [burst * most, Math.min(most, height - burst * most)];
    const own = parameters.with(dispatch.first_row, first);
    return { ...dispatch, parameters: own, grid: [width, rows], cost: (cost * rows) / height };
  });
}
