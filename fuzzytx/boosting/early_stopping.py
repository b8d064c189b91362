"""Early stopping that does not bias the out-of-fold loss.

A validation set is the held-out rows of one fold or, with a single holdout, half of them. If a set's own loss selected
the iteration at which it is evaluated, its loss would be optimistic. So each set is evaluated at the iteration that
minimizes the loss of the *other* sets, and the final model is selected by the total loss.

An iteration is an index into a sequence of candidate models: boosting checkpoints, ridge penalties or tree blends. A
score is a raw prediction before the inverse link, shape (output_count, row_count).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.smooth.hyperparameters import ResolvedHyperparameters
from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.target import Target

# A checkpoint costs a pass over the validation rows; a longer interval locates the best round less precisely.
_MIN_CHECKPOINT_ROUNDS = 2
_MIN_CHECKPOINT_STEPS = 1.3  # in full steps, which are rounds × learning rate
_CHECKPOINT_GROWTH = 0.3  # the interval as a fraction of the completed rounds
_HIGH_RATE_CHECKPOINT_GROWTH = 0.1  # the same above `_HIGH_LEARNING_RATE`, where each round changes the loss more
_HIGH_LEARNING_RATE = 0.5

# Running longer after the best round costs time; stopping sooner can mistake noise for the minimum.
_EXTRA_STOPPING_ROUNDS = 4
_MIN_STOPPING_RATIO = 1.3  # completed rounds / best round

_TERM_PENALTY_RANGE = 20  # maximum / minimum penalty; the minimum still stops training when the loss approaches 0


class BestIterations(NamedTuple):
    """Indices of the iterations with the lowest validation loss.

    Attributes:
        overall: The best iteration by the total loss of all validation sets.
        leave_one_out: For each validation set, the best iteration by the total loss of the other sets.
    """

    overall: int
    leave_one_out: list[int]


def select_best_iterations(losses: Sequence[FloatArray]) -> BestIterations:
    """Select the best iterations from `losses`, which has one array of shape (validation_set_count,) per iteration."""
    loss_matrix = np.array(losses)
    total_losses = loss_matrix.sum(axis=1, keepdims=True)
    return BestIterations(int(total_losses.argmin()), (total_losses - loss_matrix).argmin(axis=0).tolist())


class ValidationSets:
    """The held-out targets of the folds. A single fold is divided into two validation sets.

    Attributes:
        targets: The target of each fold's held-out rows.
        baseline_losses: The weighted loss sum of each validation set before any training, at `initial_scores`.
    """

    def __init__(self, targets: Sequence[Target], initial_scores: Sequence[FloatArray]) -> None:
        self.targets = targets
        self._sets_per_fold = 2 if len(targets) == 1 else 1
        self.baseline_losses = np.ravel(
            [self.compute_losses(fold, scores) for fold, scores in enumerate(initial_scores)]
        )

    @cached_property
    def weight_sums(self) -> FloatArray:
        """The total row weight of each validation set."""
        weights = [np.ones(len(target.values)) if target.weights is None else target.weights for target in self.targets]
        return np.array([part.sum() for values in weights for part in np.array_split(values, self._sets_per_fold)])

    def compute_losses(self, fold: int, scores: FloatArray) -> list[float]:
        """Return the total loss of each validation set of `fold`, from the `scores` of its held-out rows."""
        target = self.targets[fold]
        row_losses = target.compute_weighted_losses(target.loss.apply_inverse_link(scores))
        return [float(set_losses.sum()) for set_losses in np.array_split(row_losses, self._sets_per_fold)]

    def get_fold_iterations(self, fold: int, iterations: Sequence[int]) -> Sequence[int]:
        """Return the entries of `iterations`, one per validation set, that belong to `fold`."""
        return iterations[fold * self._sets_per_fold : (fold + 1) * self._sets_per_fold]

    def combine_scores(self, scores_by_set: Sequence[FloatArray]) -> FloatArray:
        """Return a fold's held-out scores, taking the rows of its k-th validation set from `scores_by_set[k]`.

        Each entry of `scores_by_set` covers all the fold's held-out rows, shape (output_count, row_count).
        """
        return np.hstack(
            [np.array_split(scores, self._sets_per_fold, axis=1)[k] for k, scores in enumerate(scores_by_set)]
        )


class EarlyStopping:
    """Records the validation losses at checkpoints, with a complexity penalty per term, and decides when to stop.

    Args:
        hyperparameters: Supplies the learning rate, the round limit and `early_stopping_steps`.
        baseline_losses: The loss of each validation set before any training.
        learner_count: The number of fold models. Each adds one term per round.
        fixed_rounds: If not None, stop at the first checkpoint from this round on, regardless of the loss.

    Attributes:
        checkpoints: The number of completed rounds at each recorded checkpoint.
        losses: The penalized loss of each validation set at each checkpoint.
        best_round: The checkpoint with the lowest total penalized loss, in rounds.
    """

    def __init__(
        self,
        hyperparameters: ResolvedHyperparameters,
        baseline_losses: FloatArray,
        learner_count: int,
        fixed_rounds: int | None,
    ) -> None:
        self._hyperparameters = hyperparameters
        self._baseline_losses = baseline_losses
        self._learner_count = learner_count
        self._fixed_rounds = fixed_rounds
        self._complexity_penalty = np.zeros_like(baseline_losses)
        self.checkpoints: list[int] = []
        self.losses: list[FloatArray] = []
        self.best_round = 0

    def compute_next_checkpoint(self, completed_rounds: int) -> int:
        """Return the round of the next checkpoint. The intervals grow, since the loss flattens."""
        learning_rate = self._hyperparameters.learning_rate
        growth = _HIGH_RATE_CHECKPOINT_GROWTH if learning_rate > _HIGH_LEARNING_RATE else _CHECKPOINT_GROWTH
        interval = max(
            _MIN_CHECKPOINT_ROUNDS, round(_MIN_CHECKPOINT_STEPS / learning_rate), int(completed_rounds * growth)
        )
        return min(self._hyperparameters.max_rounds, completed_rounds + interval)

    def can_stop(self, completed_rounds: int) -> bool:
        """Return whether training may end at this checkpoint, before its losses are known.

        If not, the next rounds can start while the losses are computed. If so, `should_stop` decides after
        `record_losses`.
        """
        if self._fixed_rounds is not None:
            return completed_rounds >= self._fixed_rounds
        hyperparameters = self._hyperparameters
        stopping_rounds = hyperparameters.early_stopping_steps / hyperparameters.learning_rate + _EXTRA_STOPPING_ROUNDS
        last_round = max(_MIN_STOPPING_RATIO * self.best_round, self.best_round + stopping_rounds)
        return completed_rounds >= min(hyperparameters.max_rounds, last_round)

    def record_losses(self, completed_rounds: int, losses: FloatArray) -> bool:
        """Record the validation sets' `losses` at a checkpoint, and return whether it is the best so far."""
        previous_checkpoint = self.checkpoints[-1] if self.checkpoints else 0
        new_term_count = (completed_rounds - previous_checkpoint) * self._learner_count
        # The penalty per term is a fraction of the current loss, clipped to a range that the baseline loss sets.
        max_penalty = SETTINGS.max_term_penalty * self._baseline_losses
        term_penalty = np.clip(SETTINGS.term_penalty * losses, max_penalty / _TERM_PENALTY_RANGE, max_penalty)
        self._complexity_penalty += term_penalty * new_term_count
        self.checkpoints.append(completed_rounds)
        self.losses.append(losses + self._complexity_penalty)
        if self._fixed_rounds is not None or select_best_iterations(self.losses).overall == len(self.losses) - 1:
            self.best_round = completed_rounds
        return self.best_round == completed_rounds

    def should_stop(self, completed_rounds: int) -> bool:
        """Return whether to stop at a checkpoint where `can_stop` was true, now that its losses are recorded."""
        return (
            self.best_round < completed_rounds
            or completed_rounds == self._hyperparameters.max_rounds
            or self._fixed_rounds is not None
        )
