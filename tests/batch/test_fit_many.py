import os
import pickle
import subprocess
import sys
import threading
import warnings
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from dask.distributed import Client, LocalCluster

import sm_ei
from sm_ei.data.digest import compute_digest
from sm_ei.ecological.models.king.backend import KingBackend
from tests.notices import expect_error, expect_warning

DATA = sm_ei.simulate_2x2(50, rng=0).data


def build_models():
    return {z: smf.ei(f"t ~ x | {z}", DATA, total="n") for z in ("1", "z", "np.exp(z)")}


@pytest.fixture(scope="module")
def serial_fits():
    return sm_ei.fit_many(build_models(), rng=1, draws=200)


def test_fit_many_in_parallel_matches_serial(serial_fits):
    parallel = sm_ei.fit_many(build_models(), n_jobs=2, rng=1, draws=200)
    pd.testing.assert_frame_equal(parallel.estimates(), serial_fits.estimates(), check_exact=True)
    pd.testing.assert_frame_equal(
        parallel.bma().draws(), serial_fits.bma().draws(), check_exact=True
    )
    np.testing.assert_array_equal(
        parallel["np.exp(z)"].predict(DATA), serial_fits["np.exp(z)"].predict(DATA)
    )


@pytest.mark.slow
def test_cloudpickle_refers_to_restore_by_name_in_a_new_process():
    """Otherwise no model can be sent to a worker. Other tests may have imported ``sm_ei.saved``."""
    script = "import cloudpickle, sm_ei; cloudpickle.dumps(sm_ei.Fits({}, {}, 0))"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_fit_many_derives_each_seed_from_the_name(serial_fits):
    single = sm_ei.fit_many({"z": build_models()["z"]}, rng=1, draws=200)
    pd.testing.assert_frame_equal(single["z"].draws(), serial_fits["z"].draws())
    assert len({fit.seed for fit in serial_fits.values()}) == 3


def test_fits_estimates_stack_by_model_after_pickling(serial_fits):
    table = pickle.loads(pickle.dumps(serial_fits)).estimates(counts=True)
    assert table.index.names == ["model", "group", "outcome"]
    pd.testing.assert_frame_equal(table.loc["z"], serial_fits["z"].estimates(counts=True))


@pytest.mark.slow
def test_fit_many_isolates_a_failure(serial_fits):
    with expect_warning("fits_failed", sm_ei.FitFailedWarning):
        fits = sm_ei.fit_many(
            {"bad": lambda: smf.ei("t ~ y", DATA, "n")} | build_models(), rng=1, draws=200
        )
    assert "'y'" in fits.failures["bad"] and "bad" not in fits
    pd.testing.assert_frame_equal(fits.estimates(), serial_fits.estimates())
    assert "FAILED" in str(fits.summary())
    for average in (fits.bma(), fits.bma().with_prior([1, 2, 3])):
        assert "Left out 'bad'" in str(average.summary())


@pytest.mark.slow
def test_fit_many_survives_a_killed_worker(serial_fits):
    fatal = SimpleNamespace(fit=lambda draws: os._exit(1))
    with pytest.warns(sm_ei.FitFailedWarning, match="'fatal'"):
        fits = sm_ei.fit_many({"fatal": fatal} | build_models(), n_jobs=2, rng=1, draws=200)
    pd.testing.assert_frame_equal(fits.estimates(), serial_fits.estimates())


def test_fit_many_relays_worker_warnings():
    x = np.linspace(0.1, 0.9, 30)
    with expect_warning("not_converged", sm_ei.ConvergenceWarning) as notices:
        sm_ei.fit_many(
            {"exact": sm_ei.EcologicalInference(0.2 + 0.5 * x, x, 100)}, n_jobs=2, draws=0
        )
    assert notices[0].fields["models"] == ["exact"]


@pytest.mark.slow
def test_fit_many_on_dask_survives_a_killed_worker(serial_fits, tmp_path):
    def exit_on_first_call(rng, draws):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return smf.ei("t ~ x | z", DATA, total="n").fit(draws, rng)

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # dask warns when it loses a worker
        with (
            LocalCluster(**options) as cluster,
            Client(cluster),
            joblib.parallel_config(backend="dask"),
        ):
            fits = sm_ei.fit_many(
                build_models() | {"z": SimpleNamespace(fit=exit_on_first_call)}, rng=1, draws=200
            )
    assert (tmp_path / "died").exists()
    pd.testing.assert_frame_equal(fits.estimates(), serial_fits.estimates(), check_exact=True)


@pytest.mark.slow
def test_fit_many_resumes_a_killed_run(serial_fits, tmp_path, monkeypatch):
    script = f"""
import os, sm_ei
data = sm_ei.simulate_2x2(50, rng=0).data
class Fatal:
    def fit(self, **options): os._exit(9)
models = {{z: sm_ei.ei(f"t ~ x | {{z}}", data, total="n") for z in ("1", "z")}}
sm_ei.fit_many(models | {{"last": Fatal()}}, rng=1, draws=200, folder={str(tmp_path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    fitted, fit = [], KingBackend.estimate
    monkeypatch.setattr(
        KingBackend,
        "estimate",
        lambda self, *arguments: fitted.append(self.problem.formula) or fit(self, *arguments),
    )
    resumed = sm_ei.fit_many(build_models(), rng=1, draws=200, folder=tmp_path)
    assert fitted == ["t ~ x | np.exp(z)"]
    pd.testing.assert_frame_equal(resumed.estimates(), serial_fits.estimates(), check_exact=True)


@pytest.mark.slow
def test_checkpoint_is_reused_only_for_identical_inputs(tmp_path):
    def count_checkpoints_after_fit(data=DATA, prior=None, draws=0, **options):
        sm_ei.fit_many(
            {"a": smf.ei("t ~ x", data, "n", prior=prior)},
            folder=tmp_path,
            draws=draws,
            **options,
        )
        return len(list(tmp_path.glob("*.pkl")))

    assert [count_checkpoints_after_fit(), count_checkpoints_after_fit(DATA.copy())] == [1, 1]
    assert count_checkpoints_after_fit(DATA.assign(t=DATA["t"].mask(DATA.index == 3, 0.5))) == 2
    assert [
        count_checkpoints_after_fit(prior=sm_ei.KingPrior(0.4)),
        count_checkpoints_after_fit(draws=100),
        count_checkpoints_after_fit(rng=7),
    ] == [3, 4, 5]
    for path in tmp_path.glob("*.pkl"):
        path.write_bytes(b"damaged")
    with expect_warning("checkpoint_damaged"):
        assert count_checkpoints_after_fit() == 5
    assert sum(path.stat().st_size > 100 for path in tmp_path.glob("*.pkl")) == 1


def test_fit_many_refits_a_checkpoint_with_damaged_numbers(tmp_path):
    batch = {"a": smf.boxcox_ols("t ~ x", DATA, "n", 0.5)}
    expected = sm_ei.fit_many(batch, folder=tmp_path)["a"].params
    (path,) = tmp_path.glob("*.pkl")
    path.write_bytes(path.read_bytes().replace(expected.to_numpy().tobytes(), bytes(16)))
    with expect_warning("checkpoint_damaged") as notices:
        assert sm_ei.fit_many(batch, folder=tmp_path)["a"].params.equals(expected)
    assert notices[0].fields["models"] == ["a"]
    assert sm_ei.load(path).params.equals(expected)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: b"\xff\x00",
        lambda content: content[:-1],
        lambda content: content[:20],
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    ],
)
def test_fit_many_rejects_a_damaged_seed_file(damage, tmp_path):
    batch, path = {"a": smf.boxcox_ols("t ~ x", DATA, "n", 0.5)}, tmp_path / "seed.txt"
    seed = sm_ei.fit_many(batch, folder=tmp_path).seed
    path.write_bytes(damage(path.read_bytes()))
    with expect_error("corrupt_seed_file", sm_ei.SavedResultError):
        sm_ei.fit_many(batch, folder=tmp_path)
    assert sm_ei.fit_many(batch, rng=seed, folder=tmp_path).seed == seed


def test_fit_many_reads_a_seed_file_without_checksum(tmp_path):
    (tmp_path / "seed.txt").write_text("123")
    assert sm_ei.fit_many([smf.boxcox_ols("t ~ x", DATA, "n", 0.5)], folder=tmp_path).seed == 123


@pytest.mark.slow
def test_checkpoints_differ_by_model_option(tmp_path):
    data = DATA.assign(a=DATA["t"] / 2, b=DATA["t"] / 3, c=DATA["t"] / 6, x=DATA["x"] / 2)
    variants = [
        {},
        {"regions": DATA.index % 2},
        {"regions": DATA.index // 25},
        {"zeros": [("x", "c")]},
        {"zeros": [("x", "b")]},
        {"seats": 2},
        {"kind": "turnout"},
        {"abstain": "rest"},
        {"transition": True},
        {"model": "rosen"},
        {"prior": sm_ei.ContextualPrior(share=0.5)},
    ]
    for options in variants:
        model = smf.ei("a + b + c ~ x", data, "n", **options)
        sm_ei.fit_many({"a": model}, folder=tmp_path, draws=0)
    assert len(list(tmp_path.glob("*.pkl"))) == len(variants)


def test_fit_many_shows_progress_on_request(capsys):
    fits = sm_ei.fit_many([smf.ols("t ~ x", DATA)], progress=True)
    assert "1/1" in capsys.readouterr().err and list(fits.estimates().loc["t ~ x"].index) == [
        "Intercept",
        "x",
    ]


@pytest.mark.slow
def test_fit_many_attributes_warnings_to_models_on_threads():
    table = DATA.assign(g=DATA.index % 2, y=DATA["n"] // 3)
    separated = table.assign(y=table["y"] * table["g"])
    batch = {
        k: sm_ei.overdispersed_binomial("y ~ g", table if k % 2 else separated, "n")
        for k in range(24)
    }
    with pytest.warns(sm_ei.ConvergenceWarning) as caught, joblib.parallel_config("threading"):
        sm_ei.fit_many(batch, n_jobs=np.int64(3))
    assert [entry.message.notice.fields["models"] for entry in caught] == [
        [k] for k in range(0, 24, 2)
    ]


def test_checkpoint_fit_can_call_user_functions(tmp_path):
    model = smf.ei("t ~ x | custom(z)", DATA, "n", eval_env={"custom": lambda z: z**3})
    first, restored = (
        sm_ei.fit_many({"a": model}, folder=tmp_path, draws=0)["a"] for _ in range(2)
    )
    pd.testing.assert_series_equal(restored.predict(DATA), first.predict(DATA))


@pytest.mark.parametrize(
    "container",
    [
        pl.Series,
        pa.array,
        pd.Categorical,
        pd.DataFrame,
        set,
        lambda labels: pa.chunked_array([labels]),
        lambda labels: pa.table({"a": labels}),
        lambda labels: pl.DataFrame({"a": labels}),
        lambda labels: {"scope": labels},
        lambda labels: SimpleNamespace(labels=np.array(labels)),
    ],
)
def test_digest_depends_on_values_not_addresses(container):
    labels = list(range(2000))
    first, identical, changed = map(
        container, [labels, labels, [*labels[:1000], -1, *labels[1001:]]]
    )
    assert compute_digest(first) == compute_digest(identical) != compute_digest(changed)


def test_checkpoint_depends_on_cluster_labels(tmp_path):
    model, labels = smf.boxcox_ols("t ~ x", DATA, "n", 0.5), np.arange(50) // 5
    for middle in (4, 0, 4):
        labels[20:30] = middle
        options = {"cov_type": "cluster", "cov_kwds": {"groups": pl.Series(labels.tolist())}}
        fit = sm_ei.fit_many({"a": model}, folder=tmp_path, **options)["a"]
        pd.testing.assert_series_equal(fit.bse, model.fit(**options).bse)
    assert len(list(tmp_path.glob("*.pkl"))) == 2


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_fit_many_resolves_factory_formulas_with_workers(backend):
    batch = {"a": lambda: smf.boxcox_ols("t ~ np.log(x)", DATA, "n", 0.5)}
    with joblib.parallel_config(backend, n_jobs=2):
        fits = sm_ei.fit_many(batch | {"process": SimpleNamespace(fit=lambda: os.getpid())})
    pd.testing.assert_series_equal(fits["a"].params, batch["a"]().fit().params)
    assert fits["process"] != os.getpid()


def test_fit_many_returns_a_fit_that_cannot_be_checkpointed(tmp_path):
    lock = threading.Lock()
    names = {"custom": lambda x: lock and x}
    batch = {
        x: smf.boxcox_ols(f"t ~ {x}", DATA, "n", 0.5, eval_env=names) for x in ("custom(x)", "x")
    }
    with expect_warning("checkpoint_not_saved") as notices:
        fits = sm_ei.fit_many(batch, folder=tmp_path)
    assert notices[0].fields["models"] == ["custom(x)"]
    np.testing.assert_allclose(fits["custom(x)"].params, fits["x"].params)
    assert len(list(tmp_path.glob("*.pkl"))) == 1


@pytest.mark.filterwarnings("ignore")
def test_summary_marks_statsmodels_fit_whose_optimizer_failed():
    model = smf.negativebinomial("n ~ x", DATA)
    fits = sm_ei.fit_many({"a": model}, maxiter=1, disp=False)
    assert fits.summary().tables[0].cells[1] == ["a", "NOT converged"]
