"""Fitting many models, optionally in parallel, so that one failure affects no other fit."""

import contextlib
import hashlib
import inspect
import numbers
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

lazy from joblib import Parallel, delayed
lazy from joblib.parallel import get_active_backend

from sm_ei.arguments import check_flags
from sm_ei.averaging.combine import map_by_name
from sm_ei.base.compat import has_converged
from sm_ei.batch.checkpoints import locate_checkpoint, read_checkpoint, restore_seed
from sm_ei.batch.fits import Fits, Result
from sm_ei.exceptions import ConvergenceWarning, DataError, DataWarning, FitFailedWarning
from sm_ei.notices import Notice, RecordedWarning, record_warnings, warn
from sm_ei.numerics.blocks import as_seed, serial_blas
from sm_ei.numerics.progress import count_progress, show_progress
from sm_ei.storage import FileName

_UNCONVERGED_CHECKPOINT = Notice("not_converged", "The fit in the checkpoint has NOT converged.")


class _Fittable[ResultT](Protocol):
    """An sm_ei model, a statsmodels model, or any other object with a ``fit`` method."""

    def fit(self, *args: Any, **kwargs: Any) -> ResultT: ...


type _ModelSource[ResultT] = _Fittable[ResultT] | Callable[[], _Fittable[ResultT]]
type _Task = tuple[_Fittable[Any], int, dict[str, Any]]  # a model, its seed and its options


class _Outcome(NamedTuple):
    """The return value of one model's ``fit`` or its error, and the warnings that it raised."""

    name: Any
    results: Any = None
    error: str | None = None
    warnings: Sequence[RecordedWarning] = ()


@check_flags
def fit_many[ResultT: Result](
    models: Mapping[Any, _ModelSource[ResultT]] | Iterable[_ModelSource[ResultT]],
    n_jobs: int | None = None,
    rng: Any = None,
    folder: FileName | None = None,
    progress: bool | None = None,
    **fit_options: Any,
) -> Fits[ResultT]:
    """Fit many models. One that fails is recorded in ``failures`` and stops no other.

    Parameters
    ----------
    models : mapping or list
        Models by name; a list's are named by their formulas. A function of no arguments that
        builds a model may stand for it, so that an error in its data is recorded too. It is called
        in this process.
    n_jobs : int, optional
        Worker processes, as in joblib: −1 for every core. The numbers do not depend on it. For a
        cluster, call this within ``joblib.parallel_config(backend="dask")``.
    rng : int or numpy Generator, optional
        Each model's seed comes from this and its name, so adding a model changes no other.
    folder : path, optional
        Keep each fit here as it finishes, so that an interrupted run resumes. A kept fit is reused
        only if its data, settings, seed and release are all unchanged. A damaged one is fitted
        again, with a warning.
    progress : bool, optional
        Show a progress bar. By default one appears after a few seconds, in a terminal or a notebook.
    **fit_options
        For each model's ``fit``.

    Returns
    -------
    Fits
        A mapping from names to results.

    Warns
    -----
    FitFailedWarning
        If any model fails.

    Examples
    --------
    >>> import sm_ei
    >>> overseas = sm_ei.datasets.load_florida_overseas()
    >>> models = {who: sm_ei.ei(f"{who} ~ invalid", overseas, "ballots") for who in ["gore", "bush"]}
    >>> fits = sm_ei.fit_many(models, rng=0, progress=False)
    >>> list(fits), fits.failures
    (['gore', 'bush'], {})
    """
    if n_jobs is not None and not (isinstance(n_jobs, numbers.Integral) and n_jobs):
        raise ValueError(f"n_jobs must be a worker count, or -1 for every core, not {n_jobs!r}.")
    sources, seed = map_by_name(models), as_seed(rng)
    for name, source in sources.items():
        if not (hasattr(source, "fit") or callable(source)):
            raise DataError(f"{name!r} is a {type(source).__name__}, not a model to fit.")
    directory = None if folder is None else Path(folder)
    if directory is not None:
        directory.mkdir(parents=True, exist_ok=True)
        seed = restore_seed(directory, seed) if rng is None else seed

    results, errors, tasks, paths = dict[Any, Any](), {}, {}, {}
    notices: dict[Any, list[RecordedWarning]] = {}
    for name, source in sources.items():
        with record_warnings() as notices[name]:
            try:
                # Built in this process: a worker lacks the caller's variables that a formula uses.
                model = source if hasattr(source, "fit") else source()
            except Exception as error:
                errors[name] = _format_error(error)
                continue
            task = model, _derive_seed(seed, name), fit_options
            if directory is not None:
                with _record_checkpoint_error(notices[name]):
                    paths[name] = locate_checkpoint(directory, *task)
            results[name] = read_checkpoint(paths.get(name), model)
            if results[name] is None:
                tasks[name] = task
            elif not has_converged(results[name]):
                warn(_UNCONVERGED_CHECKPOINT, ConvergenceWarning)

    with show_progress("fit_many", progress):
        for name, fit, failure, warnings in count_progress(_run_tasks(tasks, n_jobs), len(tasks)):
            results[name] = fit
            notices[name] += warnings
            if failure:
                errors[name] = failure
            elif paths.get(name):
                with _record_checkpoint_error(notices[name]):
                    fit.save(paths[name])

    for name in sources:
        for notice, category in notices[name]:
            warn(notice.add_prefix(f"{name!r}: ", models=[name]), category)
    failures = {name: errors[name] for name in sources if name in errors}
    if failures:
        examples = "; ".join(f"{name!r}: {error}" for name, error in list(failures.items())[:3])
        message = f"{len(failures)} of {len(sources)} fits failed; see .failures. {examples}"
        warn(Notice("fits_failed", message), FitFailedWarning)
    fitted = {name: results[name] for name in sources if name not in errors}
    return Fits(fitted, failures, seed, getattr(models, "notices", ()))


def _format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def _record_checkpoint_error(notices: list[RecordedWarning]) -> Generator[None]:
    """Turn an error into a warning in ``notices``, since the fit is valid without a checkpoint."""
    try:
        yield
    except Exception as error:
        message = f"No checkpoint was saved, so a rerun fits it again. {_format_error(error)}"
        notices.append((Notice("checkpoint_not_saved", message), DataWarning))


def _derive_seed(seed: int, name: Any) -> int:
    parts = name if isinstance(name, tuple) else (name,)
    return int.from_bytes(hashlib.sha256("\0".join(map(str, (seed, *parts))).encode()).digest()[:6])


def _run_tasks(tasks: dict[Any, _Task], n_jobs: int | None) -> Iterator[_Outcome]:
    """Yield outcomes as they finish. After a worker dies, run the rest singly to isolate the cause."""
    # The multiprocessing backend returns nothing until the end, and hangs if a worker dies.
    backend = None if get_active_backend()[0].supports_return_generator else "loky"
    pending, is_isolating = dict(tasks), False
    while pending:
        names = list(pending)[:1] if is_isolating else list(pending)
        parallel = Parallel(
            n_jobs, backend, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
        try:
            for outcome in parallel(delayed(_fit_model)(name, *pending[name]) for name in names):
                del pending[outcome.name]
                yield outcome
        # The type of the error for a dead worker or a lost task depends on the backend.
        except Exception as error:
            if is_isolating:
                del pending[names[0]]
                message = f"Its worker died, or it could not be sent to one. {_format_error(error)}"
                yield _Outcome(names[0], error=message)
            is_isolating = True


def _fit_model(name: Any, model: _Fittable[Any], seed: int, options: dict[str, Any]) -> _Outcome:
    with record_warnings() as caught, serial_blas:
        try:
            seeded = {"rng": seed} if "rng" in inspect.signature(model.fit).parameters else {}
            results = model.fit(**seeded, **options)
        except Exception as error:
            return _Outcome(name, error=_format_error(error))
    return _Outcome(name, results, warnings=caught)
