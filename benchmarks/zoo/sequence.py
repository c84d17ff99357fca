"""Transformers and a recurrent network. Each recipe takes the name of an attention implementation."""

from collections.abc import Callable
from functools import partial

import torch
import transformers
from torch import nn

from .recipe import Recipe
from .vision import image_recipe

TOKENS = {0: "batch", 1: "length"}


class Encoder(nn.Module):
    """Gives a model positional inputs and one output."""

    def __init__(self, model: nn.Module, input_names: list[str]):
        super().__init__()
        self.model = model
        self.input_names = input_names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.input_names, inputs, strict=True)))[0]


class Decoder(nn.Module):
    """Passes the cache as plain tensors: a key and a value for each layer."""

    def __init__(self, model: nn.Module):
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        tokens, mask, positions, *past = inputs
        cache = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key, value, layer)
            # The first update concatenates onto an empty vector, which is not valid ONNX.
            cache.layers[layer].keys, cache.layers[layer].values = key, value
        result = self.model(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
        )
        return result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(10000, 256)
        self.lstm = nn.LSTM(256, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(512, 32)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embed(tokens))[0])


def example_tokens(length: int) -> torch.Tensor:
    return torch.randint(1000, (2, length))


def example_mask(length: int) -> torch.Tensor:
    """Has padding, since tracing a mask of ones may leave the mask out of the graph."""
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, 1] = 0
    return mask


def bert(attention: str, **sizes: int) -> Recipe:
    config = transformers.BertConfig(attn_implementation=attention, **sizes)
    inputs = {
        "input_ids": (example_tokens(7), TOKENS),
        "attention_mask": (example_mask(7), TOKENS),
        "token_type_ids": (torch.zeros(2, 7, dtype=torch.int64), TOKENS),
    }
    model = transformers.BertModel(config, add_pooling_layer=False)
    return Recipe(Encoder(model, list(inputs)), inputs, {"last_hidden_state": TOKENS})


def modernbert(attention: str, **sizes: int) -> Recipe:
    config = transformers.ModernBertConfig(attn_implementation=attention, pad_token_id=0, **sizes)
    # A window that covers the whole example would be left out of the graph.
    length = 2 * config.local_attention
    inputs = {"input_ids": (example_tokens(length), TOKENS), "attention_mask": (example_mask(length), TOKENS)}
    return Recipe(
        Encoder(transformers.ModernBertModel(config), list(inputs)), inputs, {"last_hidden_state": TOKENS}
    )


def vit(attention: str, **sizes: int) -> Recipe:
    config = transformers.ViTConfig(attn_implementation=attention, num_labels=1000, **sizes)
    model = transformers.ViTForImageClassification(config)
    return image_recipe(lambda: Encoder(model, ["pixel_values"]), config.image_size)


def decoder(model: transformers.PreTrainedModel, key_heads: int) -> Recipe:
    config, length, past = model.config, 3, 5
    inputs = {
        "input_ids": (example_tokens(length), TOKENS),
        "attention_mask": (example_mask(past + length), {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(past, past + length).repeat(2, 1), TOKENS),
    }
    outputs = {"logits": TOKENS}
    for layer in range(config.num_hidden_layers):
        for kind in ("key", "value"):
            example = torch.randn(2, key_heads, past, config.hidden_size // config.num_attention_heads)
            inputs[f"past_key_values.{layer}.{kind}"] = (example, {0: "batch", 2: "past"})
            outputs[f"present.{layer}.{kind}"] = {0: "batch", 2: "total"}
    return Recipe(Decoder(model), inputs, outputs)


def gpt2(attention: str, **sizes: int) -> Recipe:
    config = transformers.GPT2Config(attn_implementation=attention, bos_token_id=0, eos_token_id=0, **sizes)
    return decoder(transformers.GPT2LMHeadModel(config), config.n_head)


def llama(attention: str, **sizes: int) -> Recipe:
    config = transformers.LlamaConfig(attn_implementation=attention, **sizes)
    return decoder(transformers.LlamaForCausalLM(config), config.num_key_value_heads)


def lstm(_attention: str) -> Recipe:
    return Recipe(Tagger(), {"input_ids": (example_tokens(7), TOKENS)}, {"output": TOKENS})


RECIPES: dict[str, Callable[[str], Recipe]] = {
    "bert_base": bert,
    "minilm_l6": partial(bert, hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "vit_b_16": vit,
    "distilgpt2": partial(gpt2, n_layer=6),
    "lstm": lstm,
}

_LONG = {"vocab_size": 1000, "num_hidden_layers": 3, "max_position_embeddings": 8192}
_SMOLLM2 = {"hidden_size": 576, "num_attention_heads": 9, "num_key_value_heads": 3, "intermediate_size": 1536}

LONG_RECIPES: dict[str, Callable[[str], Recipe]] = {
    "modernbert": partial(modernbert, **_LONG),
    "llama": partial(llama, **_LONG, **_SMOLLM2),
}

_SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}

SMALL_RECIPES: dict[str, Callable[[str], Recipe]] = {
    "bert": partial(bert, vocab_size=1000, **_SMALL),
    "vit": partial(vit, image_size=64, **_SMALL),
    "gpt2": partial(gpt2, vocab_size=1000, n_embd=64, n_layer=2, n_head=4),
    "llama": partial(llama, vocab_size=1000, num_key_value_heads=2, **_SMALL),
}
