"""A finding for each breast."""

from scopewise_schemas.base import Side
from scopewise_schemas.results import MammographyResult
from scopewise_service.reports import codes
from scopewise_service.reports.digests.base import Digest, Figure, Finding, listed, share

_CAPTIONS = {
    "observed": "as observed.",
    "benign_counterfactual": "synthetic: anything suspected is redrawn as benign.",
}
_HANGING = (Side.RIGHT, Side.LEFT)


def digest(result: MammographyResult) -> Digest:
    sides = listed(f"{share(one.probability)} in the {one.side} breast" for one in result.sides)
    return Digest(
        f"The model's probability of malignancy is {sides}.",
        figures=[
            Figure(image, f"{side.capitalize()}, {caption}")
            for kind, caption in _CAPTIONS.items()
            for side in _HANGING
            for image in result.images
            if (image.kind, image.side) == (kind, side)
        ],
        findings=[
            Finding(
                f"{score.side.capitalize()} breast",
                {codes.SIDE_PROBABILITY: score.probability},
                codes.BREAST,
                codes.SIDES[score.side],
            )
            for score in result.sides
        ],
        rows=map(dict, result.sides),
    )
