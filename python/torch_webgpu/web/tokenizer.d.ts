/** Plays a `tokenizer.json` as Hugging Face's `tokenizers` does. */
export class Tokenizer {
  constructor(json: object);
  /** `maxLength` counts the special tokens too. */
  encode(text: string, options?: { addSpecialTokens?: boolean; maxLength?: number }): number[];
  decode(ids: ArrayLike<number | bigint>, options?: { skipSpecialTokens?: boolean }): string;
  tokenToId(token: string): number | undefined;
  /** The same text, in which `encode` will find no special token. */
  escape(text: string): string;
  /** Decodes tokens one by one. `add` holds back half a character, and `end` gives what is left. */
  stream(before?: readonly number[]): { add(id: number): string; end(): string };
}
