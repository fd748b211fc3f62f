"""Tiny models with seeded random weights, and their tokenizers. Nothing is downloaded."""

import string

import tokenizers
import torch
import transformers

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, "."]
PROMPT = torch.tensor([[7, 9, 27, 17]])
#: Wide initial weights keep the likeliest token clear of the next one.
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": len(WORDS),
    "initializer_range": 0.2,
    "pad_token_id": 0,
}


def tokenizer(chats=True):
    """Each letter is a word."""
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "mask_token": "[MASK]"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        model_max_length=16,
        chat_template="{{ messages[-1].content }}" if chats else None,
        **special,
    )


def decoder(kind="llama", **settings):
    torch.manual_seed(0)
    settings = SIZES | {"num_key_value_heads": 1, "eos_token_id": None} | settings
    config = transformers.AutoConfig.for_model(kind, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def encoder(head=transformers.AutoModel, dropout=0.0):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        **SIZES, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout
    )
    return head.from_config(config).eval()


def saved(model, folder):
    model.save_pretrained(folder)
    tokenizer(chats=model.can_generate()).save_pretrained(folder)
    return str(folder)


def token_rows(count=8):
    tokens = torch.randint(5, len(WORDS), (count, 6), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": row, "labels": row} for row in tokens]


def greedy(model, **options):
    prompt = PROMPT.to(model.device)
    return model.generate(prompt, do_sample=False, max_new_tokens=5, **options).tolist()


def whisper():
    torch.manual_seed(0)
    halves = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        **{
            f"{half}_{name}": size
            for half in ("encoder", "decoder")
            for name, size in halves.items()
        },
        vocab_size=len(WORDS),
        d_model=32,
        num_mel_bins=8,
        max_source_positions=50,
        max_target_positions=16,
        init_std=0.3,
        pad_token_id=0,
        bos_token_id=2,
        eos_token_id=3,
        decoder_start_token_id=2,
        begin_suppress_tokens=None,
    )
    return transformers.WhisperForConditionalGeneration(config).eval()


def stable_diffusion():
    import diffusers

    torch.manual_seed(0)
    widths = {"block_out_channels": (8, 16), "norm_num_groups": 4, "layers_per_block": 1}
    unet = diffusers.UNet2DConditionModel(
        **widths,
        sample_size=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=SIZES["hidden_size"],
        attention_head_dim=2,
    )
    vae = diffusers.AutoencoderKL(
        **widths,
        down_block_types=2 * ("DownEncoderBlock2D",),
        up_block_types=2 * ("UpDecoderBlock2D",),
    )
    words = transformers.CLIPTextConfig(**SIZES, bos_token_id=2, eos_token_id=3)
    return diffusers.StableDiffusionPipeline(
        vae=vae.eval(),
        text_encoder=transformers.CLIPTextModel(words).eval(),
        tokenizer=tokenizer(),
        unet=unet.eval(),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
