// Plays a model file: holds what its entry points share, and submits their runs in the order of the calls.

import { Readback } from "./readback.js";
import { DTYPES, product } from "./dtypes.js";
import { ModelError, badInput, ensure, trusting } from "./errors.js";
import { ModelFile } from "./file.js";
import { Gpu } from "./gpu.js";
import { Pool, Storage } from "./memory.js";
import { Pacer, withHeadStart } from "./pacing.js";
import { Program } from "./program.js";
import { openSource } from "./source.js";
import { Stored } from "./stored.js";
import { GpuTensor, internals } from "./tensor.js";
import { Uploads } from "./uploads.js";

const SCALAR_BYTES = 8 * 1024;
const [INDEX_FAULT, DIVISION_FAULT] = [1, 2];

export class Player {
  programs = new Map();
  pipelines = new Map();
  #pools = new Map();
  #readback;
  #uploads;
  #states;
  #last = Promise.resolve();

  // `expected` lists the runs to compile for while the weights arrive, as [entry point, size].
  static async load(given, options, expected) {
    const player = new Player(await Gpu.open(options));
    let source;
    try {
      source = await openSource(given, options);
      const file = await ModelFile.open(source, options.signal);
      await player.#readPrograms(file);
      for (const [name, size] of expected ?? [...player.programs.keys()].map((each) => [each, 0])) {
        // A failure shows in the run that needs the shader.
        player.programs.get(name)?.warmUp(size).catch(() => {});
      }
      await player.#upload(file);
      player.download = { bytes: source.downloaded, isStored: source.isStored };
      return player;
    } catch (error) {
      player.gpu.close();
      throw error;
    } finally {
      source?.cancel();
    }
  }

  constructor(gpu) {
    this.gpu = gpu;
    this.pacer = new Pacer(gpu);
    // Its bits stay set until a download has fetched them.
    this.faults = new Storage(gpu, 4, 4);
    this.#readback = new Readback(gpu);
    this.#uploads = new Uploads(gpu);
  }

  // What the model and each task tell about themselves.
  describe() {
    const features = [...new Set([...this.programs.values()].flatMap((program) => program.features()))];
    return { features, gpuSize: this.gpu.size, download: this.download, lost: this.gpu.lost() };
  }

  pool(pageBytes) {
    if (!this.#pools.has(pageBytes)) this.#pools.set(pageBytes, new Pool(this.gpu, pageBytes));
    return this.#pools.get(pageBytes);
  }

  // A run that leaves small states as they were if it faults. The next starts when it has ended.
  async run(name, inputs, { onGpu = false } = {}) {
    const call = this.#bind(name, inputs, onGpu);
    return this.#holdingInputs([call], async () => (await this.#submit(call, { isAlone: true }))());
  }

  // Submits runs, each as [entry point, inputs], and waits for none. It gives {outputs}, a promise of
  // those of the last run. After a fault the model needs a reset.
  async queue(...runs) {
    const calls = runs.map(([name, inputs]) => this.#bind(name, inputs, false));
    return this.#holdingInputs(calls, async () => {
      for (const call of calls.slice(0, -1)) await this.#submit(call, { reports: false });
      const outputs = (await this.#submit(calls.at(-1), {}))();
      outputs.catch(() => {});
      return { outputs };
    });
  }

  async reset() {
    return this.#inTurn(async () => {
      await this.gpu.idle();
      this.#states.reset();
      await this.gpu.checked();
    });
  }

  // Runs share memory and states, so they go one at a time.
  #inTurn(work) {
    const result = this.#last.then(work);
    this.#last = result.catch(() => {});
    return result;
  }

  // Likewise, with the contents that the calls' inputs have now.
  async #holdingInputs(calls, work) {
    const inputs = calls.flatMap((call) => call.inputs);
    try {
      for (const input of inputs) input.held = input.tensor ? this.#hold(input) : this.#uploads.take(input.bytes);
      return await this.#inTurn(work);
    } finally {
      inputs.forEach(({ held }) => held?.release());
    }
  }

  #hold({ tensor, size }) {
    const copyTo = (encoder, target) => internals.storageOf(tensor).copyTo(encoder, target, size);
    return { copyTo, release: internals.hold(tensor, this.gpu.device) };
  }

  async #readPrograms(file) {
    const isListed = file.has("entry_points");
    const names = isListed ? await file.document("entry_points") : ["forward"];
    const areNames = Array.isArray(names) && names.every((name) => typeof name === "string");
    ensure(areNames && names.length > 0, "its list of entry points is malformed");
    this.stored = new Stored(this.gpu, file.entries);
    for (const name of names) {
      const documents = [];
      for (const kind of ["manifest", "low_ir", "plan"]) {
        documents.push(await file.document(isListed ? `${kind}.${name}` : kind));
      }
      this.programs.set(name, trusting(() => new Program(this, ...documents)));
    }
  }

  async #upload(file) {
    this.#states = await this.stored.upload(file);
    const { UNIFORM, COPY_DST } = GPUBufferUsage;
    this.scalars = this.gpu.guarded(() => this.gpu.buffer(SCALAR_BYTES, UNIFORM | COPY_DST));
  }

  #bind(name, inputs, onGpu) {
    const program = this.programs.get(name);
    if (!program) {
      const fix = `call run() on one of entryPoints, which are ${JSON.stringify([...this.programs.keys()])}`;
      throw badInput(`The model has no entry point named "${name}"`, fix);
    }
    const call = trusting(() => program.signature.bind(inputs));
    const names = call.outputs.map((output) => output.name);
    const kept = onGpu === true ? names : onGpu || [];
    if (!Array.isArray(kept) || !kept.every((each) => names.includes(each))) {
      throw badInput(`onGpu is ${JSON.stringify(onGpu)}`, `pass true, or a list of some of ${JSON.stringify(names)}`);
    }
    return { ...call, program, outputs: call.outputs.map((each) => ({ ...each, staysOnGpu: kept.includes(each.name) })) };
  }

  // Returns a function that waits for the outputs, unless it leaves the report of faults to the next run.
  async #submit(call, { isAlone = false, reports = true }) {
    const [{ gpu, pacer }, { program }] = [this, call];
    this.#states.check();
    const prepared = await program.preparedFor(call.symbols);
    const steps = program.hasPreprocessed ? prepared.afterPreprocessing : prepared.steps;
    let [start, isSaved, fetchOutputs] = [0, false, null];
    do {
      const { end, cost } = pacer.next(steps, start);
      const spans = isAlone && start === 0 ? withHeadStart(end) : [[start, end]];
      gpu.guarded(() => spans.forEach(([from, to]) => {
        const before = from === 0 && gpu.encode((encoder) => {
          this.#writeInputs(encoder, call, prepared);
          isSaved = isAlone && prepared.canFault && this.#states.save(encoder, program.states);
        });
        const after = to === steps.length && reports && gpu.encode((encoder) => {
          fetchOutputs = this.#stageOutputs(encoder, call, prepared, isAlone);
        });
        gpu.device.queue.submit([before, program.passes.take(steps, from, to), after].filter(Boolean));
      }));
      start = end;
      if (end < steps.length) await pacer.pace(cost);
    } while (start < steps.length);
    program.hasPreprocessed = true;
    if (isAlone) {
      const { afterPreprocessing: next } = prepared;
      gpu.guarded(() => program.passes.expect(next, withHeadStart(pacer.next(next, 0).end)));
    }
    return () => fetchOutputs((fault) => {
      this.programs.forEach((each) => { each.hasPreprocessed = false; });
      if (isSaved) this.#states.rollBack(program.states);
      else if (!isAlone || program.states.length > 0) this.#states.spoil(fault);
    });
  }

  #writeInputs(encoder, { inputs, outputs, scalars }, { storages, bytes }) {
    for (const { buffer, dtype, shape } of outputs) {
      ensure(product(shape) * DTYPES.get(dtype).bytes === bytes[buffer], "an output does not fit its buffer");
    }
    for (const { buffer, held, size } of inputs.filter((input) => input.buffer !== null)) {
      ensure(size === bytes[buffer], "an input does not fit its buffer");
      held.copyTo(encoder, storages.get(buffer));
    }
    if (scalars.length > 0) this.gpu.device.queue.writeBuffer(this.scalars, 0, scalars);
  }

  #stageOutputs(encoder, { outputs }, { storages, bytes, canFault }, isAlone) {
    const results = new Map();
    for (const { name, dtype, shape, buffer } of outputs.filter(({ staysOnGpu }) => staysOnGpu)) {
      results.set(name, new GpuTensor(this.gpu.device, dtype, shape));
      storages.get(buffer).copyTo(encoder, internals.storageOf(results.get(name)), bytes[buffer]);
    }
    const [kept, fetched] = [[...results.values()], outputs.filter(({ staysOnGpu }) => !staysOnGpu)];
    const wanted = fetched.map(({ buffer }) => [storages.get(buffer), bytes[buffer]]);
    // With nothing to fetch, the host need not wait for the GPU.
    const faultBytes = canFault || !isAlone || kept.length === 0 ? 4 : 0;
    const collect = this.#readback.stage(encoder, [[this.faults, faultBytes], ...wanted], isAlone);
    encoder.clearBuffer(this.faults.page(0).buffer);
    return async (onFault) => {
      try {
        const [faults, ...contents] = await collect();
        const fault = faultOf(faults[0]);
        if (fault) {
          onFault(fault);
          throw fault;
        }
        fetched.forEach(({ name, dtype, shape }, number) => {
          const type = DTYPES.get(dtype);
          results.set(name, { data: new type.array(contents[number].buffer), shape, dtype: type.name });
        });
      } catch (error) {
        kept.forEach((tensor) => tensor.dispose());
        throw error;
      }
      return Object.fromEntries(outputs.map(({ name }) => [name, results.get(name)]));
    };
  }
}

function faultOf(bits) {
  if (bits & INDEX_FAULT) {
    const fix = "check the index tensors, such as token ids against the embedding's size";
    return new ModelError("index", "An index is out of range for the dimension that it selects from", fix);
  }
  return bits & DIVISION_FAULT ? new ModelError("division", "An integer was divided by zero", "check the divisor") : null;
}
