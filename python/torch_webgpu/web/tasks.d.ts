import type { Message } from "./template.js";
import type { Loaded, LoadOptions } from "./torch-webgpu.js";

export { ModelError, clearStorage } from "./torch-webgpu.js";
export type { Message };

export interface TaskOptions extends LoadOptions {
  /** Loads and runs the model in a worker of its own. It rules out `device`. */
  worker?: boolean;
}

/** What is left out is as the model's generation config says. */
export interface GenerateOptions {
  maxTokens?: number;
  stopTokens?: readonly number[];
  /** 0 takes the likeliest token. */
  temperature?: number;
  topK?: number;
  topP?: number;
  minP?: number;
  repetitionPenalty?: number;
  /** Makes the iterator throw. Leaving the loop ends it quietly. */
  signal?: AbortSignal;
}

export interface Piece {
  /** Null in a piece that has only what was left of the text. */
  token: number | null;
  /** The text that is new. It is empty while a character is incomplete. */
  text: string;
  /** In the last piece: a stop token came, `maxTokens` was reached, or the context is full. */
  end?: "stop" | "length" | "context";
}

interface Task<Name, Settings> extends Loaded {
  /** The site's `config.json`. */
  readonly config: Readonly<{ task: Name; name: string; quantize: "int8" | "int4" | null } & Settings>;
}

interface Decoding {
  context: number;
  stop_tokens: number[];
  sampling: { do_sample: boolean } & Record<"temperature" | "top_k" | "top_p" | "min_p" | "repetition_penalty", number>;
}

export interface TextGenerator extends Task<"text-generation", Decoding & { chat: boolean }> {
  /** Continues a text or a list of ids, or answers a chat. `variables` go to the chat template. */
  generate(
    prompt: string | readonly Message[] | ArrayLike<number | bigint>,
    options?: GenerateOptions & { variables?: Record<string, unknown> },
  ): AsyncGenerator<Piece, void>;
}

export interface Transcriber
  extends Task<"speech-to-text", Decoding & { sampling_rate: number; languages: Record<string, number> }> {
  /** Takes mono samples of any length, at `config.sampling_rate`. Without a language it detects one. */
  transcribe(
    samples: Float32Array,
    options?: GenerateOptions & { language?: string },
  ): AsyncGenerator<Piece & { language?: string }, void>;
}

export interface Embedder extends Task<"embeddings", { context: number; dimensions: number; normalized: boolean }> {
  /** A text is cut after `config.context` tokens. */
  embed(texts: readonly string[], options?: { signal?: AbortSignal }): Promise<Float32Array[]>;
}

export interface Classifier extends Task<"image-classification", { labels: string[] }> {
  /** The `top` likeliest labels of each image, five by default. */
  classify(
    images: readonly ImageBitmapSource[],
    options?: { top?: number; signal?: AbortSignal },
  ): Promise<{ index: number; label: string; probability: number }[][]>;
}

export type AnyTask = TextGenerator | Transcriber | Embedder | Classifier;

/** Loads the model that an exported site's `model/config.json` describes. */
export function loadTask<T extends AnyTask = AnyTask>(url: string | URL, options?: TaskOptions): Promise<T>;
