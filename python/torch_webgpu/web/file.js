// Reads the safetensors container from a source, front to back, holding one block at a time.
// The player ships as plain files with no dependency, so it uses no library for that.

import { crc32 } from "./crc32.js";
import { DTYPES, isCount, product } from "./dtypes.js";
import { ModelError, corrupted, ensure, foreign } from "./errors.js";

const VERSIONS = ["1", "2", "3"];
// The most that safetensors allows.
const LONGEST_HEADER = 100_000_000;
const GZIP_START = 0x1f;
const BLOCK_BYTES = 4 << 20;

export class ModelFile {
  // Each tensor by name, in the order of the file.
  entries = new Map();
  #source;
  #signal;
  #chunk = new Uint8Array();
  #block = new Uint8Array(BLOCK_BYTES);
  #received = 0;
  #position = 0;
  #total = null;

  static async open(source, signal) {
    const file = new ModelFile(source, signal);
    await file.#readHeader(source.length);
    return file;
  }

  constructor(source, signal) {
    this.#source = source;
    this.#signal = signal;
  }

  has(document) {
    return this.entries.has(`__webgpu__.${document}`);
  }

  async document(name) {
    const blocks = [];
    await this.read(`__webgpu__.${name}`, (block) => blocks.push(block.slice()));
    const bytes = new Blob(blocks).stream();
    const isGzip = blocks[0]?.[0] === GZIP_START;
    const text = new Response(isGzip ? bytes.pipeThrough(new DecompressionStream("gzip")) : bytes).text();
    return parse(await text.catch(() => ""), `its ${name} is`);
  }

  // The names of the tensors that have not been read.
  unread() {
    return [...this.entries].filter(([, entry]) => !entry.isRead).map(([name]) => name);
  }

  // Gives the next tensor to `take` in blocks, each with its offset. They share their memory.
  async read(name, take) {
    const entry = this.entries.get(name);
    ensure(entry?.start === this.#position, `tensor "${name}" is missing or out of order`);
    let checksum = 0;
    for (let offset = 0; offset < entry.bytes; offset += BLOCK_BYTES) {
      const block = await this.#take(Math.min(BLOCK_BYTES, entry.bytes - offset));
      checksum = crc32(block, checksum);
      await take(block, offset);
    }
    ensure(checksum === entry.checksum, `the checksum of tensor "${name}" does not match`);
    entry.isRead = true;
  }

  async finish() {
    ensure(!(await this.#fill()), "bytes follow its last tensor");
  }

  async #readHeader(length) {
    const start = await this.#take(9);
    if (start[8] !== "{".charCodeAt(0)) throw foreign("it does not start as a safetensors file does");
    const size = new DataView(start.buffer, start.byteOffset).getBigUint64(0, true);
    ensure(size >= 2 && size <= LONGEST_HEADER, `its header claims ${size} bytes`);
    const dataStart = 8 + Number(size);
    if (length !== null && length < dataStart) throw truncated(length, dataStart);
    const blocks = ["{"];
    while (this.#position < dataStart) {
      blocks.push((await this.#take(Math.min(BLOCK_BYTES, dataStart - this.#position))).slice());
    }
    const { __metadata__, ...tensors } = parse(await new Blob(blocks).text(), "its header is");
    const checksums = checksumsOf(__metadata__);
    const entries = Object.entries(tensors).map(([name, listed]) => {
      return [name, entryOf(name, listed, checksums[name], dataStart)];
    });
    entries.sort(([, a], [, b]) => a.start - b.start || a.bytes - b.bytes);
    let end = dataStart;
    for (const [, entry] of entries) {
      ensure(entry.start === end, "its tensors overlap or leave a gap");
      end += entry.bytes;
    }
    if (length !== null && length < end) throw truncated(length, end);
    this.entries = new Map(entries);
    this.#total = end;
    this.#report();
  }

  async #take(count) {
    let taken = this.#block.subarray(0, count);
    for (let filled = 0; filled < count;) {
      if (!(await this.#fill())) throw truncated(this.#received, this.#total ?? this.#position + count);
      const part = this.#chunk.subarray(0, count - filled);
      if (part.length === count) taken = part;
      else taken.set(part, filled);
      this.#chunk = this.#chunk.subarray(part.length);
      filled += part.length;
    }
    this.#position += count;
    return taken;
  }

  // Whether there are more bytes.
  async #fill() {
    this.#signal?.throwIfAborted();
    while (this.#chunk.length === 0) {
      const chunk = await this.#source.read().finally(() => this.#signal?.throwIfAborted());
      if (chunk === null) return false;
      this.#chunk = chunk;
      this.#received += chunk.length;
      this.#report();
    }
    return true;
  }

  #report() {
    if (this.#total !== null) this.#source.report?.(Math.min(this.#received, this.#total), this.#total);
  }
}

function parse(text, what) {
  try {
    return JSON.parse(text) ?? {};
  } catch (error) {
    throw corrupted(`${what} not JSON (${error.message})`);
  }
}

// The version is read first, so that a newer format is not reported as a broken one.
function checksumsOf(metadata) {
  if (metadata?.format !== "torch-webgpu") throw foreign("its metadata does not name that format");
  ensure(typeof metadata.version === "string", 'its metadata lacks "version"');
  if (!VERSIONS.includes(metadata.version)) {
    const cause = `The model file has format version ${metadata.version}, and this player reads versions 1 to ${VERSIONS.at(-1)}`;
    throw new ModelError("version", cause, "use the player of the torch-webgpu that exported it");
  }
  return parse(metadata.checksums, "its checksums are");
}

function entryOf(name, listed, checksum, dataStart) {
  const { dtype, shape, data_offsets: span } = listed ?? {};
  const areCounts = (list) => Array.isArray(list) && list.every(isCount);
  const key = typeof dtype === "string" ? dtype.toLowerCase() : null;
  ensure(DTYPES.has(key) && areCounts(shape) && areCounts(span), `tensor "${name}" is malformed`);
  const bytes = product(shape) * DTYPES.get(key).bytes;
  ensure(bytes === span[1] - span[0], `tensor "${name}" has a shape that does not match its size`);
  ensure(isCount(checksum), `tensor "${name}" has no checksum`);
  return { dtype: key, bytes, start: dataStart + span[0], checksum, isRead: false };
}

function truncated(found, needed) {
  const cause = `The model file is truncated: it has ${found} bytes, and needs ${needed}`;
  return new ModelError("truncated", cause, "copy or download it again");
}
