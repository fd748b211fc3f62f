// Where the time of a step goes: in the page, in the browser's GPU process, and on the GPU. Times are in seconds.

const REPEATS = 40;
export const now = () => performance.now() / 1000;
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
// The page's clock is coarse, so its times are means.
const mean = (values) => values.reduce((all, each) => all + each, 0) / values.length;

// `once` does one step of the work, and waits for its result.
export async function profile(player, once) {
  const { device } = player.gpu;
  const steps = await stepsOf(player, once);
  const [whole, each] = [await gpuTimes(device, [steps]), await gpuTimes(device, steps.map((step) => [step]))];
  const kernels = {};
  steps.forEach(({ pipeline: { label } }, at) => {
    const [count, seconds] = kernels[label] ?? [0, 0];
    kernels[label] = [count + 1, seconds + each[at]];
  });
  return { dispatches: steps.length, gpu: whole[0], kernels, ...await hostTimes(player, steps, once) };
}

async function stepsOf(player, once) {
  const [steps, programs] = [[], [...player.programs.values()]];
  for (const program of programs) {
    program.preparedFor = async (symbols) => {
      const prepared = await Object.getPrototypeOf(program).preparedFor.call(program, symbols);
      steps.push(...prepared.afterPreprocessing);
      return prepared;
    };
  }
  await once();
  programs.forEach((program) => delete program.preparedFor);
  return steps;
}

function encode(encoder, steps, descriptor) {
  const pass = encoder.beginComputePass(descriptor);
  for (const { pipeline, group, width, height } of steps) {
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, group);
    pass.dispatchWorkgroups(width, height);
  }
  pass.end();
}

// Of each list of steps, as a pass of its own.
async function gpuTimes(device, passes) {
  const querySet = device.createQuerySet({ type: "timestamp", count: 2 * passes.length });
  const { QUERY_RESOLVE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const [resolved, staging] = [QUERY_RESOLVE | COPY_SRC, COPY_DST | MAP_READ].map((usage) => {
    return device.createBuffer({ size: 8 * querySet.count, usage });
  });
  const samples = passes.map(() => []);
  for (let repeat = 0; repeat < REPEATS / 4; repeat++) {
    const encoder = device.createCommandEncoder();
    passes.forEach((steps, at) => encode(encoder, steps, {
      timestampWrites: { querySet, beginningOfPassWriteIndex: 2 * at, endOfPassWriteIndex: 2 * at + 1 },
    }));
    encoder.resolveQuerySet(querySet, 0, querySet.count, resolved, 0);
    encoder.copyBufferToBuffer(resolved, staging);
    device.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ);
    const stamps = new BigInt64Array(staging.getMappedRange());
    samples.forEach((each, at) => each.push(Number(stamps[2 * at + 1] - stamps[2 * at]) / 1e9));
    staging.unmap();
  }
  return samples.map(median);
}

async function hostTimes({ gpu }, steps, once) {
  const { device } = gpu;
  const staging = device.createBuffer({ size: 4, usage: GPUBufferUsage.COPY_DST | GPUBufferUsage.MAP_READ });
  const samples = { page: [], browser: [], readback: [] };
  for (let repeat = 0; repeat < REPEATS; repeat++) {
    let [start, submitted] = [now()];
    device.queue.submit = (buffers) => {
      GPUQueue.prototype.submit.call(device.queue, buffers);
      submitted = now();
    };
    await once();
    delete device.queue.submit;
    samples.page.push(submitted - start);

    // The answer to an error scope comes once the browser has checked and submitted all before it.
    const encoder = device.createCommandEncoder();
    encode(encoder, steps);
    device.pushErrorScope("validation");
    start = now();
    device.queue.submit([encoder.finish()]);
    await device.popErrorScope();
    samples.browser.push(now() - start);
    await gpu.idle();

    start = now();
    device.queue.writeBuffer(staging, 0, new Uint32Array(1));
    await gpu.checked(staging.mapAsync(GPUMapMode.READ), { isUrgent: true });
    samples.readback.push(now() - start);
    staging.unmap();
  }
  return Object.fromEntries(Object.entries(samples).map(([name, values]) => [name, mean(values)]));
}
