"""Biopsy clock positions with MedVCR."""

from scopewise_inference.tasks.base import InferenceTask
from scopewise_inference.tasks.colposcopy.analyser import ColposcopyAnalyser

TASK = InferenceTask(ColposcopyAnalyser, live=None)
