"""The comparison of surveys with the posterior from the returns alone (Box 1980)."""

from typing import Any

import numpy as np

from sm_ei.ecological.data.surveys import SurveyData, partition_units
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.notices import Notice
from sm_ei.numerics import Array

CONFLICT_LEVEL = 0.02
# In place of an outcome, for a group's share of the people whom a survey without every outcome covers.
GROUP_SHARE = "share of respondents"

type SurveyCheck = dict[str, list[Any]]


def check_surveys(
    prior: AggregateDraws, surveys: list[SurveyData], rng: np.random.Generator
) -> SurveyCheck:
    """Return the columns of ``get_survey_check``. ``prior`` is summed over each part of the units.

    A survey is simulated from each draw. A rate's p-value is the share of those in which any rate is as
    far from its median (Westfall and Young 1993).
    """
    parts, rows, distances = partition_units(surveys), [], []
    for index, survey in enumerate(surveys):
        design = survey.build_design(parts, prior.shape[0])
        tables = (design @ prior.counts.reshape(-1, prior.size)).reshape(*survey.counts.shape, -1)
        tables += 1e-9 * prior.sizes.sum()
        biased = tables * np.exp(survey.bias * rng.standard_normal(tables.shape))
        comparisons: list[tuple[Any, ...]] = []
        if survey.counts.shape[1] > 1:
            comparisons += [
                ([(group, name) for name in survey.column_names], *values)
                for group, *values in zip(survey.groups, survey.counts, tables, biased, strict=True)
            ]
        if len(survey.groups) > 1 and not survey.is_complete:
            sums = (values.sum(axis=1) for values in (survey.counts, tables, biased))
            comparisons.append(([(group, GROUP_SHARE) for group in survey.groups], *sums))
        for labels, counts, returns, expected in comparisons:
            if not (total := counts.sum()):
                continue
            returns, expected = returns / returns.sum(axis=0), expected / expected.sum(axis=0)
            size = max(round(total / survey.design_effect), 1)
            simulated = rng.multinomial(size, expected.T).T / size
            distances.append(_standardise(np.column_stack([counts / total, simulated]), size))
            limits = np.quantile(returns, [0.025, 0.975], axis=1)
            for (group, outcome), *values in zip(
                labels, counts, counts / total, returns.mean(axis=1), *limits, strict=True
            ):
                rows.append([index, prior.group_names[group], outcome, *map(float, values)])
    observed, simulated = np.split(np.vstack(distances), [1], axis=1)
    pvalues = (1 + (simulated.max(axis=0) >= observed).sum(axis=1)) / (1 + prior.size)
    names = (
        "survey_index",
        "group",
        "outcome",
        "respondents",
        "survey",
        "estimate",
        "ci_lower",
        "ci_upper",
    )
    columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    return columns | {"pvalue": pvalues.tolist(), "conflict": (pvalues < CONFLICT_LEVEL).tolist()}


def _standardise(rates: Array, size: int) -> Array:
    """Return each rate's distance from its row's median, over that of the 99% limit on its side."""
    angles = np.arcsin(np.sqrt(rates.clip(0, 1)))
    lower, median, upper = np.quantile(angles[:, 1:], [0.005, 0.5, 0.995], axis=1, keepdims=True)
    scale = np.where(angles > median, upper - median, median - lower)
    return np.abs(angles - median) / np.maximum(scale, size**-0.5)


def describe_check(check: SurveyCheck) -> Notice:
    """Return the notice ``survey_conflict``, which names the furthest rate, or else ``survey_agrees``."""
    if not any(check["conflict"]):
        message = "The estimates use the survey as well as the returns. The two agree, within their errors."
        return Notice("survey_agrees", message)
    gaps = np.abs(np.subtract(check["survey"], check["estimate"]))
    worst = {
        name: values[np.lexsort([-gaps, check["pvalue"]])[0]] for name, values in check.items()
    }
    message = (
        "The survey and the returns conflict. For ({group}, {outcome}) the survey has {survey:.0%}, and the "
        "returns alone give {estimate:.0%} ({ci_lower:.0%} to {ci_upper:.0%}). The estimates use both. "
        "Check the survey's labels, weights and units, and see get_survey_check()."
    )
    return Notice("survey_conflict", message.format(**worst), worst)
