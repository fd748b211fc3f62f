export type DType =
  | "bool" | "uint8" | "int8" | "int16" | "int32" | "int64"
  | "float16" | "bfloat16" | "float32" | "float64";

/**
 * bool is a Uint8Array, and bfloat16 a Uint16Array of bits. float16 is a Float16Array where the
 * browser has one, and otherwise bits too.
 */
export type Elements =
  | Uint8Array | Int8Array | Int16Array | Uint16Array | Int32Array | BigInt64Array | Float32Array
  | Float64Array | (ArrayBufferView & ArrayLike<number>);

export interface Tensor {
  /** In row-major order. */
  data: Elements;
  shape: number[];
  dtype: DType;
}

type InputElements = Elements | readonly (number | bigint | boolean)[];

/** An output that stayed on the GPU. It outlives its model, and any model on its device takes it. */
export class GpuTensor {
  private constructor();
  readonly shape: readonly number[];
  readonly dtype: DType;
  /** Its GPUBuffer, or null if it takes more than 128 MiB, and so several. */
  readonly buffer: object | null;
  read(): Promise<Tensor>;
  /** Frees its memory, once the runs and reads that were asked for have ended. */
  dispose(): void;
}

/** The shape may be left out if at most one dimension is dynamic. */
export type Input = InputElements | GpuTensor | { data: InputElements; shape?: readonly number[]; dtype?: DType };

export interface LoadOptions {
  /** Called as the file arrives, with its bytes so far and in all. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
  /** Cancels the download. */
  signal?: AbortSignal;
  /** False keeps shards out of the browser's storage. */
  storage?: boolean;
  /** A GPUDevice to use. Without one, all models share one that the player opens. */
  device?: object;
  /** Uses no optional feature of WebGPU. */
  baseline?: boolean;
  /** Which plan to play, in place of a guess from the GPU's vendor. */
  gpuSize?: "small" | "large";
}

export interface Loaded {
  /** The optional features that the model uses in this browser. */
  readonly features: readonly ("shader-f16" | "subgroups")[];
  readonly gpuSize: "small" | "large";
  /** The bytes that came from the server, and whether the browser's storage now has every shard. */
  readonly download: { readonly bytes: number; readonly isStored: boolean };
  /** Resolves if the device is lost. The model must then be loaded again. */
  readonly lost: Promise<ModelError>;
  /** Frees the model's GPU memory. */
  dispose(): void;
}

export interface EntryPoint {
  /** A dynamic dimension is text, such as "tokens" or "2*tokens+1". */
  readonly inputs: readonly { name: string; dtype: DType; shape: readonly (number | string)[] }[];
  readonly outputs: readonly { name: string; dtype: DType }[];
  /** The range of each dynamic size. */
  readonly sizes: readonly { name: string; min: number; max: number | null }[];
  /** Runs happen in the order of the calls. The results belong to the caller. */
  run(inputs?: Record<string, Input>, options?: { onGpu?: false }): Promise<Record<string, Tensor>>;
  /** Leaves all outputs on the GPU. */
  run(inputs: Record<string, Input>, options: { onGpu: true }): Promise<Record<string, GpuTensor>>;
  /** Leaves those with these names on the GPU. */
  run(inputs: Record<string, Input>, options: { onGpu: readonly string[] }): Promise<Record<string, Tensor | GpuTensor>>;
}

/** As an entry point, it is its only one, or else the one named "forward". */
export interface Model extends Loaded, EntryPoint {
  readonly entryPoints: Readonly<Record<string, EntryPoint>>;
  /** Its GPUDevice. One that the player opened is destroyed with its last model and tensor. */
  readonly device: object;
  /** Gives every mutated buffer, such as a KV cache, the contents that it was exported with. */
  reset(): Promise<void>;
}

export class ModelError extends Error {
  private constructor();
  readonly code:
    | "no-webgpu" | "fetch" | "foreign" | "version" | "truncated" | "corrupted"
    | "input" | "index" | "division" | "state" | "gpu" | "disposed"
    | "context" | "unsupported" | "worker";
}

/** Streams a file from `torch_webgpu.export`, or the shards that an index lists, to the GPU. */
export function load(
  source: string | URL | Response | Blob | ArrayBuffer | ArrayBufferView,
  options?: LoadOptions,
): Promise<Model>;

/** Removes the shards of the index at this URL from the browser's storage, or those of all models. */
export function clearStorage(url?: string | URL): Promise<void>;
