"""Published models with their trained weights, for tools/check_exports.py and low_precision.py."""

from collections.abc import Callable

import torch
import transformers
from torch import nn

from .recipe import Recipe
from .sequence import TOKENS, decoder, example_mask, example_tokens


class Fields(nn.Module):
    """Gives a model positional inputs, and some fields of its result as outputs."""

    def __init__(self, model: nn.Module, input_names: list[str], output_names: list[str]):
        super().__init__()
        self.model = model
        self.input_names = input_names
        self.output_names = output_names

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.input_names, inputs, strict=True)))
        return tuple(result[name] for name in self.output_names)


def _recipe(model: nn.Module, inputs: dict, outputs: dict) -> Recipe:
    return Recipe(Fields(model, list(inputs), list(outputs)).eval(), inputs, outputs)


def bert_base() -> Recipe:
    model = transformers.BertModel.from_pretrained("google-bert/bert-base-uncased", add_pooling_layer=False)
    inputs = {
        "input_ids": (example_tokens(7), TOKENS),
        "attention_mask": (example_mask(7), TOKENS),
        "token_type_ids": (torch.zeros(2, 7, dtype=torch.int64), TOKENS),
    }
    return _recipe(model, inputs, {"last_hidden_state": TOKENS})


def resnet50() -> Recipe:
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    inputs = {"pixel_values": (torch.randn(2, 3, 224, 224), {0: "batch"})}
    return _recipe(model, inputs, {"logits": {0: "batch"}})


def distilgpt2() -> Recipe:
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    recipe = decoder(model, model.config.n_head)
    recipe.module.eval()
    return recipe


def whisper_tiny() -> Recipe:
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    model.config.use_cache = False
    inputs = {
        "input_features": (torch.randn(2, 80, 3000), {0: "batch"}),
        "decoder_input_ids": (example_tokens(5), TOKENS),
        "decoder_attention_mask": (example_mask(5), TOKENS),
    }
    return _recipe(model, inputs, {"logits": TOKENS})


def vit_base() -> Recipe:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    inputs = {"pixel_values": (torch.randn(2, 3, 224, 224), {0: "batch"})}
    return _recipe(model, inputs, {"logits": {0: "batch"}})


def detr_resnet_50() -> Recipe:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    inputs = {"pixel_values": (torch.randn(2, 3, 160, 224), {0: "batch", 2: "height", 3: "width"})}
    return _recipe(model, inputs, {"logits": {0: "batch"}, "pred_boxes": {0: "batch"}})


RECIPES: dict[str, Callable[[], Recipe]] = {
    recipe.__name__: recipe
    for recipe in (bert_base, resnet50, distilgpt2, whisper_tiny, vit_base, detr_resnet_50)
}
