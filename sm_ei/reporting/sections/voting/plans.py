"""Whether a group's preferred candidates win in the districts of each plan."""

import numpy as np
import pandas as pd

from sm_ei.data.labels import to_integer_label
from sm_ei.ecological.analysis.performance import has_group_counts
from sm_ei.notices import Notice, RecordedWarning, warn_once_by_code
from sm_ei.reporting.document import Appendix, Cell, Heading, Paragraph, Section, Table
from sm_ei.reporting.numbers import (
    Estimate,
    format_count,
    format_decimal,
    format_integer_percent,
    format_percent,
    format_points,
    format_tally,
)
from sm_ei.reporting.prose import Prose, format_list
from sm_ei.reporting.sections.notices import add_fields
from sm_ei.reporting.sections.voting.contest_sets import (
    ContestSet,
)

_PROSE = Prose("voting/plans")
_APPENDIX = "Each contest in each district"
_MAX_LISTED_DISTRICTS, _MAX_COLUMNS, _MAX_GRID_DISTRICTS, _MAX_BODY_ROWS = 12, 8, 24, 40


def list_plan_notices(contests: ContestSet) -> list[Notice]:
    """Warn once of each kind of fault in the plans, and return every case. The tables show coverage."""
    names_by_warning: dict[RecordedWarning, dict[object, None]] = {}
    for contest in contests:
        for warning in contest.plan_warnings:
            if warning[0].code != "district_votes_missing":
                names_by_warning.setdefault(warning, {})[contest.options.labels.contest] = None
    warn_once_by_code(names_by_warning)
    return [
        add_fields(notice, models=list(names)) for (notice, _), names in names_by_warning.items()
    ]


def add_performance(section: Section, contests: ContestSet) -> list[str]:
    """Add the tables, and return the findings. ``contests`` must have the same first group."""
    people, sentences = contests[0].wording.format_people(contests[0].groups[0]), []
    introduction = _PROSE.introduction(contests, contests.unit, contests.options.min_coverage)
    section.plans.append(Heading(f"The preferred candidates of {people}, by district", 2))
    section.plans.append(Paragraph(introduction))
    all_results = _stack_performance(contests)
    districts = all_results[["plan", "district"]].drop_duplicates()
    for subset in contests.split_by_stage():
        results = all_results[all_results["contest"].isin(subset)]
        counted, by_plan = results[results["counted"]], results.groupby("plan", sort=False)
        wins = _count_wins(counted)
        if len(subset) == 1 or wins.empty:
            sentences += [subset.add_stage(_describe_contest(people, *pair)) for pair in by_plan]
        else:
            plans = _compare_plans(counted, wins, districts)
            counts = counted.groupby(["plan", "district"])["contest"].nunique()
            text = _PROSE.tally(people, [*plans.itertuples()], counts.min(), counts.max(), subset)
            sentences.append(subset.add_stage(text))
            section.plans.append(_tabulate_plans(plans, subset))
        if len(wins) > _MAX_BODY_ROWS:
            section.appendices.append(Appendix("plans", _APPENDIX, [_tabulate_wins(wins, subset)]))
        elif len(wins):
            section.plans.append(_tabulate_wins(wins, subset))
        for name, part in by_plan:
            title, is_long = subset.add_stage(_PROSE.results_title(name)), contests.options.is_long
            (section.workbook if is_long else section.plans).append(_tabulate_results(title, part))
            if is_long and part["district"].nunique() <= _MAX_GRID_DISTRICTS:
                section.appendices.append(Appendix("plans", _APPENDIX, _tabulate_grid(title, part)))
    return sentences


def _stack_performance(contests: ContestSet) -> pd.DataFrame:
    """Return a row for each plan, district, contest and preferred candidate.

    A row is ``covered`` if the contest covers enough of the district, and ``counted`` if the
    preference is clear too.
    """
    tables = []
    for contest in contests:
        options = contest.options
        for table in map(pd.DataFrame.reset_index, contest.performance):
            table["plan"] = table["plan"].map(options.labels.get) if "plan" in table else ""
            table["district"] = table["district"].map(to_integer_label)
            table["clear"] = ~(table["probability"] < 1 - options.alpha) & contest.fit.converged
            names = map(
                contest.wording.format_candidate, table["preferred"], ~table["clear"], strict=True
            )
            table["candidate"] = list(names)
            tables.append(table.assign(contest=contest, has_member=bool(contest.group_candidates)))
    results = pd.concat(tables, ignore_index=True)
    conditions = [results["won"], results["margin"] > 0, results["margin"] == 0]
    results["result"] = np.select(conditions, ["won", "led", "tied"], "lost")
    results["covered"] = results["coverage"] >= contests.options.min_coverage
    results["counted"] = results["clear"] & results["covered"]
    keys = [results[name].factorize(name == "district")[0] for name in ("district", "plan")]
    return results.iloc[np.lexsort(keys)]


def _count_wins(counted: pd.DataFrame) -> pd.DataFrame:
    """Aggregate the counted rows by plan and district."""
    counted = counted.assign(
        led=counted["result"] == "led", member_won=counted["won"] & counted["has_member"]
    )
    return counted.groupby(["plan", "district"], sort=False).agg(
        group_share=("group_share", "median"),
        ran=("won", "size"),
        won=("won", "sum"),
        led=("led", "sum"),
        member_ran=("has_member", "sum"),
        member_won=("member_won", "sum"),
        mean_share=("preferred_share", "mean"),
        min_share=("preferred_share", "min"),
    )


def _compare_plans(
    counted: pd.DataFrame, wins: pd.DataFrame, districts: pd.DataFrame
) -> pd.DataFrame:
    """Tally each plan. Its mean wins are over the candidates who count in all of ``districts``."""
    candidates = counted.groupby(["contest", "preferred"], sort=False)["won"]
    common = counted[candidates.transform("size") == len(districts)]
    candidate_count = len(common) // len(districts)
    plans = districts["plan"].value_counts(sort=False).to_frame("districts")
    by_plan = (wins["won"] > wins["ran"] / 2).groupby("plan")
    return plans.assign(
        tallied=by_plan.size().reindex(plans.index, fill_value=0),
        usually_won=by_plan.sum().reindex(plans.index, fill_value=0),
        common_count=common["contest"].nunique(),
        mean_wins=common.groupby("plan")["won"].sum() / max(candidate_count, 1),
    )


def _describe_contest(people: str, plan: object, results: pd.DataFrame) -> str:
    """List the districts by their result, for one contest."""
    clauses = []
    for _, part in results[results["clear"]].groupby(["contest", "preferred"], sort=False):
        outcomes = part["result"].where(part["covered"], "uncovered")
        districts = part.groupby(outcomes, sort=False)["district"]
        name = part["contest"].iloc[0].wording.format_outcome(part["preferred"].iloc[0])
        clauses.append((name, {result: _format_districts(names) for result, names in districts}))
    return _PROSE.contest(people, plan, clauses)


def _format_districts(names: pd.Series) -> str:
    if len(names) > _MAX_LISTED_DISTRICTS:
        return f"{len(names):,} districts"
    return f"{'districts' if len(names) > 1 else 'district'} {format_list(list(map(str, names)))}"


def _tabulate_plans(plans: pd.DataFrame, contests: ContestSet) -> Table:
    columns = {
        "Districts": plans["districts"].map(format_count),
        "With a contest counted": plans["tallied"].map(format_count),
        "Won most contests there": plans["usually_won"].map(format_count),
        "Contests in common": plans["common_count"].map(format_count),
        "Mean districts won": plans["mean_wins"].map(lambda value: format_decimal(value, 1)),
    }
    frame = pd.DataFrame(columns).rename({"": "The plan"}).rename_axis("Plan")
    return Table.from_frame(
        contests.add_stage("the plans compared"), frame, _PROSE.plans_note(contests)
    )


def _tabulate_wins(wins: pd.DataFrame, contests: ContestSet) -> Table:
    first, group = contests[0], contests[0].groups[0]
    columns = {
        f"{first.wording.format_group(group)} share": wins["group_share"].map(format_percent),
        "Counted": wins["ran"].map(format_count),
        "Won": wins["won"].map(format_count),
        "Share won": (wins["won"] / wins["ran"]).map(format_integer_percent),
    }
    if any(contest.needs_majority for contest in contests):
        columns["Led, no majority"] = wins["led"].map(format_count)
    if any(contest.group_candidates for contest in contests):
        tallies = map(format_tally, wins["member_won"], wins["member_ran"], strict=True)
        columns["Won, with a candidate of the group"] = pd.Series(tallies, wins.index)
    columns["Mean vote"] = wins["mean_share"].map(format_percent)
    columns["Lowest vote"] = wins["min_share"].map(format_percent)
    frame = pd.DataFrame(columns).rename_axis(["Plan", "District"])
    if not any(frame.index.unique("Plan")):
        frame = frame.droplevel("Plan")
    is_exact = has_group_counts(first.options.plan, first.members[group])
    title = contests.add_stage("the wins in each district")
    return Table.from_frame(title, frame, _PROSE.wins_note(first.total_label, is_exact))


def _tabulate_results(title: str, results: pd.DataFrame) -> Table:
    contests, is_partial = ContestSet(results["contest"].unique()), results["coverage"].min() < 1
    columns = {
        "District": results["district"].map(str),
        "Contest": [contest.row_label for contest in results["contest"]],
        "Preferred candidate": results["candidate"],
        "Result": results["result"].where(results["covered"], "not counted"),
        "Vote": results["preferred_share"].map(format_percent),
        "Margin": results["margin"].map(format_points, decimals=1),
    }
    if is_partial:
        columns["Coverage"] = (np.floor(1000 * results["coverage"]) / 1000).map(format_percent)
    stubs = ["District", "Contest"] if any(contest.name for contest in contests) else ["District"]
    frame = pd.DataFrame(columns).set_index(stubs).drop(columns="Contest", errors="ignore")
    return Table.from_frame(title, frame, _PROSE.results_note(contests, is_partial, contests.unit))


def _tabulate_grid(title: str, results: pd.DataFrame) -> list[Table]:
    """Return a row for each contest and preferred candidate, and a column for each district."""
    districts, blank = list(results["district"].unique()), format_percent(np.nan)
    rows: list[list[Cell]] = []
    for _, part in results.sort_index().groupby(["contest", "preferred"], sort=False):
        cells: dict[object, Cell] = {
            row.district: Estimate(format_percent(row.preferred_share), blank, blank, row.result)
            for row in part[part["covered"]].itertuples()
        }
        contest, candidate = part[["contest", "candidate"]].iloc[0]
        rows.append([contest.row_label, candidate, *(cells.get(key, "–") for key in districts)])
    header = ["Contest", "Preferred candidate", *(f"District {name}" for name in districts)]
    return Table(title, header, rows, 1, _PROSE.grid_note()).split_columns(_MAX_COLUMNS, 2)
