"""Builds each kind of trunk. The libraries take seconds to import, so each waits until needed."""

from typing import Any

import torch
from torch import Tensor, nn

from scopewise_models.backbones import (
    PatchTrunk,
    TimmTrunk,
    Trunk,
    TwoDepthTrunk,
    VideoTrunk,
    inflated,
    without_time_stride,
)
from scopewise_schemas.errors import InputError
from scopewise_training.graphs import Extent, GraphSpec, int8_grid
from scopewise_training.run import Run
from scopewise_training.settings import DINOV2, PATCH_OF, PATCHES, TrunkSettings

I3D = "i3d:"
FROM_TORCHVISION = {"s3d": "s3d", "r2plus1d": "r2plus1d_18"}
KINETICS = ((0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989))
UNROUNDED = "network.blocks.0.mlp"
"""Of DINOv2. In int8, this part alone would cause five sixths of the features' error."""


@torch.no_grad()
def build_trunk(settings: TrunkSettings) -> Trunk:
    try:
        trunk = _build(settings)
    except OSError as error:
        raise InputError(f"The weights of {settings.name} could not be downloaded.") from error
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{settings.name} can't be built at this trunk.size: {cause}") from error
    if settings.tuned != "none":
        (trunk if settings.tuned == "all" else trunk.last_stage()).requires_grad_(True)
    return trunk.eval()


def load_trunk(run: Run, settings: TrunkSettings) -> Trunk:
    """For export."""
    kept = is_kept_in_run(settings)
    trunk = build_trunk(settings.model_copy(update={"pretrained": False}) if kept else settings)
    if kept:
        run.load("trunk", trunk)
    return trunk


def is_known(name: str) -> bool:
    if name in (*PATCH_OF, *FROM_TORCHVISION):
        return True
    import timm

    return bool(timm.is_model(name.removeprefix(I3D)))


def is_stock(settings: TrunkSettings) -> bool:
    """Whether it is the starters' frozen DINOv2, whose weights are rounded to int8."""
    return (settings.name, settings.tuned, settings.pretrained) == (DINOV2, "none", True)


def trains_in_int8(settings: TrunkSettings, device: torch.device) -> bool:
    """On a CPU the served trunk is faster, and gives the very tokens of service."""
    return is_stock(settings) and device.type == "cpu"


@torch.no_grad()
def round_weights(trunk: Trunk) -> None:
    """Put the linear layers on int8's grid, where export recognises them."""
    for name, layer in trunk.named_modules():
        is_spared = isinstance(trunk, TwoDepthTrunk) and name.startswith(UNROUNDED)
        if isinstance(layer, nn.Linear) and not is_spared:
            layer.weight.copy_(torch.mul(*int8_grid(layer.weight)))


def is_kept_in_run(settings: TrunkSettings) -> bool:
    return settings.name != PATCHES and not is_stock(settings)


def trunk_spec(trunk: Trunk, clip: int = 1) -> GraphSpec:
    def pictures(count: int) -> dict[str, Tensor]:
        return {"pictures": torch.rand(count, 3, trunk.size, trunk.size)}

    def read_clip(frames: Tensor) -> Tensor:
        return trunk.read_clips(frames[None])

    if isinstance(trunk, TwoDepthTrunk):
        # Fused attention trains faster, but exports with more operators.
        for block in trunk.network.get_submodule("blocks").children():
            block.attn.fused_attn = False  # type: ignore[union-attr]
    compute = read_clip if clip > 1 else trunk
    return GraphSpec(trunk, compute, pictures, ["tokens"], Extent(clip, clip))


def _build(settings: TrunkSettings) -> Trunk:
    if settings.name == PATCHES:
        return PatchTrunk(settings.size, PATCH_OF[PATCHES])
    if settings.name == DINOV2:
        return _dinov2(settings)
    return _torchvision(settings) if settings.name in FROM_TORCHVISION else _timm(settings)


def _dinov2(settings: TrunkSettings) -> Trunk:
    from scopewise_training.dinov2 import dinov2

    trunk = dinov2(settings.size, pretrained=settings.pretrained)
    if is_stock(settings):
        round_weights(trunk)  # So the layers above are trained on the weights that are served.
    return trunk


def _timm(settings: TrunkSettings) -> Trunk:
    import timm

    name = settings.name.removeprefix(I3D)
    known = timm.get_pretrained_cfg(name)
    assert known is not None
    sized: dict[str, Any] = {"img_size": settings.size} if known.fixed_input_size else {}
    network: Any = timm.create_model(name, settings.pretrained, num_classes=0, **sized)
    colours, last_stage = (known.mean, known.std), network.feature_info[-1]["module"]
    if name == settings.name:
        return TimmTrunk(network, settings.size, last_stage, colours)
    if not isinstance(network, timm.models.ResNet):
        raise InputError(f"{I3D} takes one of timm's ResNets, such as resnet50.a1_in1k.")
    network.global_pool = nn.Identity()
    return VideoTrunk(inflated(network), settings.size, last_stage, colours)


def _torchvision(settings: TrunkSettings) -> Trunk:
    from torchvision.models import get_model

    weights = "DEFAULT" if settings.pretrained else None
    whole = get_model(FROM_TORCHVISION[settings.name], weights=weights)
    # Their last two parts are the pooling and the classifier.
    stages = [*whole.features] if settings.name == "s3d" else [*whole.children()][:-2]
    network = without_time_stride(nn.Sequential(*stages))
    return VideoTrunk(network, settings.size, str(len(stages) - 1), KINETICS)
