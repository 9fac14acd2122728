"""What a split cannot show: a class with too few held-out rows, or a target that never varies in training."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from torchmlpr.core.errors import Note
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.core.scale import is_constant, spread
from torchmlpr.core.text import counted, listing
from torchmlpr.evaluation.sample import Sample
from torchmlpr.evaluation.splits import Plan
from torchmlpr.models.observations import target_names

_FEWEST_SCORED = 5  # rows of a class
_FEWEST_GROUPS = 5


def of_plan(sample: Sample, layout: Plan) -> list[Note]:
    targets = sample.targets
    return _notes(sample, sample.take(layout.scored), (targets[each.train] for each in layout.splits))


def of_hold_out(training: Sample, held_out: Sample) -> list[Note]:
    return [*_few_groups(held_out), *_notes(training, held_out, [training.targets])]


def _few_groups(held_out: Sample) -> list[Note]:
    if held_out.groups is None or not 1 < (count := len(np.unique(held_out.groups))) < _FEWEST_GROUPS:
        return []
    message = (
        f"Only {count} groups were scored, so the scores and their standard errors are both rough. compare scores "
        "every group in turn."
    )
    return [Note("few_groups", message)]


def _notes(sample: Sample, scored: Sample, trained_on: Iterable[Tensor]) -> list[Note]:
    if sample.classes is not None:
        counts = np.bincount(scored.class_codes, minlength=len(sample.classes))
        return [
            Note("rare_class", _too_rare(label, int(count), len(scored)), worrying=True)
            for label, count in zip(sample.classes, counts, strict=True)
            if count < _FEWEST_SCORED
        ]
    if sample.y_variance is not None or not scored.targets.shape[1]:
        return []
    constant = torch.stack([is_constant(targets) for targets in trained_on])
    names = target_names(sample.y, constant.shape[1])
    where = f" of {int(constant.any(1).sum())} of the {len(constant)} splits" * (len(constant) > 1)
    message = (
        f"The target {listing(name for name, flat in zip(names, constant.any(0), strict=True) if flat)} has one value "
        f"in all training rows{where}, so no model could learn the size of its errors there. All were scored with "
        "the same error bars instead, and the scores say little. Check the column, or add rows where it differs."
    )
    return [Note("constant_training_target", message, worrying=True)] if constant.any() else []


def _too_rare(label: object, count: int, rows: int) -> str:
    return (
        f"The class {listing([label])} has {counted(count, 'row')} among the {rows:,} that were scored, too few to "
        "judge how well it is predicted. A model that never predicts it can still score well. Add rows of it."
    )


def scorable(prediction: Prediction, trained_on: Tensor, new: Sample) -> Prediction:
    """The prediction of `new`, with the target's spread as its error for each output that was constant in training.

    A model's own error bars are then only its numerical floor, so one differing row would score up to 1e308.
    """
    if new.y_variance is not None or not len(trained_on) or not (constant := is_constant(trained_on).cpu()).any():
        return prediction
    mean, variance = (each.reshape(len(new), -1) for each in (prediction.mean, prediction.variance))
    stand_in = spread(torch.cat([trained_on.cpu().double(), new.targets])).square().to(mean)
    variance = stand_in.where(constant.to(mean.device), variance)
    return NormalPrediction(prediction.mean, variance.reshape(prediction.batch_shape))
