"""The directory that a run writes to."""

from collections.abc import Callable
from typing import Any

import sm_ei
from sm_ei.cli.settings import InputError, Settings, read_labels, to_names

# Fits what ``prepare`` has read, and writes the output.
type Run = Callable[[], None]

_FORMATS = "docx", "html", "xlsx"


class Output:
    def __init__(self, settings: Settings) -> None:
        options = settings.get_table("output")
        self.settings, self.seed, self.jobs = settings, settings["seed"], options.get("jobs", 1)
        self.directory = settings.path.parent / options.get("directory", "output")
        self.checkpoint_directory = self.directory / "checkpoints"
        self.formats = to_names(options.get("formats", ["docx", "xlsx"]))
        self.labels = read_labels(settings)
        if not (self.formats and set(self.formats) <= set(_FORMATS)):
            raise options.build_error("formats", f"takes some of {list(_FORMATS)}.")
        if self.directory.is_file():
            raise options.build_error("directory", "names a file.")
        if self.seed < 0:
            raise settings.build_error("seed", "must be 0 or more.")

    def fit_models(self, models: Any) -> sm_ei.Fits[Any]:
        print(f"Fitting {len(models):,} model{'s' * (len(models) > 1)}", flush=True)
        fits = sm_ei.fit_many(models, self.jobs, self.seed, self.checkpoint_directory)
        if not fits:
            raise InputError(f"No model of {self.settings.path} could be fitted: {fits.failures}")
        return fits

    def save(self, results: Any, name: str) -> None:
        results.save(path := self.directory / f"{name}.pkl")
        print(f"Wrote {path}")

    def write_report(self, results: Any, **options: Any) -> None:
        """``options`` add to the settings under [report], or replace them."""
        print("Writing the report", flush=True)
        table = self.settings.get_table("report")
        paths: list[Any] = [self.directory / f"report.{suffix}" for suffix in self.formats]
        options = table | options | {"labels": self.labels, "notes": self.settings.notes}
        with table.explain_errors():
            sm_ei.report(results, paths, checkpoint_directory=self.checkpoint_directory, **options)
        for path in paths:
            print(f"Wrote {path}")
