"""Finds biopsy clock positions in colposcopies with MedVCR."""

from scopewise_inference.tasks.base import InferenceTask
from scopewise_inference.tasks.colposcopy.analyser import ColposcopyAnalyser

TASK = InferenceTask(ColposcopyAnalyser, live=None)
