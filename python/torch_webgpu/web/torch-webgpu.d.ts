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

/** The shape may be left out if at most one dimension is dynamic. */
export type Input = InputElements | { data: InputElements; shape?: readonly number[]; dtype?: DType };

export interface LoadOptions {
  /** Called as the file arrives, with its bytes so far and in all. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
  /** Cancels the download. */
  signal?: AbortSignal;
  /** A GPUDevice to share. Without one the model opens its own. */
  device?: object;
  /** Uses no optional feature of WebGPU. */
  baseline?: boolean;
}

export interface Model {
  /** A dynamic dimension is text, such as "tokens" or "2*tokens+1". */
  readonly inputs: readonly { name: string; dtype: DType; shape: readonly (number | string)[] }[];
  readonly outputs: readonly { name: string; dtype: DType }[];
  /** The range of each dynamic size. */
  readonly sizes: readonly { name: string; min: number; max: number | null }[];
  /** The optional features that the model uses in this browser. */
  readonly features: readonly ("shader-f16" | "subgroups")[];
  /** Runs happen in the order of the calls. The results belong to the caller. */
  run(inputs: Record<string, Input>): Promise<Record<string, Tensor>>;
  /** Gives every mutated buffer, such as a KV cache, the contents that it was exported with. */
  reset(): Promise<void>;
  /** Frees the model's GPU memory. */
  dispose(): void;
}

export class ModelError extends Error {
  private constructor();
  readonly code:
    | "no-webgpu" | "fetch" | "foreign" | "version" | "truncated" | "corrupted"
    | "input" | "index" | "division" | "state" | "gpu" | "disposed";
}

/** Streams a file from `torch_webgpu.export` to the GPU. */
export function load(
  source: string | URL | Response | Blob | ArrayBuffer | ArrayBufferView,
  options?: LoadOptions,
): Promise<Model>;
