"""Summarises a toy dermoscopy for every report, and accepts its answer in a review."""

from scopewise_schemas.reviews import DermoscopyFindings
from scopewise_service.tasks.base import CodedFinding, Concept, ResultSummary, ServiceTask, share

MOLE = Concept("mole-probability", "Model's probability of a mole")


def summarise(result):
    return ResultSummary(
        f"The probability of a mole is {share(result.mole)}.",
        findings=[CodedFinding("Skin", {MOLE: result.mole})],
        rows=[{"mole": result.mole}],
    )


TASK = ServiceTask(summarise, lambda result: DermoscopyFindings(mole=result.mole > 0.5), sheet=None)
