"""Makes results that are as crowded, and as awkwardly worded, as a report may meet."""

from datetime import UTC, datetime

import numpy as np

from scopewise_inference.tasks.surgery.timeline import PhaseTimeline
from scopewise_media.stills import encode_png
from scopewise_schemas import results
from scopewise_schemas.base import Side
from scopewise_schemas.reviews import Review
from scopewise_service.reports import ExamReport

PHASES = ["=1+1", "<script>alert(1)</script>", "Präparation 胆嚢", 'a;"=2,b', "Long name " * 8]
PHASES += [f"Phase{number}" for number in range(14)]
WARNING = "<b>A warning</b> that goes on for about as long as the longest of the real ones does. "
_PICTURE = encode_png(np.full((300, 400, 3), (170, 90, 90), np.uint8))


def _common(task, duration_s, warnings=3):
    model = results.Model(
        name=f"{task}-made",
        task=task,
        version="@1.0",
        sha256="ab" * 32,
        provider="CPUExecutionProvider",
        precision="fp32",
        trained_on="Made-up <data> & nothing else. " * 6,
        intended_use="Tests alone, and never a patient. " * 6,
        threshold=None if task == "surgery" else 0.5,
    )
    return {
        "assessed": True,
        "model": model,
        "seed": 0,
        "input": {"duration_s": duration_s, "frames_read": duration_s or 2, "partial": False},
        "warnings": [{"code": f"w{n}", "message": 2 * WARNING} for n in range(warnings)],
    }


def _images(*kinds, **place):
    kinds = ("observed", "benign_counterfactual", "difference", *kinds)
    return [{"kind": kind, "url": f"{kind}.png", **place} for kind in kinds]


def colposcopy():
    return results.ColposcopyResult(
        **_common("colposcopy", 0, warnings=6),
        hours=[{"hour": hour, "probability": (hour - 1) / 11} for hour in range(1, 13)],
        biopsy_hours=[12, 9, 7],
        keyframes=[{"stage": "acetic", "time_s": 0, "source": "given", "used": True}],
        not_assessed=[{"start_s": 1, "end_s": 2, "reason": "black"}],
        images=_images("clock", time_s=0),
    )


def _with_outlines(result, **fields):
    model = result.model.model_copy(update={"outlines": True})
    return type(result)(**dict(result) | {"model": model} | fields)


def _lesion(score, **fields):
    outline = [(0.2, 0.3), (0.6, 0.3), (0.4, 0.7)]
    return {"score": score, "box": (0.2, 0.3, 0.6, 0.7), "outline": outline, "track": 1, **fields}


def _hours(suspected):
    return [{"hour": n, "probability": 0.9 if n in suspected else 0.1} for n in range(1, 13)]


def outlined_colposcopy(suspected=(4, 5, 6, 7), quadrants=("3-6", "6-9"), share=0.124, stills=3):
    """The last file is the keyframe, and the first of several shows nothing."""
    files = list(reversed(range(stills)))
    agrees = [bool(file) or stills == 1 for file in files]
    lesions = [_lesion(0.9)] if suspected else []
    return _with_outlines(
        colposcopy(),
        warnings=colposcopy().warnings[:2],
        input={"duration_s": 0, "frames_read": stills, "partial": False},
        not_assessed=[],
        hours=_hours(suspected),
        biopsy_hours=list(suspected[1:2]),
        lesions=lesions,
        extent={"quadrants": quadrants, "share": share, "circles_os": len(suspected) == 12},
        stills=[
            {
                "time_s": file,
                "stage": "acetic",
                "hours": _hours(suspected if agreed else ()),
                "lesions": lesions if agreed else [],
                "agrees": agreed,
            }
            for file, agreed in zip(files, agrees, strict=True)
        ],
        images=[
            *_images("clock", time_s=files[0]),
            *({"kind": "outlined", "url": f"outlined-{n}.png", "time_s": n} for n in files),
        ],
    )


def colonoscopy(episodes=10):
    """Every 10 s, it has an episode from 2 to 4, and a frame that is turned away at 7."""
    starts, reasons = range(0, 10 * episodes, 10), ("black", "out_of_body", "blurred")
    return results.ColonoscopyResult(
        **_common("colonoscopy", 10 * episodes),
        frames=[
            {"time_s": at + second, "score": 0.9 if second in (2, 3) else 0.1}
            for at in starts
            for second in range(10)
            if second != 7
        ],
        episodes=[{"start_s": at + 2, "end_s": at + 4, "peak_score": 0.9} for at in starts],
        not_assessed=[
            {"start_s": at + 7, "end_s": at + 8, "reason": reasons[at % 3]} for at in starts
        ],
        images=_images(time_s=2) + _images(time_s=12),
    )


def surgery(duration_s=95, segment_s=5):
    timeline, steps = PhaseTimeline(), []
    for second in range(duration_s):
        phase = PHASES[second // segment_s % len(PHASES)]
        step = results.Phase(
            time_s=second,
            phase=phase,
            probabilities={name: 0.82 if name == phase else 0.01 for name in PHASES},
            intervals=dict.fromkeys(PHASES, (0.7, 0.9)),
            piw=dict.fromkeys(PHASES, 0.2),
            p_value=0,
            confident=second % segment_s > 0,
            prediction_set=[phase],
        )
        timeline.add(second, step)
        steps.append(step)
    common = _common("surgery", duration_s)
    return results.SurgeryResult(**common, steps=steps, segments=timeline.segments)


def revised(result):
    """Let hindsight start the second segment 2 s later, and run it to the end."""
    first, second, *_ = result.segments
    change_s, end_s = second.start_s + 2, result.segments[-1].end_s
    segments = [
        first.model_copy(update={"end_s": change_s}),
        second.model_copy(update={"start_s": change_s, "end_s": end_s}),
    ]
    return result.model_copy(update={"segments": segments, "hindsight": True})


def mammography():
    return results.MammographyResult(
        **_common("mammography", 0),
        sides=[{"side": "left", "probability": 0.001}, {"side": "right", "probability": 0.999}],
        images=[image for side in Side for image in _images(side=side)],
    )


def outlined_mammography():
    """The right breast has two masses, and its redraw is withheld."""
    masses = [
        _lesion(0.95, peak=(0.4, 0.45), malignancy=0.8),
        _lesion(0.6, peak=(0.25, 0.7), malignancy=0.1),
    ]
    kinds = {"left": ("observed", "benign_counterfactual"), "right": ("observed", "outlined")}
    return _with_outlines(
        mammography(),
        sides=[
            {"side": "left", "probability": 0.02},
            {"side": "right", "probability": 0.76, "lesions": masses},
        ],
        images=[
            {"kind": kind, "url": f"{kind}-{side}.png", "side": side}
            for side in kinds
            for kind in kinds[side]
        ],
        warnings=[{"code": results.COUNTERFACTUAL_WITHHELD, "message": "The redraw failed."}],
    )


def unassessed():
    common = _common("colonoscopy", 0) | {"assessed": False, "reason": "Nothing shows tissue."}
    return results.ColonoscopyResult(**common)


RESULTS = (
    *(colposcopy, colonoscopy, surgery, mammography, unassessed),
    *(outlined_colposcopy, outlined_mammography),
)
ASSESSMENT = {
    "adequacy": "inadequate",
    "inadequate_reason": "=<b>Bleeding</b> #read(1)",
    "junction_visibility": "partial",
    "transformation_zone": 3,
    "impression": "major",
    "swede": {
        "aceto_uptake": 2,
        "margins": 1,
        "vessels": 0,
        "lesion_size": 2,
        "iodine_staining": 2,
    },
}


def review(verdict, findings=None, reviewer="Dr. Ødegård", **fields):
    created_at = datetime(2026, 1, 3, 9, 30, tzinfo=UTC)
    fields |= {"verdict": verdict, "findings": findings, "reviewer": reviewer}
    return Review(**fields, created_at=created_at)


def report(result, exam_id="0" * 32, **fields):
    pictures = {image.url: _PICTURE for image in result.images}
    created_at = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    return ExamReport(exam_id, created_at, result, pictures=pictures, **fields)
