"""The concepts that FHIR and DICOM reports share.

Every standard code is one that DICOM PS3.16 lists. A model's probability is no diagnosis, and
SNOMED's clock positions are a mammogram's, so findings have codes in a local scheme.
"""

from typing import Literal, NamedTuple
from uuid import UUID

from scopewise_schemas.base import Side, Task

LOCAL_SCHEME = UUID("7f0d3c52-6b1e-4c0a-9a57-5c0be1f4d2a8")
"""Names the local scheme, and seeds every id in a report. It must never change."""


class Concept(NamedTuple):
    code: str
    meaning: str
    unit: Literal["1", "s"] = "1"
    """In UCUM, if the concept's value is a number."""
    scheme: Literal["local", "SCT"] = "local"


CERVIX = Concept("71252005", "Cervix", scheme="SCT")
COLON = Concept("71854001", "Colon", scheme="SCT")
BREAST = Concept("76752008", "Breast", scheme="SCT")
LATERALITY = Concept("272741003", "Laterality", scheme="SCT")
SIDES = {
    Side.LEFT: Concept("7771000", "Left", scheme="SCT"),
    Side.RIGHT: Concept("24028007", "Right", scheme="SCT"),
}

ANALYSES = {task: Concept(task.value, f"Machine analysis of {task}") for task in Task}
CONCLUSION = Concept("conclusion", "Model's conclusion")
HOUR_PROBABILITY = Concept("hour-probability", "Model's probability for a clock hour")
CLOCK_HOUR = Concept("clock-hour", "Clock hour, as the examiner sees the cervix")
BIOPSY_RANK = Concept("biopsy-rank", "Rank among the hours that the model suspects")
EPISODE_PEAK = Concept("episode-peak", "Highest polyp score of an episode")
PHASE = Concept("phase", "Surgical phase")
UNCERTAIN_TIME = Concept("uncertain-time", "Time in which the model is not confident", "s")
SIDE_PROBABILITY = Concept("side-probability", "Model's probability of malignancy in a breast")
NOT_ASSESSED = Concept("not-assessed", "Reason for not assessing")
START = Concept("start", "Start, from the start of the recording", "s")
END = Concept("end", "End, from the start of the recording", "s")
