export interface Message {
  role: string;
  content?: string | readonly object[] | null;
  [other: string]: unknown;
}

/** Renders the `chat_template.json` of an exported site. */
export class ChatTemplate {
  constructor(json: object);
  /** `variables` are those of the template, such as `tools`. `add_generation_prompt` is true by default. */
  render(messages: readonly Message[], variables?: Record<string, unknown>): string;
}
