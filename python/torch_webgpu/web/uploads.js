// Takes a run's inputs from the caller at once, who may fill the arrays again while the run waits its turn.

import { IdleBuffers, inWords } from "./memory.js";

// Between these sizes an input goes straight into a mapped buffer, which saves two copies on the host.
const [LEAST_BYTES, MOST_BYTES] = [64 << 10, 64 << 20];
// The browser copies one piece to the GPU while the page fills the next.
const [PIECE_BYTES, MOST_PIECES] = [1 << 20, 4];
const KEPT_BUFFERS = 4 * MOST_PIECES;

export class Uploads {
  #gpu;
  // Each is mapped.
  #idle;

  constructor(gpu) {
    this.#gpu = gpu;
    this.#idle = new IdleBuffers(gpu, KEPT_BUFFERS);
  }

  // {copyTo(encoder, storage), release()} for these bytes as they are now.
  take(bytes) {
    if (bytes.length < LEAST_BYTES || bytes.length > MOST_BYTES) {
      const copy = bytes.slice();
      return { copyTo: (_, target) => target.write(copy), release() {} };
    }
    const most = inWords(bytes.length / Math.min(Math.ceil(bytes.length / PIECE_BYTES), MOST_PIECES));
    const pieces = [];
    for (let start = 0; start < bytes.length; start += most) {
      // Only a submit makes the browser start on the piece before.
      if (start > 0) this.#gpu.device.queue.submit([]);
      const piece = bytes.subarray(start, start + most);
      pieces.push({ start, length: inWords(piece.length), staging: this.#gpu.guarded(() => this.#filled(piece)) });
    }
    const copyTo = (encoder, target) => pieces.forEach(({ start, length, staging }) => {
      for (const { buffer, at, done, size } of target.parts(start, length)) encoder.copyBufferToBuffer(staging, done, buffer, at, size);
    });
    return { copyTo, release: () => pieces.forEach(({ staging }) => this.#keep(staging)) };
  }

  #filled(bytes) {
    const idle = this.#idle.take(bytes.length, 2 * bytes.length);
    const usage = GPUBufferUsage.MAP_WRITE | GPUBufferUsage.COPY_SRC;
    const staging = idle ?? this.#gpu.buffer(bytes.length, usage, { mappedAtCreation: true });
    new Uint8Array(staging.getMappedRange()).set(bytes);
    staging.unmap();
    return staging;
  }

  #keep(staging) {
    staging.mapAsync(GPUMapMode.WRITE).then(() => this.#idle.keep(staging), () => this.#gpu.free(staging));
  }
}
