"""A finding for each episode. Episodes are numbered from 1, in order of time."""

from bisect import bisect_right
from collections.abc import Iterator

from scopewise_media.charts import timestamp
from scopewise_schemas.results import ColonoscopyResult, Episode
from scopewise_service.reports import codes
from scopewise_service.reports.digests.base import (
    REDRAWN,
    Digest,
    Figure,
    Finding,
    counted,
    ends,
    lasting,
    share,
    when,
)

_LISTED, _PICTURED = 6, 2


def digest(result: ColonoscopyResult) -> Digest:
    rows = (dict(one, episode=_episode_at(one.time_s, result.episodes)) for one in result.frames)
    if not result.episodes:
        return Digest(
            "No frame reaches the model's threshold. This does not rule out a polyp.",
            figures=list(_figures(result, None)),
            rows=rows,
        )
    episodes = dict(enumerate(result.episodes, 1))
    highest = sorted(episodes, key=lambda number: -episodes[number].peak_score)
    footnote = "Episodes are no count of polyps: one polyp may come into view many times."
    return Digest(
        f"The model suspects a polyp in {counted(len(episodes), 'episode')}, "
        f"{lasting(result.episodes)} in all.",
        table=[
            ["Episode", "From", "To", "Highest score"],
            *(
                [str(number), *ends(episodes[number]), share(episodes[number].peak_score)]
                for number in sorted(highest[:_LISTED])
            ),
        ],
        footnote=f"The {_LISTED} highest are listed. {footnote}" if highest[_LISTED:] else footnote,
        figures=[one for number in sorted(highest[:_PICTURED]) for one in _figures(result, number)],
        findings=[
            Finding(f"Episode {n}", {codes.EPISODE_PEAK: one.peak_score, **when(one)}, codes.COLON)
            for n, one in episodes.items()
        ],
        rows=rows,
    )


def _episode_at(time_s: float, episodes: list[Episode]) -> int | None:
    number = bisect_right(episodes, time_s, key=lambda episode: episode.start_s)
    return number if number and time_s < episodes[number - 1].end_s else None


def _figures(result: ColonoscopyResult, number: int | None) -> Iterator[Figure]:
    name = f"Episode {number}" if number else "The frame with the highest score"
    for image in result.images:
        if image.time_s is not None and _episode_at(image.time_s, result.episodes) == number:
            if image.kind == "observed":
                yield Figure(image, f"{name}, at {timestamp(image.time_s, tenths=True)}.")
            elif image.kind == "benign_counterfactual" and number:
                yield Figure(image, REDRAWN)
