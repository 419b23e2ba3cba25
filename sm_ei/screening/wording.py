"""The text of a screening's summary and report. It describes anomalies and alleges no cause."""

import numpy as np
import pandas as pd

from sm_ei.base.summary import Table
from sm_ei.notices import Notice
from sm_ei.regression.outliers.checks import SHARES
from sm_ei.regression.outliers.errors import MIN_DF
from sm_ei.regression.outliers.screening import MAX_NAMED, Screening
from sm_ei.regression.outliers.table import METHODS, format_label, format_value

_CAUSES = (
    "A flag or a large distance is not evidence of fraud, or even of an error. The ordinary causes "
    "are a mistake in copying or joining the data (the covariates included), an unfinished count, "
    "changed boundaries, a ballot's design, a local candidate or issue, and voters unlike any that "
    "the formula describes. First check the count against the official returns, and check the "
    "covariates and any earlier election's figures too."
)
_COMMON_CAUSE = (
    "An unusual total does not confirm a flag: one fault, in the count or in the earlier "
    "election's figures, can cause both."
)
_UNFINISHED = "A total within its limits may still be unfinished."
_MAX_LISTED_ROWS = 200
# Tails are reported as very heavy below _HEAVY_TAIL_DF, if there are enough units to estimate them.
_HEAVY_TAIL_DF, _MIN_UNITS_FOR_TAILS = 4.0, 200


def format_detectable(screening: Screening, alpha: float) -> dict[str, str]:
    """Return the size of the error that is detectable in a typical unit, by outcome."""
    table = screening.rank_rows(alpha).table
    in_points = "total" in table
    sizes = table.groupby("outcome", sort=False)["detectable_points" if in_points else "detectable"]
    medians = sizes.median().dropna().to_dict()
    return {str(name): _format_size(size, in_points) for name, size in medians.items()}


def describe_detection_limit(screening: Screening, alpha: float) -> Notice:
    """State what the test could have missed. This comes before any other finding."""
    sizes = [f"{size} for {name}" for name, size in format_detectable(screening, alpha).items()]
    message = (
        f"This test could well have missed an error of less than {' or '.join(sizes) or 'any size'} "
        "in a typical unit, and one of any size that many units share. A unit without a flag is not "
        "shown to be right."
    )
    return Notice("detection_limit", message)


def describe_fit(screening: Screening) -> Notice:
    """State whether the model passes its calibration checks, which does not vouch for the counts."""
    checks = screening.checks
    if not checks["passed"].all():
        failed = checks[~checks["passed"]]
        (outcome, group), row = next(failed.iterrows())
        column = max(SHARES, key=lambda name: row[name] / SHARES[name][2])
        (side, level), nominal_share = column.split("_"), SHARES[column][1] / 2
        units = group if group == "all units" else f"the {group}"
        return Notice(
            "misfit",
            f"The model behind the test does NOT fit: it fails {len(failed)} of {len(checks)} checks. "
            f"For {outcome}, {row[column]:.0%} of {units} lie {side} their {level}% limits, where "
            f"{100 * nominal_share:g}% should. Do not rely on its flags: add the terms or regions "
            "that it lacks.",
        )
    overall = checks.xs("all units", level="group")
    outside = np.average(overall["below_95"] + overall["above_95"], weights=overall["units"])
    coverage = f"{outside:.1%} of the units lie outside their 95% limits, where about 5% should"
    if len(checks) == len(overall):
        return Notice(
            "fit_unchecked", f"There are too few units to check the limits well: {coverage}."
        )
    return Notice(
        "checks_passed",
        f"The test's limits pass all {len(checks)} checks by size and by prediction: {coverage} "
        "(fewer if counts are small). The limits are learned from this table, so that does not show "
        "that its counts are right.",
    )


def describe_chance(screening: Screening, alpha: float) -> str:
    """State the expected number of false flags."""
    test_count = screening.rank_rows(alpha).table["pvalue"].count()
    noun = "counts" if len(screening.outcomes) > 1 else "units"
    text = (
        f"If nothing were wrong, about {alpha:g} flags would be expected by chance among all "
        f"{test_count:,} {noun}: about one table in {1 / alpha:.0f} would have any "
        f"({METHODS[screening.method]} adjustment). About {_format_amount(alpha * test_count)} would "
        f"still lie outside their {100 * (1 - alpha):g}% limits, which is no flag."
    )
    if screening.min_df > MIN_DF:
        text += (
            f" But the tails were held to at least {screening.min_df:g} degrees of freedom. Where "
            "ordinary units stray further than that, as they often do, most tables have flags by "
            "chance: take these as leads."
        )
    return text


def describe_findings(screening: Screening, alpha: float) -> list[str]:
    """Describe the flags, the likely swaps, the totals and the untested units."""
    rows = screening.rank_rows(alpha).rows
    return [
        *describe_flags(screening, alpha),
        _CAUSES,
        *_describe_swaps(rows),
        *_describe_empty_units(screening),
        *_describe_totals(screening, alpha),
        *_describe_heavy_tails(screening),
        *_describe_untested_units(rows),
    ]


def describe_flags(screening: Screening, alpha: float) -> list[str]:
    """Count the flagged units, and name the first of them and the furthest of the others."""
    ranking, unit_count = screening.rank_rows(alpha), len(screening.labels)
    is_flagged = ranking.rows["outlier"].to_numpy()
    flagged, unit_indices = ranking.rows[is_flagged], ranking.unit_indices[is_flagged]
    count = len(flagged_units := pd.unique(unit_indices))
    subject, verb = f"{count:,}" if count else "None", "are" if count > 1 else "is"
    sentences = [f"{subject} of the {unit_count:,} units {verb} flagged."]
    named = [flagged[unit_indices == unit] for unit in flagged_units[:MAX_NAMED]]
    sentences += map(_describe_flagged_unit, named)
    if count > MAX_NAMED:
        sentences.append(f"And {count - MAX_NAMED:,} more: see the table of the furthest units.")
    if any(rows.iloc[0].get("total_unusual") for rows in named):
        sentences.append(_COMMON_CAUSE)
    if ranking.is_named.any():
        listing = _list_unflagged(ranking.rows[ranking.is_named], len(screening.outcomes))
        advice = " and worth checking" if ranking.is_near_miss.any() else ""
        sentences.append(
            f"Not flagged, but {'next furthest' if count else 'furthest'} from prediction{advice}: "
            f"{listing}. Chance could put units this far out in a table like this one."
        )
    return sentences


def _describe_flagged_unit(rows: pd.DataFrame) -> str:
    """Describe one unit's most extreme count, and name its other flagged outcomes."""
    name, row = _list_named_rows(rows)[0]
    points = f" ({_format_points(abs(row['excess_points']))} points)" if "total" in row else ""
    text = (
        f"{name}: the count for {row['outcome']} is {_format_amount(row['observed'])}, which is "
        f"{_format_amount(abs(row['excess']))}{points} {'above' if row['excess'] > 0 else 'below'} "
        f"prediction (adjusted p-value {format_pvalue(row['pvalue_adjusted'])})."
    )
    if len(rows) > 1:
        text += f" It is flagged for {' and '.join(rows['outcome'].iloc[1:])} too."
    if row.get("total_unusual"):
        text += f" Its total is {_format_total(row)}."
    return text


def _list_unflagged(rows: pd.DataFrame, outcome_count: int) -> str:
    entries = []
    for name, row in _list_named_rows(rows):
        size = _format_size(abs(row.get("excess_points", row["excess"])), "total" in row)
        entry = f"{name}, {size} {'above' if row['excess'] > 0 else 'below'}"
        entries.append(f"{entry} for {row['outcome']}" if outcome_count > 1 else entry)
    return "; ".join(entries)


def _describe_swaps(rows: pd.DataFrame) -> list[str]:
    swaps: dict[frozenset[object], str] = {}
    for name, row in _list_named_rows(rows[rows["swapped_with"] != ""]):
        # A swap appears in two rows, which share this key.
        swaps.setdefault(
            frozenset([row.name, row.get("region"), row["outcome"], row["swapped_with"]]),
            f"{name}: the count for {row['outcome']} would be ordinary if exchanged with that for "
            f"{format_label(row['swapped_with'], rows.index.name)}, so the two may have been swapped.",
        )
    sentences = list(swaps.values())[: 2 * MAX_NAMED]
    if omitted := len(swaps) - len(sentences):
        sentences.append(
            f"The column swapped_with of outlier_test() has {omitted:,} more of these."
        )
    return sentences


def _describe_totals(screening: Screening, alpha: float) -> list[str]:
    if not (totals := screening.totals):
        return []
    if not totals.unusual.any():
        return [f"Every total is about as expected. {_UNFINISHED}"]
    order = np.argsort(totals.pvalue, kind="stable")[: totals.unusual.sum()]
    table = screening.rank_rows(alpha).table.iloc[order]
    is_low = table["total"] < table["total_predicted"]
    sides = {
        "below prediction, as when a count is unfinished or the expected total is too large": is_low,
        "above prediction, as when votes are counted twice or the expected total is too small": ~is_low,
    }
    sentences = [
        f"Of the totals, {totals.unusual.mean():.1%} lie outside their 95% limits. The limits are "
        "learned from these same totals, so that share does not show how many are wrong: go by the "
        f"size of each gap. {_UNFINISHED}"
    ]
    for side, mask in sides.items():
        if named := _list_named_rows(table[mask][:MAX_NAMED]):
            listing = "; ".join(f"{name}, {_format_total(row)}" for name, row in named)
            sentences.append(f"The totals furthest {side}: {listing}.")
    return [
        *sentences,
        "Units with unusual totals are tested but do not set the limits for a flag. One that really "
        "changed, as by a new boundary, may then be flagged with nothing wrong in its count.",
    ]


def _describe_empty_units(screening: Screening) -> list[str]:
    """Name the units with a total of 0. Their expected totals are not stored, and may be 0 too."""
    names = [format_label(label, screening.labels.name) for label in screening.empty_units]
    if not names:
        return []
    return [
        f"Not tested, because they report no votes at all: {join_names(names)}. Where votes were "
        "expected, the whole count is missing."
    ]


def _describe_heavy_tails(screening: Screening) -> list[str]:
    lowest_df = min(tests.df for tests in screening.outcomes.values())
    if lowest_df >= _HEAVY_TAIL_DF or len(screening.labels) < _MIN_UNITS_FOR_TAILS:
        return []
    text = "Many units lie far from their predictions, so the limits are wide. "
    if screening.regions is None and screening.total is not None:
        text += "If they lie in a few states or counties, a screen with regions= is far sharper. "
    text += "Further terms may narrow the limits. If many counts are wrong, they hide one another"
    if screening.total is not None and not screening.totals:
        text += ": for unfinished returns, give a screen an earlier election's totals as expected_total="
    return [text + "."]


def _describe_untested_units(rows: pd.DataFrame) -> list[str]:
    if not (names := list(dict.fromkeys(_format_unit_names(rows[rows["pvalue"].isna()])))):
        return []
    return [f"Not tested, because the other units cannot predict them: {join_names(names)}."]


def select_leading_rows(screening: Screening, alpha: float) -> tuple[str, pd.DataFrame]:
    """Return a title, and the flagged rows followed by those of the next most extreme units."""
    ranking = screening.rank_rows(alpha)
    is_flagged = ranking.rows["outlier"]
    rows = ranking.rows[is_flagged | ranking.is_leading].dropna(subset="pvalue")[:_MAX_LISTED_ROWS]
    title = "The units furthest from their predictions, flagged or not"
    if is_flagged.sum() > len(rows):
        title += f" ({len(rows)} of the {is_flagged.sum():,} flagged)"
    return title, rows.set_axis(pd.Index(_format_unit_names(rows), name="unit"))


def build_leading_table(screening: Screening, alpha: float) -> Table:
    title, rows = select_leading_rows(screening, alpha)
    cells = rows[["outcome"] if len(screening.outcomes) > 1 else []].copy()
    for name in ("observed", "predicted"):
        cells[name] = [*map(_format_amount, rows[name])]
    cells["excess"] = [_format_amount(value, "+") for value in rows["excess"]]
    cells["points"] = [_format_points(value, "+") for value in rows["excess_points"]]
    cells["adjusted p"] = [*map(format_pvalue, rows["pvalue_adjusted"])]
    cells["flagged"] = np.where(rows["outlier"], "yes", "no")
    return Table.from_frame(title, cells)


def _format_unit_names(rows: pd.DataFrame) -> list[str]:
    """Append each unit's region, since names recur across regions, unless the label includes it."""
    names = []
    for label, region in zip(rows.index, rows.get("region", [""] * len(rows)), strict=True):
        name, region = format_label(label, rows.index.name), format_value(region)
        parts = [part.strip() for part in name.split(",")]
        is_redundant = not region or (len(parts) > 1 and region in parts)
        names.append(name if is_redundant else f"{name} ({region})")
    return names


def _list_named_rows(rows: pd.DataFrame) -> list[tuple[str, pd.Series]]:
    return [*zip(_format_unit_names(rows), (row for _, row in rows.iterrows()), strict=True)]


def join_names(names: list[str]) -> str:
    listing = "; ".join(names[:MAX_NAMED])
    return f"{listing} and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else listing


def _format_total(row: pd.Series) -> str:
    return f"{_format_amount(row['total'])} against a predicted {_format_amount(row['total_predicted'])}"


def _format_size(value: float, in_points: bool) -> str:
    return f"{_format_points(value)} points" if in_points else _format_amount(value)


def _format_amount(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if abs(value) >= 10 else f"{value:{sign}.2g}"


def _format_points(value: float, sign: str = "") -> str:
    return f"{value:{sign}.1f}" if abs(value) >= 1 else f"{value:{sign}.2g}"


def format_pvalue(value: float) -> str:
    """Format a p-value. The error model cannot be validated below 0.0001, so that is the floor."""
    return "under 0.0001" if value < 1e-4 else f"{value:.2g}"
