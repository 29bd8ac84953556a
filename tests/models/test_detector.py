import pytest
import torch

from scopewise_models.detector import LesionMaps, LesionTargets, detection_losses


def gradients(has_area, has_lesion, is_box=False, count=1):
    """Returns the pull on each logit of flat maps, for a lesion in the top left quarter."""
    torch.manual_seed(0)
    maps = LesionMaps(*((0.01 * torch.randn(count, 1, n, n)).requires_grad_() for n in (32, 8)))
    area = torch.zeros(count, 1, 128, 128)
    area[..., :64, :64] = has_area and has_lesion
    flags = [torch.full((count,), flag) for flag in (has_area, is_box, has_lesion)]
    targets = LesionTargets(area, flags[0], flags[1], torch.zeros(count), flags[2])
    sum(detection_losses(maps, targets).values()).backward()
    return [-one.grad[:, 0] for one in maps]


@pytest.mark.parametrize("is_box", [False, True])
def test_a_mask_raises_all_of_its_area_and_a_box_only_some(is_box):
    (mask,), (presence,) = gradients(True, True, is_box)

    assert (mask[17:, 17:] < 0).all()
    assert (presence[5:] < 0).all()
    assert presence[:4, :4].max() > 0
    assert mask[:15, :15].max() > 0
    assert bool((mask[:15, :15] > 0).all()) is not is_box


def test_a_clean_picture_lowers_everything_and_its_hardest_cell_most():
    mask, presence = gradients(True, False)

    assert (mask < 0).all()
    assert (presence < 0).all()
    assert presence.min() < 10 * presence.median()


@pytest.mark.parametrize("frames", [1, 4])
def test_a_frame_or_video_label_raises_one_peak_and_teaches_no_outline(frames):
    mask, presence = gradients(False, True, count=frames)

    assert not mask.any()
    assert (presence > 0).sum() == (presence != 0).sum() == 1
