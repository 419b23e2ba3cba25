"""Saving, copying and restoring models and results."""

import copy
import io
import os
import pickle
import pkgutil
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

from sm_ei.arguments import check_flag
from sm_ei.exceptions import SavedResultError
from sm_ei.notices import Notice, warn
from sm_ei.storage.envelope import build_envelope, is_envelope, read_envelope
from sm_ei.storage.files import FileName, write_atomically
from sm_ei.storage.migrations import FORMAT_VERSION, State, migrate
from sm_ei.storage.records import as_state
from sm_ei.storage.unpickling import UnsafePickleError, loads_data
from sm_ei.storage.user_objects import TRUST, TRUST_ADVICE, UserObject

# The permanent name of each class in files, and its current import path.
_CLASSES = {
    "ecological model": "ecological.model:EcologicalModel",
    "ecological results": "ecological.results:EcologicalResults",
    "king model": "ecological.frontend.king:EcologicalInference",
    "king results": "ecological.frontend.king:EcologicalInferenceResults",
    "rxc model": "ecological.frontend.rosen:EcologicalInferenceRxC",
    "rxc results": "ecological.frontend.rosen:EcologicalInferenceRxCResults",
    "contextual model": "ecological.frontend.contextual:EcologicalInferenceContextual",
    "contextual results": "ecological.frontend.contextual:EcologicalInferenceContextualResults",
    "iterative model": "ecological.frontend.iterative:EcologicalInferenceIterative",
    "iterative results": "ecological.frontend.iterative:EcologicalInferenceIterativeResults",
    "adjusted results": "ecological.adjusted:AdjustedResults",
    "box-cox model": "regression.boxcox.model:BoxCoxScaledOLS",
    "box-cox results": "regression.boxcox.results:BoxCoxScaledOLSResults",
    "binomial model": "regression.binomial.model:OverdispersedBinomial",
    "binomial results": "regression.binomial.results:OverdispersedBinomialResults",
    "regression predictor": "regression.model:Predictor",
    "box-cox predictor": "regression.boxcox.model:BoxCoxPredictor",
    "screen model": "screening.model:Screen",
    "screen results": "screening.results:ScreenResults",
    "forensics results": "screening.forensics.results:ForensicsResults",
    "components": "base.average.components:Components",
    "statsmodels components": "base.average.components:StatsmodelsComponents",
    "average predictor": "base.average.components:AveragePredictor",
    "ecological average": "averaging.ecological:EcologicalAverage",
    "box-cox average": "averaging.regression:BoxCoxAverage",
    "bic average": "averaging.regression:BICAverage",
    "subset average": "regression.boxcox.average:SubsetAverage",
    "fits": "batch.fits:Fits",
}
_KINDS = {f"sm_ei.{path}": kind for kind, path in _CLASSES.items()}
_BUILTIN_ATTRIBUTES: dict[type, set[str]] = {}


class Saveable:
    """An object that pickles in the saved format, with any subclass and attributes of the user's."""

    def _set_up(self, *arguments: Any, **options: Any) -> None:
        """Set every attribute. Unlike ``__init__``, users' subclasses keep its signature."""
        raise NotImplementedError

    def _get_state(self) -> State:
        raise NotImplementedError

    def _restore(self, state: State) -> None:
        raise NotImplementedError

    def _get_user_attributes(self) -> State:
        """Return the attributes that a user added, which ``_restore`` would not set."""
        cls = type(self)
        if cls not in _BUILTIN_ATTRIBUTES:
            blank = cls.__new__(cls)
            blank._restore(self._get_state())
            _BUILTIN_ATTRIBUTES[cls] = {*vars(blank), "_cache"}  # which statsmodels adds later
        return {
            name: value
            for name, value in vars(self).items()
            if name not in _BUILTIN_ATTRIBUTES[cls]
            and not isinstance(getattr(cls, name, None), cached_property)
        }

    def _copy_with(self, *arguments: Any, **options: Any) -> Self:
        """Call ``_set_up`` on a new instance of this class that has the user's attributes."""
        other = type(self).__new__(type(self))
        vars(other).update(self._get_user_attributes())
        other._set_up(*arguments, **options)
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        saved, content = serialize(self), io.BytesIO()
        _FilePickler(content, 4).dump(saved)
        return restore, (build_envelope(saved["format"], saved["kind"], content.getvalue()),)

    def __copy__(self) -> Self:
        return restore(serialize(self))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return restore(copy.deepcopy(serialize(self), memo))

    def save(self, fname: FileName | IO[bytes]) -> None:
        """Save to a path or an open binary file, in a form that every later release opens.

        Parameters
        ----------
        fname : path or binary file
            Where to write.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000().drop("Palm Beach")
        >>> model = sm_ei.boxcox_ols("buchanan ~ lpop + lhisp", florida, total="n")
        >>> model.save("model.pickle")
        >>> sm_ei.load("model.pickle").formula
        'buchanan ~ lpop + lhisp'
        """
        content = pickle.dumps(self, 4)
        if isinstance(fname, str | os.PathLike):
            write_atomically(fname, content)
        else:
            fname.write(content)

    @staticmethod
    def load(fname: FileName | IO[bytes], trusted: bool = False) -> Any:
        """Open what ``save`` wrote. It runs no code from the file unless ``trusted``.

        Parameters
        ----------
        fname : path or binary file
            What to read.
        trusted : bool
            Also open what could run code, such as your own subclasses. Only for files that you
            trust.

        Returns
        -------
        object
            The model, fit, average or ``Fits`` that was saved.

        Raises
        ------
        SavedResultError
            If the file is damaged, is not sm_ei's, or could run code and is not ``trusted``.

        Examples
        --------
        >>> import sm_ei
        >>> florida = sm_ei.datasets.load_florida_2000()
        >>> sm_ei.boxcox_ols("buchanan ~ lhisp", florida, total="n").fit().save("fit.pickle")
        >>> sm_ei.load("fit.pickle").nobs
        67
        """
        check_flag(trusted, "trusted")
        content = Path(fname).read_bytes() if isinstance(fname, str | os.PathLike) else fname.read()
        token = TRUST.set(bool(trusted))
        try:
            extra_globals = {("sm_ei.saved", "restore"): _DeferredState}
            loaded = pickle.loads(content) if trusted else loads_data(content, extra_globals)
            loaded = restore(loaded) if isinstance(loaded, _DeferredState) else loaded
        except UnsafePickleError as name:
            raise SavedResultError(
                f"{fname} is damaged or holds more than an sm_ei result's data ({name}), so opening "
                f"it could run code. {TRUST_ADVICE}",
                code="untrusted_code",
            ) from None
        except SavedResultError, Warning:
            raise
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise SavedResultError(
                f"{fname} is truncated or damaged, or was not written by sm_ei's save ({error}).",
                code="corrupt_file",
            ) from error
        finally:
            TRUST.reset(token)
        if not isinstance(loaded, Saveable):
            raise SavedResultError(f"{fname} holds a {type(loaded).__name__}, not an sm_ei result.")
        return loaded


load = Saveable.load


class _DeferredState(dict[str, Any]):
    """The argument of ``restore``, held until an untrusted pickle can no longer touch the result."""


class _Extension(tuple[type | None, State]):
    """A user's subclass, if any, and attributes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)


class _FilePickler(pickle.Pickler):
    """Pickles a user's extension separately, so that the rest of the file loads without it."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _Extension):
            return dict, (as_state(UserObject.from_value(value)),)
        return NotImplemented


def serialize(value: Saveable) -> State:
    """Return the versioned dictionary that ``restore`` takes."""
    class_paths = [f"{cls.__module__}:{cls.__qualname__}" for cls in type(value).__mro__]
    kind = next(_KINDS[path] for path in class_paths if path in _KINDS)
    saved = {"format": FORMAT_VERSION, "kind": kind, "state": value._get_state()}
    subclass = None if class_paths[0] in _KINDS else type(value)
    extension = _Extension((subclass, value._get_user_attributes()))
    return saved | {"extension": extension} if any(extension) else saved


def restore(saved: State) -> Any:
    """Rebuild an object from its saved dictionary, or from the envelope that holds it."""
    if is_envelope(saved):
        content = read_envelope(saved)
        saved = loads_data(content, {}) if TRUST.get() is False else pickle.loads(content)
    kind, state = migrate(saved)
    if kind not in _CLASSES:
        raise SavedResultError(f"This release has no {kind!r}. Upgrade sm_ei to open it.")
    subclass, attributes = _load_extension(saved.get("extension", (None, {})), kind)
    cls = subclass or pkgutil.resolve_name(f"sm_ei.{_CLASSES[kind]}")
    restored = cls.__new__(cls)
    restored._restore(state)
    vars(restored).update(attributes)
    return restored


def _load_extension(extension: Any, kind: str) -> tuple[Any, State]:
    """Return the user's subclass and attributes, or warn and omit them if they cannot be loaded."""
    if not isinstance(extension, dict):
        return extension
    try:
        return UserObject.from_state(extension).open("its subclass or added attributes")
    except SavedResultError as error:
        message = f"The saved {kind} opens as sm_ei's own class, with all its numbers. {error}"
        warn(Notice("extension_not_loaded", message))
        return None, {}
