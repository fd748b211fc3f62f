// Encodes steps as compute passes. A browser takes about as long to check a small dispatch as the GPU to run it.
// So while the GPU is busy with one run, the first passes of the next are encoded, on the guess that it is alike.

export class Passes {
  #gpu;
  // Each is {steps, start, end, commands}.
  #ready = [];

  constructor(gpu) {
    this.#gpu = gpu;
  }

  // The command buffer for these of the steps.
  take(steps, start, end) {
    const at = this.#ready.findIndex((pass) => pass.steps === steps && pass.start === start && pass.end === end);
    return at < 0 ? this.#encode(steps, start, end) : this.#ready.splice(at, 1)[0].commands;
  }

  // For each span, which is [start, end].
  expect(steps, spans) {
    this.#ready = spans.map(([start, end]) => ({ steps, start, end, commands: this.take(steps, start, end) }));
  }

  #encode(steps, start, end) {
    return this.#gpu.encode((encoder) => {
      const pass = encoder.beginComputePass();
      for (let at = start; at < end; at++) {
        const { pipeline, group, width, height } = steps[at];
        pass.setPipeline(pipeline);
        pass.setBindGroup(0, group);
        pass.dispatchWorkgroups(width, height);
      }
      pass.end();
    });
  }
}
