"""The probability that a predicted state is correct, fitted on held-out time."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Self

import numpy as np

from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.common.kernels import compile_kernel
from plantmap.core.common.serialization import Serializable, Shape

# The prior weights: about even odds at the limit or at a tie, rising on either side.
_PRIOR = np.array([0.5, 3.0, 0.0, 0.5, 0.0, 1.0, 0.0])
_MIN_EXPONENT = -700.0  # below this, `exp` underflows, which is slow


def softmax(logits: Floats, temperature: float) -> Floats:
    """Return the probabilities (rows, classes) of `logits` divided by `temperature`."""
    probabilities = np.empty(logits.shape)
    _fill_probabilities(logits, temperature, probabilities)
    return probabilities


@compile_kernel(allocates=False)
def _fill_probabilities(logits: Floats, temperature: float, probabilities: Floats) -> None:
    for row in range(len(logits)):
        max_logit, total = -np.inf, 0.0
        for logit in logits[row]:
            max_logit = max(max_logit, logit)
        for class_index in range(logits.shape[1]):
            exponent = (logits[row, class_index] - max_logit) / temperature
            probabilities[row, class_index] = weight = 0.0 if exponent < _MIN_EXPONENT else math.exp(exponent)
            total += weight
        for class_index in range(logits.shape[1]):
            probabilities[row, class_index] /= total


@dataclass(frozen=True, eq=False)
class ConfidenceCalibrator(Serializable, kind="ConfidenceCalibrator"):
    temperature: float = 1.0  # consecutive rows are correlated, so raw logits are overconfident
    weights: Annotated[Floats, Shape(7)] = field(default_factory=_PRIOR.copy)

    @classmethod
    def create_without_faults(cls) -> Self:
        """Return a calibrator whose confidence rises with the distance from the limit."""
        return cls(weights=_PRIOR * 1.5)

    @classmethod
    def fit(cls, logits: Floats, index: Floats, predicted: Ints, truth: Ints, mode_count: int) -> Self:
        """Fit on held-out `logits` (rows, classes), `index`, and the `predicted` and `truth` class of each row."""
        from scipy.optimize import minimize
        from scipy.special import expit

        temperatures = 2.0 ** np.arange(0, 8, 0.5)
        fits = [np.log(softmax(logits, each)[np.arange(len(truth)), truth] + 1e-4).sum() for each in temperatures]
        named = predicted >= 0
        predictors = cls()._evaluate(logits, index, predicted, mode_count, index)[1][named]
        is_correct = (np.maximum(predicted, mode_count - 1) == np.maximum(truth, mode_count - 1))[named]

        def compute_loss(weights: Floats) -> tuple[float, Floats]:
            odds, prior_gradient = predictors @ weights, 2 * (weights - _PRIOR)
            loss = np.logaddexp(0, np.where(is_correct, -odds, odds)).sum() + prior_gradient @ prior_gradient / 4
            return loss, predictors.T @ (expit(odds) - is_correct) + prior_gradient

        return cls(float(temperatures[np.argmax(fits)]), minimize(compute_loss, _PRIOR, jac=True, method="L-BFGS-B").x)

    def compute_confidence(
        self, logits: Floats, index: Floats, predicted: Ints, mode_count: int, novelty_scores: Floats
    ) -> Floats:
        """Return the confidence of each `predicted` class. Unknown rows have no labels, so theirs rises with
        `novelty_scores`.
        """
        return self._evaluate(logits, index, predicted, mode_count, novelty_scores)[0]

    def _evaluate(
        self, logits: Floats, index: Floats, predicted: Ints, mode_count: int, novelty_scores: Floats
    ) -> tuple[Floats, Floats]:
        """Return the confidence, and the predictors (rows, weights) of its log odds."""
        confidence, predictors = np.empty(len(logits)), np.zeros((len(logits), len(_PRIOR)))
        _fill_confidence(logits, index, predicted, mode_count, novelty_scores, self.weights, predictors, confidence)
        return confidence, predictors


@compile_kernel(allocates=False)
def _fill_confidence(
    logits: Floats,
    index: Floats,
    predicted: Ints,
    mode_count: int,
    novelty_scores: Floats,
    weights: Floats,
    predictors: Floats,
    confidence: Floats,
) -> None:
    """The predictors are a constant, the index and the margin over the next class, for healthy and faulty rows."""
    for row in range(len(logits)):
        if predicted[row] < 0:
            confidence[row] = 1 - 1 / (1 + novelty_scores[row] ** 4)
            continue
        healthy, own, runner_up = predicted[row] < mode_count, -np.inf, -np.inf
        for class_index in range(logits.shape[1]):
            if class_index == predicted[row] or (healthy and class_index < mode_count):
                own = max(own, logits[row, class_index])
            else:
                runner_up = max(runner_up, logits[row, class_index])
        margin = math.asinh((own - runner_up) / 4) if logits.shape[1] > mode_count else 0.0
        first, log_odds = 0 if healthy else 3, 0.0
        predictors[row, first] = 1
        predictors[row, first + 1] = min(abs(math.log(index[row] + 1e-9)), 2.0)
        predictors[row, first + 2] = margin
        predictors[row, 6] = 0.0 if healthy else margin * abs(margin) / 4
        for column in range(len(weights)):
            log_odds += predictors[row, column] * weights[column]
        confidence[row] = 1 / (1 + math.exp(-max(log_odds, _MIN_EXPONENT)))
