"""Finds biopsy clock positions with a map of acetowhite tissue or with MedVCR."""

from scopewise_inference.tasks.base import InferenceTask
from scopewise_inference.tasks.colposcopy.analyser import ColposcopyAnalyser
from scopewise_inference.tasks.colposcopy.outlines import AcetowhiteAnalyser

TASK = InferenceTask(ColposcopyAnalyser, live=None, outlining=AcetowhiteAnalyser)
