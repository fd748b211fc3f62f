// The file's plan: checks it, picks the variants for a run's sizes, and compiles their shaders.

import { isCount } from "./dtypes.js";
import { ensure, gpuFailure } from "./errors.js";

const LARGEST_PAGE = 128 << 20;
const BINDING_TYPES = {
  __proto__: null,
  parameters: "uniform",
  scalars: "uniform",
  faults: "storage",
  read: "read-only-storage",
  write: "storage",
};

export class Plan {
  #gpu;
  #pipelines;

  // `pipelines` has them by their WGSL, for all the entry points of a model.
  constructor(gpu, document, bufferCount, pipelines) {
    const { page_bytes: pageBytes, formulas, buffers, kernels, ranges, variants, shaders } = document;
    // Version 1 has another name for it.
    const preprocessing = document.preprocessing ?? document.setup;
    Object.assign(this, { pageBytes, formulas, buffers, kernels, preprocessing, ranges, variants, shaders });
    this.#gpu = gpu;
    this.#pipelines = pipelines;
    const isIn = (list) => (number) => isCount(number) && number < list.length;
    const areFormulas = (numbers) => numbers.every(isIn(formulas));
    const isPage = (kernel, variant) => ([kind, number, page]) => {
      return isIn(kind === "operand" ? kernels[kernel] : variant.scratch)(number) && isCount(page);
    };
    const fits = (number, kernel) => {
      const variant = variants[number];
      if (variant.fused !== undefined && !(variant.fused < number && fits(variant.fused, kernel))) return false;
      return areFormulas(variant.scratch) && variant.dispatches.every((dispatch) => {
        const { shader, pages, parameters, grid, cost, first_row: firstRow } = dispatch;
        const bound = shaders[shader].bindings.filter((kind) => kind === "read" || kind === "write");
        return bound.length === pages.length && pages.every(isPage(kernel, variant))
          && areFormulas(parameters) && areFormulas(grid) && grid.length === 2
          && (cost ?? 0) >= 0 && ((firstRow ?? null) === null || isIn(parameters)(firstRow));
      });
    };
    const isPlayable = (schedules) => schedules.at(-1).subgroup_size === 0
      && schedules.every((each) => each.variants.length === kernels.length && each.variants.every(fits));
    ensure(
      Number.isInteger(Math.log2(pageBytes)) && pageBytes >= 256 && pageBytes <= LARGEST_PAGE
        && buffers.length === bufferCount && areFormulas(buffers) && isIn([...kernels, null])(preprocessing)
        && kernels.every((operands) => operands.every(isIn(buffers)))
        && shaders.every(({ bindings }) => bindings.every((kind) => kind in BINDING_TYPES))
        && ranges.length > 0 && ranges.every((range) => isPlayable(this.#schedules(range))),
      "its plan is malformed",
    );
    this.hasBursts = variants.some(({ dispatches }) => dispatches.some((each) => isCount(each.first_row) && !each.ordered));
  }

  // The variant of each kernel in the first range that holds these sizes, if one does.
  variantsFor(symbols) {
    const range = this.ranges.find(({ most }) => symbols.every((value, id) => value <= most[id]));
    return range && this.#schedule(range).variants.map((number) => this.#best(this.variants[number]));
  }

  // The optional features that some kernel uses on this device.
  features() {
    return [
      this.#gpu.hasF16 && this.shaders.some((shader) => shader.wgsl_f16) && "shader-f16",
      this.ranges.some((range) => this.#schedule(range).subgroup_size > 0) && "subgroups",
    ].filter(Boolean);
  }

  // The pipeline of each shader of these variants, by the shader's number.
  async compile(variants) {
    const numbers = new Set(variants.flatMap(({ dispatches }) => dispatches.map(({ shader }) => shader)));
    return new Map(await Promise.all([...numbers].map(async (number) => {
      const shader = this.shaders[number];
      if (!this.#pipelines.has(shader.wgsl)) this.#pipelines.set(shader.wgsl, this.#pipeline(shader));
      return [number, await this.#pipelines.get(shader.wgsl)];
    })));
  }

  // Its fused form, if it has one that the device can bind.
  #best(variant) {
    const fused = this.variants[variant.fused];
    const storages = ({ shader }) => this.shaders[shader].bindings.filter((kind) => BINDING_TYPES[kind] !== "uniform");
    return fused?.dispatches.every((dispatch) => storages(dispatch).length <= this.#gpu.bindings) ? fused : variant;
  }

  #schedules({ schedules, small_schedules: forSmall }) {
    return (this.#gpu.size === "small" && forSmall) || schedules;
  }

  #schedule(range) {
    return this.#schedules(range).find((each) => each.subgroup_size <= this.#gpu.subgroupSize);
  }

  async #pipeline({ wgsl, wgsl_f16: withF16, bindings }) {
    const { device, hasF16 } = this.#gpu;
    const entries = bindings.map((kind, binding) => {
      return { binding, visibility: GPUShaderStage.COMPUTE, buffer: { type: BINDING_TYPES[kind] } };
    });
    const layout = device.createBindGroupLayout({ entries });
    // A shader's first comment names its schedule, which profilers then show.
    const label = /^\/\/ (.*)/m.exec(wgsl)?.[1];
    const compile = async (code) => {
      // A scope of its own keeps a rejected shader from failing the whole model.
      device.pushErrorScope("validation");
      const module = device.createShaderModule({ code });
      const rejection = await device.popErrorScope().catch(() => null);
      if (rejection) throw rejection;
      const pipelineLayout = device.createPipelineLayout({ bindGroupLayouts: [layout] });
      return device.createComputePipelineAsync({ label, layout: pipelineLayout, compute: { module, entryPoint: "main" } });
    };
    const compiled = hasF16 && withF16 ? compile(withF16).catch(() => compile(wgsl)) : compile(wgsl);
    const pipeline = await compiled.catch((error) => {
      throw gpuFailure(`it cannot compile a kernel's WGSL (${error.message.trim()})`);
    });
    return { pipeline, layout, bindings };
  }
}
