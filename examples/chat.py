"""Chats with SmolLM2, streaming each token from the GPU. An empty line ends the chat."""

import argparse
import time
from collections.abc import Iterable, Iterator

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import torch_webgpu

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load_model(name: str, gguf: str | None, *, compiled: bool) -> torch.nn.Module:
    torch_webgpu.enable_device()
    weights = {"gguf_file": gguf, "dtype": torch.float16} if gguf else {}
    model = AutoModelForCausalLM.from_pretrained(name, device_map="webgpu", **weights)
    model.generation_config.disable_compile = not compiled
    return model


def typed_lines() -> Iterator[str]:
    try:
        while line := input("> ").strip():
            yield line
    except EOFError:
        return


def chat(model: torch.nn.Module, name: str, questions: Iterable[str], longest: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name)
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    context = model.config.max_position_embeddings
    messages = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        ).to("webgpu")
        known = inputs["input_ids"].shape[1]
        if known + longest > context:
            print(f"The chat has outgrown its {context} tokens.")
            return
        start = time.perf_counter()
        answer = torch_webgpu.generate(model, **inputs, max_new_tokens=longest, streamer=streamer)
        answer = answer[0, known:]
        print(f"[{len(answer) / (time.perf_counter() - start):.1f} tokens a second]")
        text = tokenizer.decode(answer, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": text})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="*", help="asked in turn, instead of reading the input")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--gguf", metavar="FILE", help="take the weights from this file")
    parser.add_argument("--tokens", type=int, default=128, help="the longest answer")
    parser.add_argument("--eager", action="store_true", help="do not compile")
    args = parser.parse_args()
    model = load_model(args.model, args.gguf, compiled=not args.eager)
    print(f"On {torch.webgpu.get_device_name()}. The first answer waits for the compiler.")
    chat(model, args.model, args.question or typed_lines(), args.tokens)


if __name__ == "__main__":
    main()
