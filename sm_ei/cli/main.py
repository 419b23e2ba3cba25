"""The arguments of ``sm-ei``, and how it reports notices and errors."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from sm_ei.cli.advice import translate_advice
from sm_ei.cli.settings import InputError, Schema, Settings, read_toml
from sm_ei.storage.version import VERSION
lazy from sm_ei.cli.examples import write_example
lazy from sm_ei.cli.output import Output

_ANALYSES = "polarization", "transitions", "screen"
_INTERRUPTED_STATUS = 130
_COMMON_SCHEMA: Schema = {
    "analysis": _ANALYSES,
    "seed": int,
    "output": {"directory": str, "formats": list, "jobs": int},
    "labels": dict,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _build_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings(action="default"):
            warnings.showwarning = _print_notice  # ty: ignore[invalid-assignment]
            if options.command == "init":
                write_example(options.analysis, options.directory)
            else:
                _run_analysis(options.settings, only_check=options.command == "check")
    except Exception as error:
        if sys.flags.dev_mode:  # python -X dev -m sm_ei shows the traceback
            raise
        message = error if isinstance(error, InputError | OSError | ValueError) else repr(error)
        print("sm-ei: error:", translate_advice(message), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("sm-ei: interrupted. Run it again to resume.", file=sys.stderr)
        return _INTERRUPTED_STATUS
    return 0


def _build_parser() -> argparse.ArgumentParser:
    description = "Election statistics, from returns to a report."
    parser = argparse.ArgumentParser("sm-ei", description=description)
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)
    init = commands.add_parser("init", help="write a commented analysis.toml, with example files")
    init.add_argument("analysis", choices=_ANALYSES)
    init.add_argument("directory", nargs="?", default=".", type=Path)
    check = commands.add_parser("check", help="read the files; print the ledger and every notice")
    run = commands.add_parser("run", help="write the report, the workbook and the saved fits")
    for command in (check, run):
        command.add_argument("settings", type=Path, metavar="analysis.toml")
    return parser


def _run_analysis(path: Path, only_check: bool) -> None:
    values = read_toml(path)
    common = {key: value for key, value in values.items() if key in _COMMON_SCHEMA}
    name = Settings(common, _COMMON_SCHEMA, path, "", [])["analysis"]
    analysis = import_module(f"sm_ei.cli.{name}")
    settings = Settings(values, {**_COMMON_SCHEMA, **analysis.SCHEMA}, path, "", [])
    output = Output(settings)
    run = analysis.prepare(settings, output)
    if not only_check:
        output.directory.mkdir(parents=True, exist_ok=True)
        run()


def _print_notice(message: Warning | str, *_arguments: Any, **_options: Any) -> None:
    print(f"Notice: {translate_advice(message)}", flush=True)
