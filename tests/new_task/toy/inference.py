"""Scores a toy dermoscopy by its most suspicious frame."""

from scopewise_inference.analyser import Analyser, Analysis
from scopewise_inference.tasks.base import InferenceTask
from scopewise_schemas.results import DermoscopyResult


class DermoscopyAnalyser(Analyser):
    def __init__(self, bundle, runtime):
        super().__init__(bundle, runtime)
        self._head = runtime.session(bundle, "head")

    def _analyse(self, reader, options):
        tokens = (self.encode(frame.picture) for frame, _ in reader.frames())
        probability = max(self._head(tokens=one)[0].item() for one in tokens)
        return Analysis(DermoscopyResult(**self._common_fields(reader, options), mole=probability))


TASK = InferenceTask(DermoscopyAnalyser, live=None)
