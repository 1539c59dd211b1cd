"""Fitting HMMs to data as users hold it: its forms, its kinds, and its awkward scales."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.estimators import choose_hmm, count_hmm, fit_hmm
from hybrid_jax.estimators.hmm import em
from hybrid_jax.estimators.hmm.packing import pack
from hybrid_jax.structures.hmm.sequences import read
from tests.enumeration import close

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
FRAMES = 600  # with two columns wherever that will do, so that the fits share a compilation
PATH = np.arange(FRAMES) // 25 % 2
NOISE = RNG.normal(size=(FRAMES, 2))
READINGS = 6 * PATH[:, None] + NOISE
SYMBOLS = 2 * PATH + RNG.integers(2, size=FRAMES)
TABLE = pd.DataFrame(
    {
        "level": 1.7e9 + READINGS[:, 0],
        "calls": pd.array(RNG.poisson(1 + 9 * PATH), "Int64"),
        "open": pd.array(RNG.random(FRAMES) < 0.1 + 0.8 * PATH, "boolean"),
        "sky": pd.Categorical(np.array(["sun", "haze", "rain", "hail"])[SYMBOLS]),
    }
).mask(RNG.random((FRAMES, 4)) < 0.1)


def agreement(states):
    return max(np.mean(states == PATH), np.mean(states != PATH))


@pytest.fixture(scope="module")
def mixed():
    return fit_hmm(KEY, TABLE, 2, emissions={"calls": "poisson"})


def test_a_column_of_integers_is_one_sequence():
    hmm, totals = fit_hmm(KEY, SYMBOLS[:, None], 2)
    assert np.diagonal(hmm.transitions).min() > 0.9
    assert totals[-1] == fit_hmm(KEY, SYMBOLS, 2).log_likelihoods[-1]
    assert agreement(hmm.predict(SYMBOLS[:, None])) == 1


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.ones((9, 2), int), {}, "2 columns, or sequences.*emissions='poisson'.*list"),
        (np.ones((9, 2), bool), {}, "emissions='bernoulli'"),
        (np.ones((9, 2), int), {"emissions": "categorical"}, r"\['categorical'\] \* 2"),
        (np.ones((9, 2), int), {"lengths": [4, 5]}, "emissions='poisson'"),
        ([[0], [1], [1]], {}, r"rows of one sequence.*np.array\(x\)"),
        (READINGS.tolist(), {}, "rows of one sequence"),
        (SYMBOLS, {"components": 2}, "components is for emissions='gaussian'"),
        (SYMBOLS + 10**9, {}, "large for a symbol"),
        (SYMBOLS - 1, {}, "holds -1"),
        (READINGS, {"emissions": "poisson"}, "Row 0 of column 0.*whole numbers"),
        (SYMBOLS, {"emissions": "bernoulli"}, "Row 25 .*0 or 1"),
        (READINGS, {"emissions": "gausian"}, "Did you mean 'gaussian'"),
        (READINGS, {"lengths": [300, 200]}, "add up to 500, but there are 600 rows"),
        (READINGS * [1, np.inf], {}, "column 1.*not finite"),
        (READINGS * [1, np.nan], {}, "Column 1 has no values"),
        (READINGS * 1e30, {}, "Change its unit"),
        ([READINGS, READINGS[:, :1]], {}, r"Sequence 1 has shape \(600, 1\)"),
        (READINGS, {"restarts": 0}, "restarts must be"),
        (TABLE, {}, "'calls' holds integers.*emissions={'calls': 'poisson'}"),
        (TABLE, {"emissions": {"call": "poisson"}}, "Did you mean 'calls'"),
        (TABLE[["level"]].assign(day="Monday"), {}, "'day' holds text"),
        (TABLE[["level"]].assign(day=pd.Timestamp(0)), {}, "'day' holds datetime"),
        (TABLE["level"], {"emissions": "autoregressive"}, "Cut the sequence at its gaps"),
        ([], {}, "no frames"),
        ("ACGT", {}, "A str is not a sequence here"),
        ([[[1.0, 2.0], [3.0]]], {}, "uneven rows"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_by_name(x, options, message):
    with pytest.raises(UserError, match=message):
        fit_hmm(KEY, x, 2, **options)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
@pytest.mark.parametrize("other_column", [0, 100])
def test_twelve_distant_groups_get_a_state_each_with_its_own_variance(covariance, other_column):
    groups = np.arange(FRAMES) // 25 % 12
    x = groups[:, None] * [100, other_column] + NOISE
    variances = np.array([x[groups == k].var(0) for k in range(12)])
    for seed in range(3):
        found = fit_hmm(jax.random.key(seed), x, 12, covariance=covariance).hmm.emissions
        order = found.means[:, 0].argsort()
        spreads = np.asarray(found.covariances)[order]
        close(spreads if spreads.ndim == 2 else np.einsum("kii->ki", spreads), variances, 1e-3)


def test_a_stuck_sensor_and_a_sentinel_leave_the_other_variances_alone():
    x = np.where(PATH[:, None], [1e-3, 1] * NOISE + [20, 0], [-9999.1, 0.3])
    hmm, totals = fit_hmm(KEY, x, 2)
    stuck, moving = np.asarray(hmm.emissions.covariances)[hmm.emissions.means[:, 0].argsort()]
    np.testing.assert_allclose(moving, x[PATH == 1].var(0), rtol=1e-2)
    assert stuck[1] < 1e-10
    close(hmm.log_likelihood(x), totals[-1], 1e-3)


def test_an_offset_that_float32_cannot_hold_changes_nothing():
    plain, moved = fit_hmm(KEY, READINGS, 2), fit_hmm(KEY, READINGS + 1.7e9, 2)
    close(moved.hmm.emissions.means - 1.7e9, plain.hmm.emissions.means, 1e-3)
    close(moved.hmm.log_likelihood(READINGS + 1.7e9), plain.log_likelihoods[-1])


def test_bic_finds_the_number_of_states_with_one_compilation():
    before = em._compiled(small=True, hopeful=True)._cache_size()
    choice = choose_hmm(KEY, READINGS, range(1, 6))
    assert em._compiled(small=True, hopeful=True)._cache_size() <= before + 1
    assert len(choice.hmm.start) == 2
    expected = (1 + 2 + 8) * np.log(FRAMES) - 2 * choice.hmm.log_likelihood(READINGS)
    close([choice.bics[2], choice.hmm.bic(READINGS)], [expected] * 2)


def test_one_long_sequence_does_not_pad_the_short_ones():
    sequences = read([np.zeros(n) for n in [20] * 2000 + [10_000]], None, (1,))
    assert pack(sequences).frames.size < 1.3 * 50_000
    assert sum(values.size for _, values, _ in sequences.batches()) < 10 * 50_000


def test_a_long_sequence_is_scored_in_blocks_that_cover_it():
    x = np.random.default_rng(1).normal(size=(300_001, 1))
    hmm = hj.HMM([1.0], [[1.0]], hj.emissions.Gaussian([[0.0]], [[1.0]]))
    close(hmm.emission_scores(x), -(x**2 + np.log(2 * np.pi)) / 2)


def test_every_form_of_the_same_sequences_gives_the_same_answers():
    hmm, lengths = fit_hmm(KEY, READINGS, 2).hmm, [40, 1, 0, 23]
    listed = np.split(READINGS[:64], np.cumsum(lengths)[:-1])
    padded = np.stack([np.pad(x, ((0, 64 - len(x)), (0, 0)), constant_values=9e9) for x in listed])
    expected, kept = hmm.smooth(padded, lengths), np.arange(64) < np.c_[lengths]
    close(np.concatenate(hmm.smooth(listed)), np.asarray(expected)[kept])
    close(hmm.smooth(READINGS[:64], lengths), np.asarray(expected)[kept])
    totals = hmm.log_likelihood(padded, lengths)
    close(hmm.log_likelihood(list(map(pd.DataFrame, listed))), totals)
    close(jax.jit(lambda model, x: model.log_likelihood(x, lengths))(hmm, READINGS[:64]), totals)
    assert hmm.posterior(listed).shape == (4, 40, 2)


def test_counting_takes_its_shapes_from_the_labels():
    for x in (SYMBOLS, READINGS[:, 0]):
        batch = count_hmm(x.reshape(6, 100), PATH.reshape(6, 100), 2)
        jax.tree.map(close, batch, count_hmm(x, PATH, 2, lengths=[100] * 6))
    close(batch.transitions[0], [24 / 25, 1 / 25])


def test_a_table_of_mixed_kinds_with_gaps_is_fitted_and_read_by_name(mixed):
    hmm, totals = mixed
    assert agreement(hmm.predict(TABLE)) > 0.99
    np.testing.assert_allclose(np.sort(hmm.emissions.parts[1].rates[:, 0]), [1, 10], rtol=0.1)
    shuffled = TABLE.iloc[:, ::-1].assign(sky=TABLE["sky"].astype(object), note="unused")
    close(hmm.log_likelihood(shuffled), totals[-1])
    with pytest.raises(UserError, match="Row 0 of column 'sky' holds 'fog'"):
        hmm.predict(TABLE.assign(sky="fog"))
    with pytest.raises(UserError, match="no column 'level'"):
        hmm.predict(TABLE.drop(columns="level"))


def test_saving_keeps_every_digit_and_the_columns(mixed, tmp_path):
    mixed.hmm.save(tmp_path / "model")
    (tmp_path / "plain").touch()
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "plain").stat().st_mode
    arrays, description = mixed.hmm.to_arrays()
    rebuilt = hj.HMM.from_arrays(arrays, json.loads(json.dumps(description)))
    for copy in (hj.HMM.load(tmp_path / "model"), rebuilt):
        jax.tree.map(np.testing.assert_array_equal, copy, mixed.hmm)
    with pytest.raises(UserError, match="is an HMM, not an HSMM"):
        hj.HSMM.load(tmp_path / "model")
    (tmp_path / "model").write_bytes((tmp_path / "model").read_bytes()[:-9])
    with pytest.raises(UserError, match="Cannot read"):
        hj.HMM.load(tmp_path / "model")


def test_the_plot_has_a_panel_for_each_column_and_a_colour_for_each_state():
    figure = hj.plots.states(TABLE, PATH, labels=["$idle", "bu$y"])
    assert [axes.get_ylabel() for axes in figure.axes] == list(TABLE)
    colours = np.asarray(figure.axes[0].images[0].get_array())[0]
    assert ((colours != colours[0]).any(1) == PATH).all()


def test_the_plot_takes_a_column_of_words_with_gaps():
    figure = hj.plots.states(np.zeros(4), pd.Series(["on", None, "off", "on"]))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["off", "on"]
    assert (np.asarray(figure.axes[0].images[0].get_array())[0, :, 3] > 0).tolist() == [1, 0, 1, 1]


def test_a_seed_stands_for_its_key():
    jax.tree.map(np.testing.assert_array_equal, fit_hmm(0, READINGS, 2), fit_hmm(KEY, READINGS, 2))


def test_groups_are_refused_with_the_way_to_list_them():
    with pytest.raises(UserError, match="groups as a list"):
        fit_hmm(KEY, TABLE.groupby(PATH), 2)


def test_the_earthquakes_reach_the_published_likelihood(real_data):
    counts = pd.read_csv(real_data / "earthquakes/counts.csv")["count"]
    for seed in range(5):
        hmm, _ = fit_hmm(jax.random.key(seed), counts, 3, emissions="poisson")
        assert round(float(hmm.log_likelihood(counts)), 2) == -328.53


def test_em_goes_on_when_the_variance_floor_makes_its_first_step_lose():
    rng = np.random.default_rng(0)
    readings = np.repeat(rng.permutation(np.arange(20) % 2), 20) * 8 + rng.normal(size=400)
    hmm, _ = fit_hmm(0, np.c_[readings, np.full(400, 1.5)], states=2, min_variance=[0.01, 1.0])
    assert np.diag(hmm.transitions).min() > 0.93
