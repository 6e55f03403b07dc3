"""What a gallery says about itself: its probabilities, its threshold, and its error rates.

They come from three sets of trials, of rows that the learner has never seen: the held-out rows of
``fit``, a sample of the enrolled rows, and the rows from use that ``calibrate`` was given.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from similarity_learn._gallery.evidence import EVIDENCE
from similarity_learn._gallery.strangers import (
    CUE_WEIGHTS,
    MAX_GROWTH,
    ImpostorScores,
    threshold_in_use,
)
from similarity_learn._gallery.trials import ABSENT, Trials
from similarity_learn._shared.arrays import Array

MIN_HELD_OUT = len(EVIDENCE)  # at least one row for each of the weights that are fitted
# The weights of ``fit`` stay until this share of the rows was enrolled or removed, so that a small
# change leaves most answers as they were. New ones need so many trials, or as many as ``fit`` had.
LEAST_CHANGE = 0.1
ENOUGH_FOR_WEIGHTS = 100
# Against the known rows from use, all the other trials together count as this many rows.
PRIOR_ROWS = 20
# If a larger share of the classes was enrolled with a single row, which cannot be held out, then
# the accuracy and the rejections of known rows are unknown.
MOST_UNMEASURED = 0.25


class TrialSet(NamedTuple):
    """The trials of known rows and of strangers from one source."""

    known: Trials
    strangers: Trials


NO_TRIALS = TrialSet(Trials.joined([], are_known=True), Trials.joined([], are_known=False))


@dataclass(frozen=True)
class HeldOut:
    """What the held-out rows of ``fit`` showed."""

    trials: TrialSet
    evidence_weights: Array  # fitted on all classes of each row, and not only its candidates
    weights_without_ridge: Array  # for a gallery that has shrunk
    n_known: int  # how many known rows there were, before any class was removed
    n_rows: int  # of the gallery then
    # A file of format 3 has only final scores, so that its weights cannot change.
    fixed_cue_weights: Array | None = None


@dataclass(frozen=True)
class Figures:
    """How a gallery decides, and how well."""

    evidence_weights: Array  # (6,): turn a class's evidence into its logit
    cue_weights: Array  # (3,): turn a row's ``match_cues`` into its match score
    has_probabilities: bool  # whether there were enough known rows to fit the weights
    accuracy: float | None
    # These are None without a false-accept rate.
    threshold: float | None = None
    false_reject_rate: float | None = None
    false_accept_interval: tuple[float, float] | None = None


class Makeup(NamedTuple):
    """What a gallery consists of now. Copies of a row count once."""

    n_rows: int
    n_enrolled: int
    n_classes: int
    unmeasured_share: float  # of the classes, which were enrolled with a single row


def measure(
    held_out: HeldOut, enrolled: TrialSet, in_use: TrialSet, makeup: Makeup, rate: float | None
) -> Figures:
    """Return the figures of the gallery as it is now."""
    known = _known_trials(held_out.trials.known, enrolled.known, in_use.known, makeup)
    fixed = held_out.fixed_cue_weights
    # The ridge regression's outputs rise when a gallery shrinks, by more than trials can tell.
    largest = in_use.strangers.gallery_sizes.max(initial=held_out.n_rows)
    has_ridge = (
        largest <= MAX_GROWTH * makeup.n_rows or not held_out.weights_without_ridge[:-1].any()
    )
    refitted = _refitted_weights(held_out, known, makeup, len(in_use.known) > 0, has_ridge)
    of_fit = held_out.evidence_weights if has_ridge else held_out.weights_without_ridge
    weights = of_fit if refitted is None else refitted

    is_outdated = makeup.unmeasured_share > MOST_UNMEASURED
    is_outdated |= (
        fixed is not None and _n_removed(held_out, makeup) >= LEAST_CHANGE * held_out.n_rows
    )
    is_measured = len(known) >= MIN_HELD_OUT and (
        not is_outdated or _is_current(in_use.known, makeup)
    )
    is_right, known_cues = known.outcomes(weights)
    figures = Figures(
        evidence_weights=weights,
        cue_weights=CUE_WEIGHTS[0],
        has_probabilities=refitted is not None or held_out.n_known >= MIN_HELD_OUT,
        accuracy=float(np.average(is_right, weights=known.weights)) if is_measured else None,
    )
    if rate is None:
        return figures

    impostors = _impostor_trials(held_out.trials.strangers, enrolled.strangers)
    impostor_cues, real_cues = (each.outcomes(weights)[1] for each in (impostors, in_use.strangers))
    options, costs = [], []
    cue_options = CUE_WEIGHTS[[True, makeup.n_classes > 1, has_ridge]]
    for cue_weights in cue_options if fixed is None else [fixed]:
        stand_ins = _scores(impostors, impostor_cues @ cue_weights, makeup)
        if len(enrolled.strangers):
            stand_ins = stand_ins.up_to_date(rate)
        real = _scores(in_use.strangers, real_cues @ cue_weights, makeup)
        threshold, interval = threshold_in_use(stand_ins, real, rate)
        costs.append(known.weights @ (known_cues @ cue_weights <= threshold))
        options.append(
            replace(
                figures,
                cue_weights=cue_weights,
                threshold=threshold,
                false_reject_rate=float(costs[-1] / known.weights.sum()) if is_measured else None,
                false_accept_interval=interval,
            )
        )
    return options[np.argmin(np.round(costs, 9))]  # the one that turns the fewest known rows away


def _refitted_weights(
    held_out: HeldOut, known: Trials, makeup: Makeup, is_calibrated: bool, has_ridge: bool
) -> Array | None:
    """Fit the evidence's weights again, or return None if those of ``fit`` should stay."""
    has_changed = makeup.n_enrolled + _n_removed(held_out, makeup) >= LEAST_CHANGE * held_out.n_rows
    if held_out.fixed_cue_weights is not None or not (has_changed or is_calibrated):
        return None
    known = known.take((known.candidates[:, 1:] != ABSENT).any(axis=1))  # those with a rival
    is_up_to_date = known.gallery_sizes * MAX_GROWTH >= makeup.n_rows
    if is_up_to_date.sum() >= ENOUGH_FOR_WEIGHTS:
        known = known.take(is_up_to_date)
    enough = np.clip(held_out.n_known, MIN_HELD_OUT, ENOUGH_FOR_WEIGHTS)
    if len(known) < enough:
        return None
    weights = known.best_evidence_weights(has_ridge)
    return weights if weights[:-1].any() else None


def _n_removed(held_out: HeldOut, makeup: Makeup) -> int:
    return held_out.n_rows - (makeup.n_rows - makeup.n_enrolled)


def _is_current(in_use: Trials, makeup: Makeup) -> bool:
    """Whether enough rows from use were compared with nearly all of the present gallery."""
    is_recent = in_use.gallery_sizes >= (1 - LEAST_CHANGE) * makeup.n_rows
    return bool(is_recent.sum() >= PRIOR_ROWS)


def _known_trials(of_fit: Trials, enrolled: Trials, in_use: Trials, makeup: Makeup) -> Trials:
    """Pool the known rows. Each source weighs as much as the part of the gallery that it shows."""
    enrolled_share = makeup.n_enrolled / makeup.n_rows
    shown = np.minimum(in_use.gallery_sizes / makeup.n_rows, 1)
    use_share = shown.sum() / (len(in_use) + PRIOR_ROWS)
    parts = [
        of_fit.with_total_weight((1 - use_share) * (1 - enrolled_share)),
        enrolled.with_total_weight((1 - use_share) * enrolled_share),
        replace(in_use, weights=shown).with_total_weight(use_share),
    ]
    pooled = Trials.joined(parts, are_known=True)
    return pooled.take(pooled.weights > 0)


def _impostor_trials(of_fit: Trials, enrolled: Trials) -> Trials:
    """Pool the impostors, with those of ``fit`` first."""
    enrolled = replace(enrolled, groups=enrolled.groups + of_fit.groups.max() + 1)
    return Trials.joined([of_fit, enrolled], are_known=False)


def _scores(trials: Trials, scores: Array, makeup: Makeup) -> ImpostorScores:
    growth = np.maximum(makeup.n_rows / trials.gallery_sizes, 1)
    return ImpostorScores(scores, growth, trials.groups)
