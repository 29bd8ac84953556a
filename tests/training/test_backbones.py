import pytest
import timm
import torch

from scopewise_models.backbones import IMAGENET, TimmBackbone
from scopewise_schemas.base import Task
from scopewise_training.engine.backbones import build_backbone
from scopewise_training.settings import BackboneSettings
from scopewise_training.tasks import TASKS
from scopewise_training.train import make_plan


def build(name, size=64, **more):
    torch.manual_seed(0)
    return build_backbone(BackboneSettings(name=name, size=size, pretrained=False, **more))


def test_i3d_starts_as_the_two_dimensional_network_and_then_sees_motion():
    torch.manual_seed(0)
    flat = TimmBackbone(timm.create_model("resnet18", num_classes=0), 64, "layer4", IMAGENET)
    deep, pictures = build("i3d:resnet18"), torch.rand(4, 3, 64, 64)

    torch.testing.assert_close(deep(pictures), flat(pictures), atol=1e-4, rtol=0)
    moving = deep.read_clips(pictures[None]) - flat.read_clips(pictures[None])
    assert moving.abs().max() > 0.1


@pytest.mark.parametrize("name", ["i3d:test_resnet", "s3d", "r2plus1d"])
def test_a_video_backbone_keeps_every_frame_and_reads_a_picture_as_a_still_clip(name):
    backbone, picture = build(name), torch.rand(1, 3, 64, 64)
    clip = picture.expand(1, 5, -1, -1, -1)

    assert backbone.network(clip.transpose(1, 2)).shape[2] == 5
    torch.testing.assert_close(backbone.read_clips(clip), backbone(picture), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "grid"), [("test_convnext", 2), ("test_vit", 4)])
def test_a_timm_backbone_gives_a_square_map_and_tunes_only_its_last_stage(name, grid):
    backbone = build(name, tuned="last_stage")
    tuned = [parameter.requires_grad for parameter in backbone.parameters()]
    assert backbone(torch.rand(2, 3, 64, 64)).shape == (2, 1 + grid**2, backbone.channels)
    assert 0 < sum(tuned) < len(tuned) / 2


def test_no_picture_sees_another_even_in_training():
    backbone, pictures = build("test_resnet", tuned="all").train(), torch.rand(3, 3, 64, 64)
    torch.testing.assert_close(backbone(pictures)[:1], backbone(pictures[:1]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("task", Task)
def test_every_row_of_every_table_fits_the_paper_preset(task):
    paper = make_plan(task, "phantom", "paper", {"phantoms": 12})
    for table in TASKS[task].ablations.values():
        rows = [paper.changed(changes) for changes in table.rows.values()]
        assert not any(row.problems() for row in rows)
        assert table.steps or len({row.settings.model_dump_json() for row in rows}) == len(rows)


@pytest.mark.parametrize(
    ("backbone", "warns"),
    [({}, False), ({"pretrained": False}, True), ({"pretrained": False, "tuned": "all"}, False)],
)
def test_only_a_model_with_random_frozen_weights_says_so(backbone, warns):
    plan = make_plan(Task.SURGERY, "phantom", "paper", {"backbone": backbone, "phantoms": 4})
    assert ("untrained_trunk" in plan.record().provenance.caveats) == warns
