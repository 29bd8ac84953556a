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
