"""One cell's estimates on a map. The user's geopandas object draws the shapes."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.cm import ScalarMappable
lazy from matplotlib.colors import LinearSegmentedColormap, Normalize
lazy from matplotlib.figure import Figure
lazy from matplotlib.patches import Patch

from sm_ei.base.plotting import escape_label, prepare_axes
from sm_ei.data.labels import format_rows
from sm_ei.data.matching import label_key, locate
from sm_ei.data.rows import Rows
from sm_ei.ecological.data.choices import get_name_index, read_unit_mask, read_unit_sets
from sm_ei.ecological.plots.styles import Colour, build_side_colours, build_side_labels
from sm_ei.ecological.posterior.batches import split_unit_sets
from sm_ei.ecological.posterior.sums import AggregateDraws
from sm_ei.ecological.posterior.table import TablePosterior
from sm_ei.ecological.problem import Problem
from sm_ei.ecological.summary import describe_denominator
from sm_ei.exceptions import DataError
from sm_ei.notices import Notice, warn
from sm_ei.numerics import Array

# With more shapes, outlines would hide the fills, and the colour scale ignores the extreme 1%.
_MAX_OUTLINED_SHAPES = 400
_GROUPING_ADVICE = "for larger areas, also pass the column that names them as units=."
_MISSING_STYLE: dict[str, Any] = {
    "facecolor": "#F2F2F2",
    "edgecolor": "#B4B4B4",
    "hatch": "////",
    "linewidth": 0.3,
}
_ZERO_STYLE: dict[str, Any] = {"facecolor": "white", "edgecolor": "#555555", "linewidth": 0.4}


def plot_map(
    posterior: TablePosterior,
    geometry: Any,
    group: str | None,
    outcome: str | None,
    units: Any,
    among: Any,
    labels: Mapping[str, str] | None,
    colors: Mapping[str, Any] | None,
    limits: tuple[float, float] | None,
    ax: Axes | None,
) -> Figure:
    if not (isinstance(geometry, pd.Series | pd.DataFrame) and hasattr(geometry, "total_bounds")):
        raise DataError(
            f"geometry must be a GeoSeries or a GeoDataFrame, not {type(geometry).__name__}. "
            "`pip install geopandas` provides those."
        )
    if limits is not None and not (np.shape(limits) == (2,) and 0 <= limits[0] < limits[1] <= 1):
        raise DataError(f"limits= takes a lower and a higher rate from 0 to 1, not {limits!r}.")
    totals, rows = posterior.totals, posterior.problem.rows
    among = totals.resolve_among(among, outcome)
    outcomes = posterior.sums(None, among).outcome_names
    row = get_name_index(group, totals.group_names, "group")
    outcome = outcomes[get_name_index(outcome, outcomes, "outcome")]
    texts, column = build_side_labels(totals, labels), totals.outcome_names.index(outcome)
    colour = build_side_colours(totals, texts, colors)[1][column]

    units = _infer_regions(geometry.index, posterior.problem) if units is None else units
    sets = None if units is None else read_unit_sets(units, rows)
    shapes = geometry.geometry[~(geometry.geometry.isna() | geometry.geometry.is_empty)]
    if sets is None or sets.levels is None:
        mask = read_unit_mask(units, rows)
        _validate_labels(geometry.index, rows, mask)
        if units is not None:
            shapes = shapes[np.append(mask, False)[locate(shapes.index, rows.labels)]]
        indices = _match_shapes(geometry.index, shapes.index, rows.labels[mask])
        table = posterior.summarise_units(0.05, units=units, among=among)
    else:
        indices = _match_shapes(geometry.index, shapes.index, sets.levels)
        batches = split_unit_sets(sets, posterior)
        table = pd.concat(_tabulate_means(posterior.sums(batch, among)) for batch in batches)
    cell = row * len(outcomes) + outcomes.index(outcome)
    table = (
        table.iloc[cell :: totals.shape[0] * len(outcomes)].reset_index(drop=True).reindex(indices)
    )

    is_new_figure = ax is None
    figure, ax = prepare_axes(ax, 7, 6.5)
    # The layout engine leaves space for the title only if the axes keep their box.
    if is_new_figure:
        ax.set_adjustable("datalim")
    scale_label = f"Estimated share of the group{describe_denominator(totals, outcomes)}"
    _draw_shapes(ax, shapes, table, colour, limits, scale_label)
    title = textwrap.wrap(f"{texts[0][row]} → {texts[1][column]}", 52)
    ax.set_title("\n".join(map(escape_label, title)), weight="bold")
    return figure


def _tabulate_means(sums: AggregateDraws) -> pd.DataFrame:
    means, upper_bounds = sums.summarise(0.05)[0], sums.bounds(counts=False)[1]
    return pd.DataFrame({"estimate": means, "bound_upper": upper_bounds})


def _infer_regions(index: pd.Index, problem: Problem) -> pd.Series | None:
    """Return the model's regions if the geometry's ``index`` labels those, or None if it labels units."""
    if (regions := problem.regions) is None or index.name == regions.name:
        return regions
    shape_keys, unit_keys, region_keys = (
        set(map(label_key, labels)) for labels in (index, problem.rows.labels, regions.unique())
    )
    if not shape_keys & region_keys:
        return None
    if _is_row_numbering(problem.rows.labels) and not unit_keys <= shape_keys:
        return regions
    unit_jaccard, region_jaccard = (
        len(shape_keys & keys) / len(shape_keys | keys) for keys in (unit_keys, region_keys)
    )
    if region_jaccard >= 2 * unit_jaccard:
        return regions
    if unit_jaccard < 2 * region_jaccard or len(shape_keys & unit_keys) < len(unit_keys) / 2:
        raise DataError(
            "The geometry's labels could be those of units or of regions. Say which with units=: "
            "the units' labels as a list, or the Series of regions."
        )
    return None


def _is_row_numbering(index: pd.Index) -> bool:
    """Whether the labels may be row numbers, which would match numeric codes by accident."""
    return index.name is None and pd.api.types.is_integer_dtype(index)


def _validate_labels(index: pd.Index, rows: Rows, mask: Array) -> None:
    """Raise unless the geometry's ``index`` matches the units in ``mask`` unambiguously."""
    if not rows.labels.is_unique:
        raise DataError(
            "Shapes are matched by label, but the table's index has duplicates: "
            f"{rows.name(rows.labels.duplicated())}. Fit a table with a unique index."
        )
    is_default_index = index.name is None and index.equals(pd.RangeIndex(len(index)))
    if is_default_index and len(index) != len(rows.table_index):
        raise DataError(
            f"The geometry only numbers its {len(index):,} shapes, and the table has "
            f"{len(rows.table_index):,} rows. Give both the same labels, with set_index.",
            code="geometry_unlabelled",
        )
    missing = mask & ~np.isin(np.arange(len(rows)), locate(index, rows.labels))
    if missing.any() and (is_default_index or _is_row_numbering(rows.labels)):
        source = "geometry" if is_default_index else "table"
        raise DataError(
            f"No shape is labelled as {rows.name(missing)}, and the {source}'s index may only "
            f"number its rows. Give both the same labels, with set_index; {_GROUPING_ADVICE}",
            code=f"{source}_unlabelled",
        )


def _match_shapes(geometry_index: pd.Index, shape_labels: pd.Index, areas: pd.Index) -> Array:
    """Return the index in ``areas`` of each of ``shape_labels``, or −1."""
    indices = locate(shape_labels, areas)
    missing = ~np.isin(np.arange(len(areas)), indices)
    if missing.all():
        raise DataError(
            f"No shape matches an estimate. The geometry is labelled {geometry_index[:3].tolist()}, and "
            f"the estimates {areas[:3].tolist()}. Index it by those, with set_index; {_GROUPING_ADVICE}",
            code="no_matching_shapes",
        )
    if missing.any():
        message = f"The map lacks {format_rows(areas, missing)}: no shape has that label."
        warn(Notice("shapes_missing", message))
    return indices


def _draw_shapes(
    ax: Axes,
    shapes: Any,
    table: pd.DataFrame,
    colour: Colour,
    limits: tuple[float, float] | None,
    scale_label: str,
) -> None:
    rates, is_dense = table["estimate"].to_numpy(), len(shapes) > _MAX_OUTLINED_SHAPES
    is_missing, is_zero = np.isnan(rates), table["bound_upper"].to_numpy() == 0
    if (is_shaded := ~is_missing & ~is_zero).any():
        rates = rates[is_shaded]
        low, high = _choose_limits(rates, 0.01 if is_dense else 0) if limits is None else limits
        scale = ScalarMappable(Normalize(low, high), _build_colormap(colour))
        fills = scale.to_rgba(rates)
        edge_colour, edge_width = (fills, 0.2) if is_dense else ("white", 0.4)
        shapes[is_shaded].plot(ax=ax, color=fills, edgecolor=edge_colour, linewidth=edge_width)
        is_clipped = int(rates.min() < low), int(rates.max() > high)
        extend = {(0, 0): "neither", (1, 0): "min", (0, 1): "max", (1, 1): "both"}[is_clipped]
        colorbar = ax.figure.colorbar(
            scale, ax=ax, location="bottom", shrink=0.6, aspect=30, pad=0.07, extend=extend
        )
        colorbar.ax.xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:.4g}%")
        colorbar.set_label(scale_label)
    handles = []
    for mask, style, label in (
        (is_zero, _ZERO_STYLE, "Exactly 0"),
        (is_missing, _MISSING_STYLE, "No estimate"),
    ):
        if mask.any():
            shapes[mask].plot(ax=ax, **style)
            handles.append(Patch(label=label, **style))
    if handles:
        position: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0.02)}
        ax.legend(handles=handles, ncols=2, frameon=False, fontsize="small", **position)
    ax.set_axis_off()


def _choose_limits(rates: Array, tail: float) -> tuple[float, float]:
    """Return limits at least 10% of the upper one apart, so that small differences look small."""
    low, high = np.quantile(rates, [tail, 1 - tail])
    padding = max(0.1 * high - (high - low), 0) / 2
    return low - padding, min(high + padding, 1) or 0.01


def _build_colormap(colour: Colour) -> LinearSegmentedColormap:
    """Return a colormap from a tint of ``colour`` to a shade of it, linear in luma."""
    rgb = np.array(colour)
    ramp = np.array([0.98 - 0.1 * (1 - rgb), rgb.clip(0, 0.97), 0.45 * rgb])
    light, middle, dark = ramp @ [0.3, 0.59, 0.11]
    stops = [0, np.clip((light - middle) / (light - dark), 0.001, 0.999), 1]
    return LinearSegmentedColormap.from_list("", list(zip(stops, ramp, strict=True)))
