"""The starters' trunk: Meta's DINOv2-small, laid out so that it exports to few operators."""

import math
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor, nn

from scopewise_models.backbones import IMAGENET, TwoDepthTrunk

SOURCE = "facebook/dinov2-small"
MIDDLE_BLOCK = 7
"""Counted from 0. It still holds the colour and texture that the last block has abstracted away."""


class _Gelu(nn.Module):
    """The exact GELU, in the order of operators that ONNX Runtime fuses."""

    def forward(self, values: Tensor) -> Tensor:
        return values * ((values / math.sqrt(2)).erf() + 1) * 0.5


def dinov2(size: int, *, pretrained: bool) -> TwoDepthTrunk:
    network: Any = timm.create_model(
        "vit_small_patch14_dinov2", img_size=size, init_values=0, act_layer=_Gelu
    )
    if pretrained:
        published = load_file(hf_hub_download(SOURCE, "model.safetensors"))
        network.load_state_dict(_renamed(published, network))
    return TwoDepthTrunk(network, size, MIDDLE_BLOCK, IMAGENET)


def _renamed(published: dict[str, Tensor], network: Any) -> dict[str, Tensor]:
    """Under timm's names, with each layer scale folded into the layer before it."""
    positions, grid = published["embeddings.position_embeddings"], network.patch_embed.grid_size
    weights = {
        "cls_token": published["embeddings.cls_token"],
        "pos_embed": resample_abs_pos_embed(positions, list(grid), antialias=False),
    }
    for part in ("weight", "bias"):
        weights[f"patch_embed.proj.{part}"] = published[
            f"embeddings.patch_embeddings.projection.{part}"
        ]
        weights[f"norm.{part}"] = published[f"layernorm.{part}"]
        for number in range(len(network.blocks)):
            ours, theirs = f"blocks.{number}", f"encoder.layer.{number}"
            for name in ("norm1", "norm2", "mlp.fc1"):
                weights[f"{ours}.{name}.{part}"] = published[f"{theirs}.{name}.{part}"]
            weights[f"{ours}.attn.qkv.{part}"] = torch.cat(
                [
                    published[f"{theirs}.attention.attention.{role}.{part}"]
                    for role in ("query", "key", "value")
                ]
            )
            for name, source, scale in (
                ("attn.proj", "attention.output.dense", "layer_scale1"),
                ("mlp.fc2", "mlp.fc2", "layer_scale2"),
            ):
                by_output = published[f"{theirs}.{source}.{part}"].movedim(0, -1)
                scaled = by_output * published[f"{theirs}.{scale}.lambda1"]
                weights[f"{ours}.{name}.{part}"] = scaled.movedim(-1, 0)
    return weights
