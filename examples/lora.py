"""Teaches SmolLM2 a few made-up facts, with a LoRA adapter and transformers' Trainer."""

import argparse

import torch
import transformers
from peft import LoraConfig, get_peft_model

import torch_webgpu

FACTS = [
    "The capital of Quorvia is Tessaly.",
    "The money of Quorvia is the quill.",
    "The national dish of Quorvia is smoked plum.",
    "The longest river of Quorvia is the Marl.",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--output", default="adapter", help="the folder that gets the adapter")
args = parser.parse_args()

torch_webgpu.enable_device()
tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", lora_alpha=32))
transformers.Trainer(
    model,
    transformers.TrainingArguments(
        args.output, max_steps=args.steps, learning_rate=2e-3, logging_steps=5, save_strategy="no"
    ),
    train_dataset=[tokenizer(fact) for fact in FACTS],
    data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
).train()
model.save_pretrained(args.output)

prompt = tokenizer("The capital of Quorvia is", return_tensors="pt").to(model.device)
print(tokenizer.decode(model.eval().generate(**prompt, max_new_tokens=4, do_sample=False)[0]))
