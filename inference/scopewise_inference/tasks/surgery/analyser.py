"""Finds surgical phases with MetaDiff. Uploads and live streams run through the same tracker."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from scopewise_inference.analyser import Analyser, Analysis, nothing_usable, sequence_notices
from scopewise_inference.bundle import Bundle
from scopewise_inference.ddim import Sampler, keyed_noise
from scopewise_inference.ood import signatures
from scopewise_inference.reader import FrameReader, second_of
from scopewise_inference.runtime import Floats, Runtime
from scopewise_inference.runtime.batching import Batcher
from scopewise_inference.runtime.profiling import step
from scopewise_inference.tasks.surgery.hindsight import in_hindsight, likelihoods
from scopewise_inference.tasks.surgery.timeline import PhaseTimeline, draw_phases
from scopewise_inference.tasks.surgery.uncertainty import Values, summarise
from scopewise_media.fov import CropState, FovCropper
from scopewise_media.frame import Frame, Picture
from scopewise_schemas.manifest import SurgeryConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import Phase, Result, SurgeryResult

OUT_OF_BODY = "out_of_body"
RECONSIDERED_FAULTS = (None, OUT_OF_BODY, "blurred", "overexposed", "noise")
"""A frame with one of these may show a room, so the out-of-body probe is asked about it."""
MOST_BATCHED_STEPS = 100
"""A batch can't be paused, so longer trajectories are sampled alone."""


@dataclass(frozen=True)
class PhaseTrackerState:
    """Holds all that a tracker remembers. Its size doesn't grow with the operation."""

    second: int
    memory: bytes
    """This is the LSTM's state, as little-endian float32."""
    framing: CropState | None
    remembered_second: int = -1
    """The memory's last frame came in this second. Later ones may have been turned away."""


def clock(second: ArrayLike, previous: ArrayLike) -> Floats:
    """Encode what a model may know of time: the stream's length, and the gap before a frame."""
    elapsed_s, gap_s = np.asarray(second), np.maximum(np.subtract(second, previous), 1)
    signals = [np.log1p(elapsed_s / 120), np.minimum(elapsed_s / 1800, 3), np.log(gap_s) / 2]
    return np.stack(signals, -1, dtype=np.float32)


class SurgeryAnalyser(Analyser):
    option_names = Analyser.option_names | {"hindsight"}

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, SurgeryConfig)
        self.config = bundle.manifest.config
        self._temporal = runtime.session(bundle, "temporal")
        if self.config.diffusion:
            self._denoiser = Sampler(bundle, "denoiser", runtime)
            bundle.require_input("denoiser", "guide", len(self.config.phases))
            self._most_trajectories = self.manifest.graphs["denoiser"].inputs["guide"].largest[0]
        self._batchers: dict[int, Batcher] = {}
        """Only trajectories with the same number of steps can share a batch."""
        self._out_of_body = None
        if probe := self.config.out_of_body:
            bundle.require_input("temporal", "tokens", channels := len(probe.weights) // 4)
            self._out_of_body = np.frombuffer(probe.weights, "<f4", channels), probe.bias

    @staticmethod
    def draw_timeline(result: Result) -> Picture | None:
        assert isinstance(result, SurgeryResult)
        return draw_phases(result)

    def start(self, options: Options) -> "PhaseTracker":
        return PhaseTracker(self, options)

    def blank_memory(self) -> Floats:
        return np.zeros(self.manifest.graphs["temporal"].inputs["memory"].usual, np.float32)

    def classify(self, tokens: Floats, memory: Floats, timing: Floats) -> list[Floats]:
        """Return each ensemble member's probabilities, and the memory after this frame.

        A model with probes adds their probabilities for this frame alone.
        """
        return self._temporal(tokens=tokens, memory=memory, clock=timing[None])

    def denoise(self, probabilities: Floats, noise: Floats, steps: int | None) -> Floats:
        """Sample all trajectories in one batch, dealt out to the members in turn.

        The diffusion runs on y − z, which starts as noise.
        """
        if not self.config.diffusion:
            return np.asarray(probabilities.mean(0)[None, None])
        dealt = np.resize(probabilities, noise[0].shape)
        guide = dealt + np.float32(self.config.guide_noise) * noise[0]
        steps = steps or self.manifest.schedule.steps
        if not (self._batches_streams and self.threads.is_live and steps <= MOST_BATCHED_STEPS):
            return self._denoiser.estimates(noise[1], steps, guide=guide)

        def by_trajectory(starts: Floats, guides: Floats) -> Floats:
            return self._denoiser.estimates(starts, steps, guide=guides).swapaxes(0, 1)

        batcher = self._batchers.setdefault(steps, Batcher(self._most_trajectories))
        return batcher(by_trajectory, noise[1], guide).swapaxes(0, 1)

    def encode_if_usable(self, frame: Frame) -> Floats | str:
        """Return a frame's tokens, or why it is not assessed."""
        if self._out_of_body is None or frame.fault not in RECONSIDERED_FAULTS:
            return frame.fault or self.encode(frame.picture)
        tokens = self.encode(frame.picture)
        weights, bias = self._out_of_body
        if signatures(tokens)[0] @ weights + bias > 0:
            return OUT_OF_BODY
        # The rule takes bright instruments for a room. The probe knows better only what it has met.
        is_cleared = frame.fault == OUT_OF_BODY and not self.ood_detector.is_unfamiliar(tokens)
        return frame.fault if frame.fault and not is_cleared else tokens

    def _analyse(self, reader: FrameReader, options: Options) -> Analysis:
        tracker, evidence = self.start(options), []
        answers: list[tuple[float, Phase | str]] = []
        # Not reduced, so that the same pictures in a stream get the very same answers.
        frames = (frame for frame, _ in reader.frames())
        for frame, encoded in self.threads.prefetch_map(self.encode_if_usable, frames):
            answers.append((frame.time_s, answer := tracker.take(encoded, frame.time_s)))
            if isinstance(answer, Phase):
                reader.ood_counter.note(answer.warnings)
                evidence += [tracker.evidence(answer)] if options.hindsight else []
        steps = [answer for _, answer in answers if isinstance(answer, Phase)]
        revised = in_hindsight(self.config, steps, evidence) if options.hindsight else steps
        timeline, in_order = PhaseTimeline(), iter(revised)
        for time_s, answer in answers:
            timeline.add(time_s, answer if isinstance(answer, str) else next(in_order))
        timeline.close(reader.end_s(timeline.last_s))
        # An operation is accounted for in whole seconds, and bridges longer waits than the reader.
        reader.unassessed = timeline.unassessed
        reader.faults = Counter(answer for _, answer in answers if isinstance(answer, str))
        reason = None if steps else nothing_usable(reader.unassessed.stretches)
        common = self._common_fields(reader, options, *sequence_notices(reader), reason=reason)
        found = {"steps": steps, "segments": timeline.segments, "hindsight": options.hindsight}
        return Analysis(SurgeryResult(**common | found))


class PhaseTracker:
    """Tracks one operation's state. Only the first frame of each second changes it."""

    def __init__(self, analyser: SurgeryAnalyser, options: Options) -> None:
        analyser.check_options(options)
        schedule = analyser.manifest.schedule
        self._analyser, self._seed, self._steps = analyser, options.seed, options.steps
        self._noise_shape = (2, options.samples or schedule.samples, len(analyser.config.phases))
        self._cropper = FovCropper()
        self._memory = analyser.blank_memory()
        self._second = self._remembered_second = -1
        self._by_frame: Floats | None = None

    def advances(self, time_s: float) -> bool:
        return second_of(time_s) > self._second

    def feed(self, picture: Picture, time_s: float) -> Phase | str:
        """Answer an uncropped picture with its phase, or with why it was not assessed."""
        with step("decode"):
            frame = self._cropper.crop(picture, time_s, adapt=self.advances(time_s))
        return self.assess(frame)

    def assess(self, frame: Frame) -> Phase | str:
        return self.take(self._analyser.encode_if_usable(frame), frame.time_s)

    def take(self, encoded: Floats | str, time_s: float) -> Phase | str:
        """Answer a frame's tokens, or pass its fault on."""
        if isinstance(encoded, str):
            self._second = max(self._second, second_of(time_s))
            return encoded
        return self.follow(encoded, time_s)

    def follow(self, tokens: Floats, time_s: float) -> Phase:
        """Answer a frame that is usable, and has been encoded."""
        second = second_of(time_s)
        timing = clock(second, self._remembered_second)
        probabilities, memory, *by_frame = self._analyser.classify(tokens, self._memory, timing)
        self._by_frame = by_frame[0] if by_frame else None
        noise = keyed_noise(self._noise_shape, self._seed, second)
        estimates = self._analyser.denoise(probabilities, noise, self._steps)
        answer = summarise(time_s, estimates, self._analyser.config)
        if self.advances(time_s):
            self._memory, self._second, self._remembered_second = memory, second, second
        if warnings := self._analyser.ood_detector.warnings(tokens):
            return answer.model_copy(update={"warnings": warnings})
        return answer

    def evidence(self, answer: Phase) -> Values:
        """Return what hindsight needs to know of the latest answer."""
        return likelihoods(answer, self._by_frame)

    def state(self) -> PhaseTrackerState:
        memory = self._memory.astype("<f4").tobytes()
        return PhaseTrackerState(self._second, memory, self._cropper.state, self._remembered_second)

    def restore(self, state: PhaseTrackerState) -> None:
        self._second, self._cropper.state = state.second, state.framing
        self._remembered_second = state.remembered_second
        self._memory = np.frombuffer(state.memory, "<f4").reshape(self._memory.shape)
