// Plays a plan: keeps the weights and states on the GPU, and encodes the dispatches of each run.

import { DTYPES, MOST_ELEMENTS, isCount, product } from "./dtypes.js";
import { ModelError, badInput, ensure, gpuLost } from "./errors.js";
import { tableOf } from "./formulas.js";
import { Pool, Storage, inWords } from "./memory.js";
import { Plan } from "./plan.js";
import { States } from "./states.js";

const UNIFORM_ALIGNMENT = 256;
const SCALAR_BYTES = 8 * 1024;
// How many sets of sizes keep their bind groups.
const KEPT_SIZES = 32;
// How much may wait in the queue's own memory during a load.
const QUEUED_BYTES = 32 << 20;
// The estimated operations in one submit. A GPU's watchdog ends one that takes a few seconds.
const SUBMIT_COST = 2 ** 35;
// For a file that gives no costs.
const DISPATCH_COST = SUBMIT_COST / 64;
const MOST_ROWS = 2 ** 17;
const [INDEX_FAULT, DIVISION_FAULT] = [1, 2];

export class Player {
  #gpu;
  #signature;
  #plan;
  #pool;
  #buffers;
  #scalars;
  #faults;
  // The weights, the states and what the preprocessing kernels leave, by buffer.
  #resident = new Map();
  #states;
  #prepared = new Map();
  #staging = [];
  #hasPreprocessed = false;

  // Checks every size that a load allocates, and allocates none.
  constructor(gpu, signature, lowIr, plan, entries) {
    this.#gpu = gpu;
    this.#signature = signature;
    this.#buffers = lowIr.buffers;
    this.#plan = new Plan(gpu, plan, lowIr.buffers.length);
    this.#pool = new Pool(gpu, this.#plan.pageBytes);
    const values = tableOf(this.#plan.formulas, this.#leastSizes());
    const keep = (id) => this.#resident.set(id, this.#storage(this.#bytesOf(id, values)));
    const storedBytes = signature.stored.reduce((all, { buffer }) => all + this.#bytesOf(buffer, values), 0);
    this.#states = new States(gpu, this.#plan.pageBytes, storedBytes);
    for (const { buffer, tensor } of signature.stored) {
      const [{ role, dtype }, entry] = [this.#buffers[buffer], entries.get(tensor)];
      const bytes = this.#bytesOf(buffer, values);
      const fits = tensor === null ? role === "state" : entry?.dtype === dtype && entry.bytes === bytes;
      ensure(fits, `tensor "${tensor}" does not fit its buffer`);
      keep(buffer);
      if (role === "state") this.#states.add(buffer, this.#resident.get(buffer), tensor !== null);
    }
    const later = new Set(this.#plan.kernels.slice(this.#plan.preprocessing).flat());
    const early = this.#plan.kernels.slice(0, this.#plan.preprocessing).flat();
    early.filter((id) => later.has(id) && !this.#resident.has(id)).forEach(keep);
  }

  features() {
    return this.#plan.features();
  }

  async warmUp() {
    await this.#plan.compile(this.#plan.variantsFor(this.#leastSizes()));
  }

  // It holds the device only between reads, so that other models on it run during a download.
  async upload(file) {
    this.#faults = this.#storage(4);
    const stored = this.#signature.stored.filter(({ tensor }) => tensor !== null);
    const buffers = new Map(stored.map(({ buffer, tensor }) => [tensor, buffer]));
    ensure(buffers.size === stored.length, "two buffers share a tensor");
    let queued = 0;
    for (const name of file.unread()) {
      const id = buffers.get(name);
      await file.read(name, async (block, offset) => {
        await this.#gpu.guarded(() => (this.#states.first(id) ?? this.#resident.get(id))?.write(block, offset));
        queued += block.length;
        if (queued < QUEUED_BYTES) return;
        queued = 0;
        await this.#gpu.device.queue.onSubmittedWorkDone();
      });
    }
    await file.finish();
    await this.#gpu.guarded(() => {
      this.#scalars = this.#gpu.buffer(SCALAR_BYTES, GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST);
      this.reset();
    });
  }

  reset() {
    this.#states.reset();
  }

  async run({ symbols, scalars, inputs, outputs }) {
    const { device } = this.#gpu;
    this.#states.check();
    const { steps, storages, bytes } = await this.#preparedFor(symbols);
    for (const { buffer, bytes: contents } of inputs.filter(({ buffer }) => buffer !== null)) {
      ensure(contents.length === bytes[buffer], "an input does not fit its buffer");
      storages.get(buffer).write(contents);
    }
    for (const { buffer, dtype, shape } of outputs) {
      ensure(product(shape) * DTYPES.get(dtype).bytes === bytes[buffer], "an output does not fit its buffer");
    }
    device.queue.writeBuffer(this.#scalars, 0, scalars);

    const wanted = outputs.map(({ buffer }) => [storages.get(buffer), bytes[buffer]]);
    const first = device.createCommandEncoder();
    first.clearBuffer(this.#faults.page(0));
    if (steps.some(({ canFault }) => canFault)) this.#states.save(first);
    const due = steps.filter(({ isPreprocessing }) => !(isPreprocessing && this.#hasPreprocessed));
    const last = this.#dispatch(first, due);
    const [faults, ...contents] = await this.#finish(last, [[this.#faults, 4], ...wanted]);
    const fault = faultOf(faults[0]);
    if (fault) {
      this.#states.rollBack(fault);
      throw fault;
    }
    this.#hasPreprocessed = true;
    return Object.fromEntries(outputs.map(({ name, dtype, shape }, number) => {
      const type = DTYPES.get(dtype);
      return [name, { data: new type.array(contents[number].buffer), shape, dtype: type.name }];
    }));
  }

  // Submits the steps in batches of bounded cost, but for the last, whose encoder it returns.
  #dispatch(first, steps) {
    const { device } = this.#gpu;
    let [encoder, pass, spent] = [first, first.beginComputePass(), 0];
    for (const { pipeline, group, grid, cost } of steps) {
      if (spent > 0 && spent + cost > SUBMIT_COST) {
        pass.end();
        device.queue.submit([encoder.finish()]);
        encoder = device.createCommandEncoder();
        [pass, spent] = [encoder.beginComputePass(), 0];
      }
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(...grid);
      spent += cost;
    }
    pass.end();
    return encoder;
  }

  // Submits the work, and downloads so many bytes of each storage.
  async #finish(encoder, wanted) {
    const { MAP_READ, COPY_DST } = GPUBufferUsage;
    const results = wanted.map(([, bytes]) => new Uint8Array(bytes));
    const parts = wanted.flatMap(([storage, bytes], number) => {
      return [...storage.parts(0, bytes)].map((part) => ({ ...part, result: results[number] }));
    });
    parts.forEach(({ buffer, size }, slot) => {
      if (!(this.#staging[slot]?.size >= size)) {
        if (this.#staging[slot]) this.#gpu.free(this.#staging[slot]);
        this.#staging[slot] = this.#gpu.buffer(size, MAP_READ | COPY_DST);
      }
      encoder.copyBufferToBuffer(buffer, 0, this.#staging[slot], 0, inWords(size));
    });
    this.#gpu.device.queue.submit([encoder.finish()]);
    await Promise.all(parts.map(async ({ result, done, size }, slot) => {
      const staging = this.#staging[slot];
      await staging.mapAsync(GPUMapMode.READ, 0, inWords(size)).catch((error) => {
        throw gpuLost(error.message);
      });
      result.set(new Uint8Array(staging.getMappedRange(0, inWords(size)), 0, size), done);
      staging.unmap();
    }));
    return results;
  }

  async #preparedFor(symbols) {
    const key = symbols.join();
    const prepared = this.#prepared.get(key) ?? await this.#prepare(symbols);
    // A map keeps its order, so the first is the one that was used longest ago.
    this.#prepared.delete(key);
    this.#prepared.set(key, prepared);
    if (this.#prepared.size > KEPT_SIZES) {
      const [[oldestKey, oldest]] = this.#prepared;
      this.#gpu.free(oldest.parameters);
      this.#prepared.delete(oldestKey);
    }
    return prepared;
  }

  async #prepare(symbols) {
    const variants = this.#plan.variantsFor(symbols);
    if (!variants) {
      const [sizes, most] = [symbols, this.#plan.ranges.at(-1).most].map((v) => this.#signature.sizesAsText(v));
      throw badInput(`${sizes} is outside the exported range for browsers, which ends at ${most}`, "use smaller inputs");
    }
    const pipelines = await this.#plan.compile(variants);
    const values = tableOf(this.#plan.formulas, symbols);
    const bytes = this.#buffers.map((_, id) => this.#bytesOf(id, values));
    const { storages, dispatches } = this.#place(variants, values, bytes);
    const launched = dispatches.flatMap((dispatch) => burstsOf(dispatch, values));

    const { device } = this.#gpu;
    const sizeOf = ({ parameters }) => Math.ceil(4 * parameters.length / UNIFORM_ALIGNMENT) * UNIFORM_ALIGNMENT;
    const words = new Uint32Array(launched.reduce((all, each) => all + sizeOf(each) / 4, 0));
    const parameters = this.#gpu.buffer(words.byteLength, GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST);
    let offset = 0;
    const steps = launched.map((dispatch) => {
      const { pipeline, layout, bindings } = pipelines.get(dispatch.shader);
      words.set(dispatch.parameters, offset / 4);
      const own = {
        parameters: { buffer: parameters, offset, size: sizeOf(dispatch) },
        scalars: { buffer: this.#scalars },
        faults: { buffer: this.#faults.page(0) },
      };
      offset += sizeOf(dispatch);
      const pages = [...dispatch.pages];
      const entries = bindings.map((kind, binding) => {
        return { binding, resource: own[kind] ?? { buffer: pages.shift() } };
      });
      const group = device.createBindGroup({ layout, entries });
      return { ...dispatch, pipeline, group, canFault: bindings.includes("faults") };
    });
    device.queue.writeBuffer(parameters, 0, words);
    return { steps, storages, bytes, parameters };
  }

  // Gives every buffer its memory. Temporaries that are never alive together share theirs.
  #place(variants, values, bytes) {
    const [pool, { kernels, preprocessing }] = [this.#pool, this.#plan];
    const storages = new Map(this.#resident);
    const storageOf = (id) => storages.get(id) ?? storages.set(id, pool.take(bytes[id])).get(id);
    pool.releaseAll();
    this.#buffers.forEach(({ role }, id) => role === "temporary" || storageOf(id));
    const lastUse = new Map(kernels.flatMap((operands, kernel) => operands.map((id) => [id, kernel])));
    const dispatches = variants.flatMap((variant, kernel) => {
      const slots = {
        operand: kernels[kernel].map(storageOf),
        scratch: variant.scratch.map((formula) => pool.take(checkedBytes(values[formula], 8))),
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

  #leastSizes() {
    return this.#signature.symbols.map(({ min }) => min);
  }

  #bytesOf(id, values) {
    return checkedBytes(values[this.#plan.buffers[id]], DTYPES.get(this.#buffers[id].dtype).bytes);
  }

  #storage(bytes) {
    return new Storage(this.#gpu, bytes, this.#plan.pageBytes);
  }
}

function checkedBytes(bytes, perElement) {
  ensure(isCount(bytes) && bytes <= MOST_ELEMENTS * perElement, `a buffer claims ${bytes} bytes`);
  return bytes;
}

// A dispatch at one run's sizes: nothing if its grid is empty, and a long or ordered one a row at a time.
function burstsOf(dispatch, values) {
  const [parameters, [width, height]] = [dispatch.parameters, dispatch.grid].map((all) => all.map((n) => values[n]));
  if (!(width > 0 && height > 0)) return [];
  const cost = dispatch.cost === undefined ? DISPATCH_COST : dispatch.cost * width * height;
  if ((dispatch.first_row ?? null) === null || (cost <= SUBMIT_COST && !dispatch.ordered)) {
    return [{ ...dispatch, parameters, grid: [width, height], cost }];
  }
  ensure(height <= MOST_ROWS, "a grid of its plan is too large");
  return Array.from({ length: height }, (_, row) => {
    return { ...dispatch, parameters: parameters.with(dispatch.first_row, row), grid: [width, 1], cost: cost / height };
  });
}

function faultOf(bits) {
  if (bits & INDEX_FAULT) {
    const fix = "check the index tensors, such as token ids against the embedding's size";
    return new ModelError("index", "An index is out of range for the dimension that it selects from", fix);
  }
  return bits & DIVISION_FAULT ? new ModelError("division", "An integer was divided by zero", "check the divisor") : null;
}
