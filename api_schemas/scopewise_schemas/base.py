"""Defines the vocabulary that all schemas share."""

from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0)]
Hour = Annotated[int, Field(ge=1, le=12)]


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Task(StrEnum):
    COLPOSCOPY = "colposcopy"
    COLONOSCOPY = "colonoscopy"
    SURGERY = "surgery"
    MAMMOGRAPHY = "mammography"


class Stage(StrEnum):
    """Lists the stages of a colposcopy, in the order in which they are done."""

    SALINE = "saline"
    ACETIC = "acetic"
    ALCOHOL = "alcohol"
    IODINE = "iodine"


class Side(StrEnum):
    """Names the patient's side."""

    LEFT = "left"
    RIGHT = "right"


def in_words(name: str) -> str:
    """Write "CalotTriangleDissection" or "out_of_body" as words. Abbreviations keep capitals."""
    text = name.replace("_", " ")
    spaced = "".join(
        f" {letter.lower()}"
        if before.islower() and letter.isupper() and after.islower()
        else letter
        for before, letter, after in zip(f" {text}", text, f"{text[1:]} ", strict=False)
    )
    return spaced[:1].upper() + spaced[1:]
