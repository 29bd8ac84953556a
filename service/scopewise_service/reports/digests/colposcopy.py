"""A finding for each clock hour."""

from scopewise_schemas.results import ColposcopyResult, HourScore
from scopewise_service.reports import codes
from scopewise_service.reports.digests.base import REDRAWN, Digest, Figure, Finding, listed, share

_CAPTIONS = {
    "clock": "The keyframe. Check that the dial is centred on the os.",
    "observed": "As observed.",
    "difference": "Where the drawing differs from what was observed.",
    "benign_counterfactual": REDRAWN,
}


def digest(result: ColposcopyResult) -> Digest:
    ranks = {hour: rank for rank, hour in enumerate(result.biopsy_hours, 1)}
    kinds = list(_CAPTIONS) if ranks else ["clock", "observed"]
    stages = listed(keyframe.stage for keyframe in result.keyframes if keyframe.used)
    return Digest(
        _conclusion(result.biopsy_hours),
        table=[
            ["Hour", *(str(score.hour) for score in result.hours)],
            ["Probability", *(share(score.probability) for score in result.hours)],
            ["Rank", *(str(ranks.get(score.hour, "")) for score in result.hours)],
        ],
        footnote=f"Hours run clockwise, as the examiner sees the cervix. Stages used: {stages}.",
        figures=[
            Figure(image, _CAPTIONS[kind])
            for kind in kinds
            for image in result.images
            if image.kind == kind
        ],
        findings=[_finding(score, ranks.get(score.hour)) for score in result.hours],
        rows=(dict(score, biopsy_rank=ranks.get(score.hour)) for score in result.hours),
    )


def _conclusion(hours: list[int]) -> str:
    if not hours:
        return "No hour reaches the model's threshold. This does not rule out disease."
    order = ", in that order" if len(hours) > 1 else ""
    return f"The model suspects {listed(map(str, hours))} o'clock{order}."


def _finding(score: HourScore, rank: int | None) -> Finding:
    values: dict[codes.Concept, float | str] = {
        codes.HOUR_PROBABILITY: score.probability,
        codes.CLOCK_HOUR: score.hour,
    }
    if rank:
        values[codes.BIOPSY_RANK] = rank
    return Finding(f"{score.hour} o'clock", values, codes.CERVIX)
