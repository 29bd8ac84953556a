"""Redraws a cervix's outlined areas as benign, and withholds a picture that fails its check."""

import cv2
import numpy as np

from scopewise_inference.analyser import ResultImages
from scopewise_inference.bundle import Bundle
from scopewise_inference.counterfactual import CounterfactualAnalyser, add_counterfactual, withheld
from scopewise_inference.ddim import keyed_noise
from scopewise_inference.runtime import Runtime
from scopewise_inference.tasks.colposcopy.findings import Findings, with_peak_added
from scopewise_inference.tasks.colposcopy.mapping import SIDE, CervixMap, CervixMapper
from scopewise_inference.tasks.colposcopy.preprocessing import FLIPS, REFERENCE, colour_balanced
from scopewise_media.frame import Frame, Mask, Picture, resize
from scopewise_media.recolouring import CervixRetoucher
from scopewise_schemas.manifest import ColposcopyConfig
from scopewise_schemas.options import Options
from scopewise_schemas.results import Notice

FEATHER = 0.035
"""A redrawn area fades out over this share of the cervix's width, beyond its outline."""
LEAST_HEALTHY = 0.08
"""At least this share of the cervix must be left to take the colour from."""


class CervixCounterfactualAnalyser(CounterfactualAnalyser):
    """Gives benign pictures of a cervix, and holds the mapper that checks them."""

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(bundle, runtime)
        assert isinstance(bundle.manifest.config, ColposcopyConfig)
        self.config = bundle.manifest.config
        self.mapper = CervixMapper(bundle, runtime, self.encode)

    def _add_benign(
        self,
        images: ResultImages,
        frame: Frame,
        mapped: CervixMap,
        found: Findings,
        options: Options,
    ) -> list[Notice]:
        """Add the benign picture, or say why it is withheld."""
        if not found.lesions:
            add_counterfactual(images, frame, None)
            return []
        if found.lesions[0].score < self.config.redraw_from:
            return [withheld("the cervix", "the model is not sure enough of any area to redraw it")]
        benign = self.redraw(frame.picture, mapped, found.area, options)
        if benign is None:
            return [withheld("the cervix", "too little healthy tissue is in view to draw from")]
        again = self.mapper.map_within(benign, mapped.box, mapped.cervix, FLIPS[:1]).logits
        again = with_peak_added(again, mapped.cervix)
        if self.probability(float(np.median(again[found.area]))) >= self.threshold(options):
            return [withheld("the cervix", "the model still finds a lesion where it was redrawn")]
        add_counterfactual(images, frame, benign)
        return []

    def redraw(
        self, picture: Picture, mapped: CervixMap, area: Mask, options: Options
    ) -> Picture | None:
        """Give an area of the map the colours that the generator draws from the healthy cervix."""
        crop, size = mapped.box.crop(picture), self.config.generator_size
        height, width = crop.shape[:2]
        beyond = np.asarray(cv2.distanceTransform((~area).astype(np.uint8), cv2.DIST_L2, 5))
        opacity = np.clip(2 - beyond / (FEATHER * SIDE), 0, 1).astype(np.float32)
        cervix = resize(mapped.cervix.astype(np.float32), width, height) > 0
        retoucher = CervixRetoucher(crop, cervix)
        is_healthy = (
            resize(mapped.cervix * (opacity < 0.5).astype(np.float32), size, size)
            * resize(retoucher.tissue, size, size)
            > 0.9
        )
        if is_healthy.mean() < LEAST_HEALTHY * mapped.cervix.mean():
            return None
        small = resize(crop, size, size)
        generator = self._counterfactuals(options.steps)
        noise = keyed_noise(generator.noise_shape, options.seed)
        drawn = generator.draw(colour_balanced(small, is_healthy), ~is_healthy, 0, noise)
        own_colours = np.clip(drawn * np.median(small[is_healthy], 0) / REFERENCE, 0, 255).astype(
            np.uint8
        )
        benign = picture.copy()
        mapped.box.crop(benign)[...] = retoucher.retouched(
            own_colours,
            resize(opacity, width, height),
            mapped.os - mapped.box[:2],
            np.random.default_rng(options.seed),
        )
        return benign
