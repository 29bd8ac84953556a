"""Turns a frame's trajectories into its phase, intervals and doubt (MetaDiff §2.3)."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from scopewise_inference.runtime import Floats
from scopewise_schemas.manifest import SurgeryConfig
from scopewise_schemas.results import Phase

PERCENTILES = (2.5, 97.5)
DECIMALS = 6
TINY = 1e-9

Values = NDArray[np.float64]


def end_probabilities(ends: Floats, temperature: float) -> Floats:
    """Read probabilities from where each trajectory ends, as is usual for a label diffusion."""
    return np.asarray(special.softmax(-((ends - 1) ** 2) / temperature, axis=-1), np.float32)


def paired_p_value(first: Floats, second: Floats) -> float:
    """Run the two-sided paired t-test. Without variance, the pair either differs or doesn't."""
    differences = first.astype(np.float64) - second
    if np.ptp(differences) == 0:
        return float(differences[0] == 0)
    t = differences.mean() / differences.std(ddof=1) * math.sqrt(len(differences))
    return float(2 * special.stdtr(len(differences) - 1, -abs(t)))


def temperature_scaled(probabilities: Values, sharpness: float) -> Values:
    """Apply temperature scaling, along the last axis."""
    return np.asarray(special.softmax(sharpness * np.log(probabilities.clip(TINY)), axis=-1))


def summarise(time_s: float, estimates: Floats, config: SurgeryConfig) -> Phase:
    """Sum up the denoiser's estimates of y_0, given as steps × trajectories × phases."""
    ends = estimates[-1]
    # Trajectories end on one-hot corners, so intervals from their ends are nearly all [0, 1].
    by_path = config.readout == "path"
    trajectories = estimates.mean(0) if by_path else end_probabilities(ends, config.temperature)
    mean, low, high = _calibrated(trajectories, config.sharpness).round(DECIMALS)
    ranked = np.argsort(-mean, kind="stable")
    votes = np.bincount(ends.argmax(1), minlength=len(mean))
    winner = max(ranked, key=lambda index: votes[index])
    names = config.phases
    return Phase(
        time_s=time_s,
        phase=names[winner],
        probabilities=dict(zip(names, mean.tolist(), strict=True)),
        intervals=dict(zip(names, zip(low.tolist(), high.tolist(), strict=True), strict=True)),
        piw=dict(zip(names, (high - low).round(DECIMALS).tolist(), strict=True)),
        p_value=paired_p_value(trajectories[:, ranked[0]], trajectories[:, ranked[1]]),
        confident=bool(mean[winner] >= config.confident_from),
        prediction_set=[
            names[i] for i in ranked if i == winner or mean[i] >= config.plausible_from
        ],
    )


def _calibrated(trajectories: Floats, sharpness: float) -> Values:
    """Return each phase's probability and interval, with their odds changed by one factor."""
    ends = np.percentile(trajectories.astype(np.float64), PERCENTILES, axis=0)
    raw = np.vstack([trajectories.mean(0, dtype=np.float64), ends]).clip(TINY, 1 - TINY)
    odds = special.logit(raw)
    change = special.logit(temperature_scaled(raw[0], sharpness).clip(TINY, 1 - TINY)) - odds[0]
    return np.asarray(special.expit(odds + change))
