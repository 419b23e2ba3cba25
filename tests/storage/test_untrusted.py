"""``load`` runs nothing from a file unless it is trusted. The payloads here only make a marker file."""

import builtins
import copy
import io
import math
import pickle
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy import log
from scipy import special

import sm_ei
from sm_ei.storage import restore, serialize, user_objects
from sm_ei.storage.envelope import build_envelope
from sm_ei.storage.unpickling import UnsafePickleError, loads_data
from tests.cases import MODELS, make_clean_table

TABLE = make_clean_table(30)
NAMES = {"np": np, "log": log, "special": special, "k": 2.0, "cuts": np.array([0.0, 1.0])}


def save_and_load(results, **options):
    file = io.BytesIO()
    results.save(file)
    return sm_ei.load(io.BytesIO(file.getvalue()), **options)


@dataclass
class Call:
    """Unpickles as a call."""

    function: object
    argument: object

    def __reduce__(self):
        return self.function, (self.argument,)


def load_edited(results, modify_problem, **options):
    """Load ``results`` from a file whose regression problem ``modify_problem`` has changed."""
    saved = copy.deepcopy(serialize(results))
    modify_problem(saved["state"]["model"]["state"]["problem"])
    return sm_ei.load(io.BytesIO(pickle.dumps(Call(restore, saved))), **options)


def fit_boxcox(terms, **names):
    return smf.boxcox_ols(f"t ~ {terms}", TABLE, "n", 0.5, eval_env=NAMES | names).fit()


def test_load_rejects_a_pickle_that_calls_a_function(tmp_path):
    (tmp_path / "fit.pkl").write_bytes(pickle.dumps(Call(Path.touch, tmp_path / "ran")))
    for load in (sm_ei.load, sm_ei.Fits.load):
        with pytest.raises(sm_ei.SavedResultError, match="trusted=True"):
            load(tmp_path / "fit.pkl")
    assert not (tmp_path / "ran").exists()


def test_load_rejects_object_arrays():
    with pytest.raises(sm_ei.SavedResultError, match="object"):
        sm_ei.load(io.BytesIO(pickle.dumps(np.array([None]))))


@pytest.mark.parametrize("model", ["king", "rxc", "boxcox", "binomial, williams"])
def test_common_formulas_load_without_trust(model):
    case = MODELS[model]
    terms = (
        'np.log(Q("income")) + I(k * log(n) > 14 + cuts[0]) + center(special.expit(z)) + C(region)'
    )
    fit = case.build(TABLE, terms, eval_env=NAMES).fit(**{"draws": 0} if case.ecological else {})
    np.testing.assert_array_equal(save_and_load(fit).predict(TABLE), fit.predict(TABLE))


def test_user_function_needs_trust_only_to_predict():
    fit = fit_boxcox("custom(z)", custom=lambda z: np.tanh(z))
    untrusted = save_and_load(fit)
    assert str(untrusted.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(untrusted.outlier_test(), fit.outlier_test())
    for results in (
        untrusted,
        copy.deepcopy(untrusted),
        pickle.loads(pickle.dumps(untrusted)),
        save_and_load(untrusted),
    ):
        with pytest.raises(sm_ei.SavedResultError, match=r"'custom'.*trusted=True"):
            results.predict(TABLE)
    pd.testing.assert_series_equal(
        save_and_load(untrusted, trusted=True).predict(TABLE), fit.predict(TABLE)
    )


@pytest.mark.parametrize(
    "code",
    [
        "I(z + len([open(PATH, 'w').close()]) - 1)",
        "I(z + len([np.savetxt(PATH, z)]) - 1)",
        "I(z + len([z.to_csv(PATH)]) - 1)",
        "I(z + len([__import__('pathlib').Path(PATH).touch()]) - 1)",
    ],
)
def test_formula_text_is_not_run_without_trust(code, tmp_path):
    fit, marker = fit_boxcox("np.positive(z)"), tmp_path / "ran"

    def modify_problem(problem):
        problem["design"]["formula"] = code.replace("PATH", repr(str(marker)))

    with pytest.raises(sm_ei.SavedResultError, match="trusted=True"):
        load_edited(fit, modify_problem).predict(TABLE)
    assert not marker.exists()
    load_edited(fit, modify_problem, trusted=True).predict(TABLE)
    assert marker.exists()


def test_bytecode_of_another_python_is_not_loaded(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(user_objects, "_get_python_version", lambda: "3.9")
        content = pickle.dumps(fit_boxcox("custom(z)", custom=lambda z: np.tanh(z)))
    for fit in (sm_ei.load(io.BytesIO(content), trusted=True), pickle.loads(content)):
        with pytest.raises(sm_ei.SavedResultError, match=r"Python 3\.9"):
            fit.predict(TABLE)


@pytest.mark.parametrize("crashes", [False, True])
def test_bytecode_of_unknown_python_is_tried_in_a_subprocess(crashes):
    fit = fit_boxcox("custom(z)", custom=lambda z: np.tanh(z))

    def modify_problem(problem):
        user_object = problem["rows"]["scope"]["values"]["custom"]
        user_object["python"] = None
        if crashes:
            user_object |= vars(
                user_objects.UserObject.from_value(lambda z: __import__("os")._exit(139))
            )
            user_object["python"] = None

    loaded = load_edited(fit, modify_problem, trusted=True)
    if crashes:
        with pytest.raises(sm_ei.SavedResultError, match="Python"):
            loaded.predict(TABLE)
    else:
        pd.testing.assert_series_equal(loaded.predict(TABLE), fit.predict(TABLE))


def test_statsmodels_fits_in_an_average_need_trust():
    average = sm_ei.bma([smf.ols(f"t ~ {terms}", TABLE).fit() for terms in ("n", "n + np.abs(z)")])
    assert str(save_and_load(average).summary()) == str(average.summary())
    with pytest.raises(sm_ei.SavedResultError, match="trusted=True"):
        save_and_load(average).predict(TABLE)
    np.testing.assert_allclose(
        save_and_load(average, trusted=True).predict(TABLE), average.predict(TABLE)
    )


@dataclass
class Reduction:
    """Pickles as the given value of ``__reduce__``."""

    parts: tuple

    def __reduce__(self):
        return self.parts


@pytest.mark.parametrize(
    "parts",
    [
        (np.dtype, ("i8", False, True), (3, "<", None, None, None, -1, -1, 63)),
        (np.dtype, ("i8", False, True), (3, "<", None, ("a",), {"a": (np.dtype(int), 0)}, 8, 1, 0)),
        (complex, (1, 2), {"real": 3}),
        (tuple, ([complex],)),
    ],
)
def test_unpickler_rejects_forged_state_and_uncalled_globals(parts):
    with pytest.raises(UnsafePickleError):
        loads_data(pickle.dumps(Reduction(parts)), {})


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u8", ">i4", "f8", "c16", "U3", "S2", "M8[D]", "m8[5s]"]
)
def test_unpickler_reads_arrays_as_pickle_does(dtype, protocol):
    array = np.arange(24).astype(dtype).reshape(2, 3, 4)
    for value in (
        array,
        array.T,
        array.transpose(1, 0, 2),
        array[:0],
        array[:, ::2],
        array[1, 1, 1],
    ):
        loaded = loads_data(pickle.dumps(value, protocol), {})
        np.testing.assert_array_equal(loaded, value)
        assert loaded.dtype == value.dtype.newbyteorder("=")


@pytest.mark.parametrize("is_nested", [False, True])
def test_envelope_contents_are_restricted_too(is_nested, tmp_path):
    saved = build_envelope(8, "fits", pickle.dumps(Call(Path.touch, tmp_path / "ran")))
    if is_nested:
        saved = {"format": 7, "kind": "fits", "state": {"results": [["a", saved]]}}
    with pytest.raises(sm_ei.SavedResultError, match="trusted=True"):
        sm_ei.load(io.BytesIO(pickle.dumps(Call(restore, saved))))
    assert not (tmp_path / "ran").exists()


def test_load_rejects_a_truthy_trusted():
    with pytest.raises(ValueError, match="trusted"):
        save_and_load(fit_boxcox("z"), trusted="no")


def forbid_eval(patch):
    """pytest's Failed is no Exception, so the code under test cannot catch it."""
    patch.setattr(patsy.EvalEnvironment, "eval", lambda *_, **__: pytest.fail("patsy ran eval"))


@pytest.mark.parametrize(
    "terms",
    [
        "z * region + I(z ** 2) - 1",
        "C(region, Treatment('west')):z + C(income > 22000, Sum)",
        "C(region, levels=['west', 'north', 'south']) + I((z > 0) & ~(region == 'west'))",
        "standardize(np.log(income), ddof=1) + center(center(z) ** 2) + scale(a)",
        "bs(z, df=4) + cr(income, df=3, constraints='center')",
        "te(cr(z, df=3), cc(a, df=3), constraints='center')",
        "np.where(z > 0, -z, np.pi) + np.clip(z, -1, 1) + abs(a - b) + I(math.log(k) * b // 7 % 5)",
        "z.clip(lower=0) + region.isin(['west']).astype(float) + C(pd.cut(z, [-9, 0.5, 9]))",
    ],
)
def test_interpreter_predicts_as_patsy_does(terms, monkeypatch):
    fit = fit_boxcox(terms, math=math, pd=pd)
    expected = fit.predict(TABLE[3:9])
    forbid_eval(monkeypatch)
    np.testing.assert_array_equal(save_and_load(fit).predict(TABLE[3:9]), expected)
    fit.remove_data()
    np.testing.assert_allclose(save_and_load(fit).predict(TABLE[3:9]), expected, 1e-12)


@pytest.mark.slow
def test_untrusted_regression_never_reaches_eval(monkeypatch, tmp_path):
    fit = fit_boxcox("center(np.log(income)) + C(region) + z")

    def exercise_results(results):
        results.model.fit().get_prediction(TABLE).summary_frame()
        results.model.select().predict(TABLE)
        results.model.average_subsets().predict(TABLE)
        results.ols.t_test_pairwise("C(region)")
        results.t_test_pairwise("C(region)")
        results.outlier_test()
        for _ in range(2):
            sm_ei.fit_many({"a": results.model}, folder=tmp_path, rng=0)["a"].predict(TABLE)
        return results.first_difference({"income": 100})

    expected = exercise_results(fit)
    forbid_eval(monkeypatch)
    loaded = save_and_load(fit)
    for clone in (copy.copy, copy.deepcopy, save_and_load, lambda x: pickle.loads(pickle.dumps(x))):
        pd.testing.assert_frame_equal(exercise_results(clone(loaded)), expected)
    old = sm_ei.load(Path(__file__).with_name("fixtures") / "format_1_boxcox.pkl")
    assert old.predict(TABLE).notna().all()


def test_untrusted_ecological_fit_never_reaches_eval(monkeypatch):
    fit = smf.ei("I(t + u) ~ I(a + b) | center(z)", TABLE, "n").fit(draws=0, rng=0)
    expected = fit.predict(TABLE)
    forbid_eval(monkeypatch)
    refitted = save_and_load(fit).model.fit(draws=0, rng=0)
    np.testing.assert_allclose(refitted.predict(TABLE), expected)


def test_untrusted_model_stays_untrusted_in_a_worker():
    model = save_and_load(fit_boxcox("z + I(z.cumsum())")).model
    fits = sm_ei.fit_many({"a": model}, n_jobs=2)
    with pytest.raises(sm_ei.SavedResultError, match="cumsum"):
        fits["a"].predict(TABLE)


LEAVES = [
    "z",
    "2",
    "k",
    "np",
    "log",
    "sentinel_function",
    "'sentinel_function'",
    "Q('sentinel_function')",
    "__builtins__",
]
TEMPLATES = [
    *("({} + {})", "({} > {})", "[{}, {}]", "({})[{}]", "({})({})", "({} if z is z else {})"),
    *("np.log({})", "log({})", "center({})", "C({}, {})", "max([{}], key={})", "Q({})"),
    *(
        "Q('z', name={})",
        "I(**{{'x': {}}})",
        "I(*[{}])",
        "sentinel_function({})",
        "np.sentinel_function({})",
    ),
    *(
        "({}).sentinel_function({})",
        "({}).sentinel_function",
        "z.where({}, {})",
        "z.apply({})",
        "z.agg({})",
    ),
    *("(lambda: {})()", "[{} for _ in [1]]", "(y := {})", "f'{{{}}}'", "eval({})", "z.pipe({})"),
]
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(str.format, st.sampled_from(TEMPLATES), inner, inner),
    max_leaves=6,
)
BASE_FIT = fit_boxcox("I(np.positive(z) * k + log(n))")


@pytest.mark.slow
@settings(max_examples=300)
@given(EXPRESSIONS, st.booleans())
@example("sentinel_function(z)", True)
@example("Q('z', name=sentinel_function(z))", False)
def test_generated_formulas_call_only_allowed_functions(code, has_sentinel_column):
    calls = []

    def modify_problem(problem):
        problem["design"]["formula"] = f"I({code})"
        if has_sentinel_column:
            columns = problem["rows"]["columns"]
            columns.append(columns[0] | {"name": "sentinel_function"})

    loaded = load_edited(BASE_FIT, modify_problem)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        forbid_eval(patch)
        for owner in (builtins, np, pd.Series):
            patch.setattr(
                owner, "sentinel_function", lambda *_, **__: calls.append(code), raising=False
            )
        for call in (
            lambda: loaded.predict(TABLE.assign(sentinel_function=1.0)),
            lambda: loaded.model.rows.evaluate(code),
        ):
            with suppress(Exception):  # most generated formulas are refused, or make no sense
                call()
    assert not calls
