"""Scores each breast, with a detector that marks its masses or with MedVCR's heads."""

from scopewise_inference.tasks.base import InferenceTask
from scopewise_inference.tasks.mammography.analyser import MammographyAnalyser
from scopewise_inference.tasks.mammography.masses import MassAnalyser

TASK = InferenceTask(MammographyAnalyser, live=None, outlining=MassAnalyser)
