"""Screening Florida's 2000 returns for counties out of line, without knowing where to look."""

import sys
from pathlib import Path

import sm_ei

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
output_directory.mkdir(exist_ok=True)
florida = sm_ei.datasets.load_florida_2000()
florida["votes"] = florida["n"] + florida["buchanan"]
TERMS = "lpop + whit + lhisp + o65 + hsed + coll + inco"

results = sm_ei.screen(f"buchanan + nader + browne ~ {TERMS}", florida, total="votes")
print(results.summary())
results.plot_funnel(outcome="buchanan").savefig(output_directory / "screening_funnel.png")
names = {"buchanan": "Buchanan", "nader": "Nader", "browne": "Browne"}
path = sm_ei.report(
    results, output_directory / "screening.html", "Florida 2000: counties out of line", labels=names
)
print(f"\nWrote {path}")

# Slips of the kind that a screen is for, made here on purpose: two columns typed in the wrong order.
mistyped = florida.copy()
mistyped.loc["Orange", ["nader", "browne"]] = florida.loc["Orange", ["browne", "nader"]].to_numpy()
mistyped.loc["Leon", ["nader", "buchanan"]] = florida.loc["Leon", ["buchanan", "nader"]].to_numpy()
table = sm_ei.screen(f"buchanan + nader + browne ~ {TERMS}", mistyped, total="votes").outlier_test()
print("\nWith the slips made on purpose:")
print(table.head()[["observed", "predicted", "outlier", "swapped_with"]].round())
