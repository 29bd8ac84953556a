"""Draws a toy dermoscopy: a short video of skin, with a dark mole if the seed is odd."""

import cv2
import numpy as np

from scopewise_media.tasks.base import HEIGHT, WIDTH, MediaTask, Phantom


class SkinPhantom(Phantom):
    duration_s = 1

    def truth(self):
        return {"mole": self.seed % 2 == 1}

    def picture(self, time_s):
        grain = self._random("skin").normal(0, 12, (HEIGHT // 4, WIDTH // 4, 1))
        skin = cv2.resize(np.uint8(grain + np.array([190, 120, 100])), (WIDTH, HEIGHT))
        if self.truth()["mole"]:
            cv2.circle(skin, (WIDTH // 2, HEIGHT // 2), 60, (110, 50, 40), -1)
        return skin


TASK = MediaTask(SkinPhantom)
