"""Which voxels a detection's score came from."""

import copy
from dataclasses import replace

from pointsparse.errors import InputError
from pointsparse.kernels import Array
from pointsparse.models.detector import Detector
from pointsparse.models.stages import Activations


def contributions(
    detector: Detector, points: Array, index: int, score_threshold: float | None = None
) -> Activations:
    """The voxels, each with one feature: its features times their gradient, summed.

    To first order, that is what the logit of detection `index` loses if those features become 0.
    """
    fetched = detector.run({"points": points}, ["voxels", "detections"], score_threshold)
    if not 0 <= index < (count := len(fetched["detections"])):
        raise InputError(f"there is no detection {index}: this scan has {count}, counted from 0")
    frozen = copy.deepcopy(detector)  # so that the caller's weights get no gradients
    for parameter in frozen.parameters():
        parameter.stop_gradient = True
    first, *later = frozen.chain()
    x = voxels = first.accept(fetched["voxels"], frozen.device)
    voxels.stop_gradient = False
    for stage in later:
        x = stage.step(x)
    frozen.head.score_logit(x, fetched["detections"].boxes[index], score_threshold).backward()
    shares = (voxels.values().grad * voxels.values().detach()).sum(axis=1, keepdim=True)
    shown: Activations = replace(fetched["voxels"], features=shares.numpy())
    return shown
