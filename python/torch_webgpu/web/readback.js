// Brings bytes back from the GPU. Several downloads may be under way, each with its own staging buffer.

import { IdleBuffers, inWords } from "./memory.js";

const MOST_STAGED = 128 << 20;
const KEPT_BUFFERS = 8;

export class Readback {
  #gpu;
  #idle;

  constructor(gpu) {
    this.#gpu = gpu;
    this.#idle = new IdleBuffers(gpu, KEPT_BUFFERS);
  }

  // Encodes the copies of so many bytes of each storage. Call the result after the submit.
  stage(encoder, wanted, isUrgent) {
    const results = wanted.map(([, bytes]) => new Uint8Array(bytes));
    // Small parts share a buffer, since each mapping is a round trip.
    const groups = [];
    wanted.forEach(([storage, bytes], number) => {
      for (const part of storage.parts(0, bytes)) {
        if (!(groups.at(-1)?.bytes + part.size <= MOST_STAGED)) groups.push({ parts: [], bytes: 0 });
        const group = groups.at(-1);
        group.parts.push({ ...part, result: results[number], offset: group.bytes });
        group.bytes += inWords(part.size);
      }
    });
    for (const group of groups) {
      group.staging = this.#take(group.bytes);
      for (const { buffer, at, size, offset } of group.parts) {
        encoder.copyBufferToBuffer(buffer, at, group.staging, offset, inWords(size));
      }
    }
    return async () => {
      const mapped = groups.map(({ staging, bytes }) => staging.mapAsync(GPUMapMode.READ, 0, bytes));
      await this.#gpu.checked(Promise.all(mapped), { isUrgent });
      groups.forEach((group) => this.#collect(group));
      return results;
    };
  }

  #collect({ staging, bytes, parts }) {
    const mapped = staging.getMappedRange(0, bytes);
    for (const { result, done, size, offset } of parts) result.set(new Uint8Array(mapped, offset, size), done);
    staging.unmap();
    this.#idle.keep(staging);
  }

  #take(bytes) {
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    return this.#idle.take(bytes, 2 * bytes + 4096) ?? this.#gpu.buffer(bytes, usage);
  }
}
