"""Networks by name, against the enumerated joint distribution."""

import io
import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from hybrid_jax.structures.networks import buckets

NAMES = list("abcdef")


def random_network(seed, directed=True):
    """Six variables of one to three states, with loops and zeros; and their joint distribution."""
    rng = np.random.default_rng(seed)
    sizes, order = rng.choice([1, 2, 2, 3, 3], 6), rng.permutation(6)
    tables, joint = {}, np.ones(sizes)
    for place, variable in enumerate(order):
        scope = [*rng.permutation(order[:place])[: rng.integers(4)], variable]
        table = rng.random(sizes[scope])
        table[..., 1:] *= rng.random(table[..., 1:].shape) > 0.25
        table /= table.sum(-1, keepdims=True) if directed else 0.1
        tables[tuple(NAMES[v] for v in scope)] = table
        joint = np.einsum(joint, range(6), table, scope, range(6))
    states = {v: [f"{v}{k}" for k in range(size)] for v, size in zip(NAMES, sizes, strict=True)}
    return hj.Network(states, tables, directed=directed), joint / joint.sum()


def given(joint, row):
    """The joint distribution with zeros wherever it contradicts the row."""
    agrees = np.zeros_like(joint)
    agrees[tuple(int(row[v][1]) if v in row else slice(None) for v in NAMES)] = 1
    return joint * agrees


def some_rows(network, seed):
    """Possible evidence, in which `b` is always observed and `a` never."""
    rng, rows = np.random.default_rng(seed), network.sample(seed, 6).to_dict("records")
    return [{v: row[v] for v in NAMES[1:] if v == "b" or rng.random() < 0.4} for row in rows]


def place(row):
    return tuple(int(state[1]) for state in dict(row).values())


@pytest.fixture(params=["together", "by pattern, in logs"])
def _way(request, monkeypatch):
    if request.param != "together":
        monkeypatch.setattr(buckets, "_WORTH_ANOTHER_PLAN", 0)
        monkeypatch.setattr(buckets, "_BLOCK", 1)
        monkeypatch.setattr(buckets, "_PLAIN", buckets._LOGS)


@pytest.mark.usefixtures("_way")
@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_every_answer_equals_enumeration(seed, directed):
    network, joint = random_network(seed, directed)
    rows = some_rows(network, seed)
    table = pd.DataFrame(rows, index=list("uvwxyz"))
    marginals, triples = network.query(evidence=table), network.joint(["e", "b", "a"], rows)
    best, best_pair = network.most_probable(None, table), network.most_probable(["d", "a"], rows)
    totals = network.probability(table)
    assert list(marginals.index) == list(best.index) == list(totals.index) == list("uvwxyz")
    for i, row in enumerate(rows):
        p = given(joint, row)
        np.testing.assert_allclose([totals.iloc[i], network.probability(row)], p.sum())
        p /= p.sum()
        for axis, v in enumerate(NAMES):
            truth = np.einsum(p, range(6), [axis])
            np.testing.assert_allclose(marginals[v].iloc[i], truth)
            np.testing.assert_allclose(list(network.query([v], row)[v].values()), truth)
        truth = np.einsum("abcdef->eba", p)
        np.testing.assert_allclose(triples.iloc[i], truth.ravel())
        assert network.joint(["e", "b", "a"], row)["e0", "b0", "a0"] == pytest.approx(
            truth[0, 0, 0]
        )
        assert p[place(best.iloc[i])] == pytest.approx(p.max())
        assert p[place(network.most_probable(evidence=row))] == pytest.approx(p.max())
        pair = np.einsum("abcdef->da", p)
        assert pair[place(best_pair.iloc[i])] == pytest.approx(pair.max())


@pytest.mark.parametrize("seed", range(8))
def test_mbr_has_the_least_risk_among_what_can_occur(seed):
    network, joint = random_network(seed, directed=seed % 2 == 0)
    rng, rows, asked = np.random.default_rng(seed), some_rows(network, seed), ["a", "c", "f"]
    costs = {v: rng.random((len(network.states[v]),) * 2) for v in asked}
    losses = {
        v: dict(zip(itertools.product(network.states[v], repeat=2), x.ravel(), strict=True))
        for v, x in costs.items()
    }
    chosen = network.mbr(asked, rows, losses=losses)
    for i, row in enumerate(rows):
        p = np.einsum("abcdef->acf", given(joint, row))
        risks = sum(np.ix_(*(costs[v] @ np.einsum(f"acf->{v}", p) for v in asked)))
        assert p[place(chosen.iloc[i])] > 0
        assert risks[place(chosen.iloc[i])] == pytest.approx(risks[p > 0].min())
        free = network.mbr(asked, row, losses=losses, constrained=False)
        assert risks[place(free)] == pytest.approx(risks.min())


@pytest.mark.parametrize("directed", [True, False])
def test_samples_follow_the_posterior_of_their_own_row(directed):
    network, joint = random_network(3, directed)
    rows = [{}, *some_rows(network, 0)[:2]]
    samples = network.sample(jax.random.key(0), 20_000, rows)
    assert samples.equals(network.sample(jax.random.key(0), 20_000, rows))
    for i, row in enumerate(rows):
        for drawn in samples.loc[i], network.sample(i, 20_000, row):
            p, counts = given(joint, row), np.zeros(joint.shape)
            np.add.at(counts, tuple(drawn[v].cat.codes for v in NAMES), 1)
            np.testing.assert_allclose(counts / 20_000, p / p.sum(), atol=0.012)
            assert not counts[p == 0].any()


def test_the_jax_graph_is_the_same_distribution():
    network, _ = random_network(1)
    rows = some_rows(network, 1)
    totals = hj.log_partition(network.graph(rows))
    np.testing.assert_allclose(totals, network.log_probability(rows), atol=1e-5)


def test_thousands_of_observations_that_disagree_do_not_underflow():
    states = {v: ["no", "yes"] for v in range(2002)}
    tables = {0: [0.5, 0.5]} | {(0, v): [[0.9, 0.1], [0.1, 0.9]] for v in range(1, 2002)}
    evidence = {v: "yes" if v > 1000 else "no" for v in range(1, 2002)}
    network = hj.Network(states, tables)
    assert network.query([0], evidence)[0]["yes"] == pytest.approx(0.9)
    assert network.log_probability(evidence) == pytest.approx(1000 * np.log(0.09) + np.log(0.5))


GARDEN = hj.Network(
    {"rain": ["None", "heavy"], "wet": ["TRUE", "FALSE"], "worms": ["0", "1"]},
    {
        "rain": [0.8, 0.2],
        ("rain", "wet"): [[0.1, 0.9], [1, 0]],
        ("wet", "worms"): [[0.5, 0.5], [0.9, 0.1]],
    },
)


def test_cells_keep_their_meaning_through_a_csv_file():
    text = "rain,wet,worms\nNone,TRUE,\n,,1\nheavy,,0\n"
    rows = [{"rain": "None", "wet": "TRUE"}, {"worms": "1"}, {"rain": "heavy", "worms": "0"}]
    truth = GARDEN.query(evidence=rows)
    assert truth.equals(GARDEN.query(None, pd.read_csv(io.StringIO(text), keep_default_na=False)))
    table = pd.read_csv(io.StringIO(text))  # True, 1.0, and NaN for the state None
    with pytest.raises(UserError, match=r"Row 0, column 'rain'.*'None'.*keep_default_na"):
        GARDEN.query(evidence=table)
    table["rain"] = ["None", pd.NA, "heavy"]
    for evidence in table, table.convert_dtypes(), table.to_dict("records"):
        assert truth.equals(GARDEN.query(evidence=evidence))
    assert GARDEN.query(evidence=table.iloc[1]) == GARDEN.query(evidence=rows[1])
    assert GARDEN.query(evidence=table[:0]).shape == (0, 6)


CLASH = {"worms": "1", "rain": "heavy", "wet": "FALSE"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GARDEN.query(["rian"]), "'rian' is not a variable.*Did you mean 'rain'"),
        (lambda: GARDEN.query(None, {"wet": 0}), "0 is not a state of 'wet'.*TRUE, FALSE"),
        (lambda: GARDEN.query(None, [{}, {"rain": "x"}]), "Row 1: 'x' is not a state of 'rain'"),
        (lambda: GARDEN.query(None, pd.DataFrame({"worms": [0, 2]})), "Row 1, column 'worms': 2 "),
        (lambda: GARDEN.fit(pd.DataFrame({"id": [0]})), "columns, 'id' is not a variable"),
        (lambda: GARDEN.most_probable({"wet": "TRUE"}), "Give evidence as evidence="),
        (lambda: GARDEN.joint(["wet", "wet"]), "'wet' is named twice"),
        (lambda: GARDEN.query(["worms"], CLASH), "gives rain=heavy with wet=FALSE the probability"),
        (lambda: GARDEN.most_probable(None, [{}, CLASH]), "Row 1 of the evidence is impossible"),
        (lambda: GARDEN.sample(0, 1, CLASH), "impossible"),
        (lambda: GARDEN.mbr(["wet"], losses={"rain": {}}), "not among the variables to decide"),
        (lambda: hj.Network({"a": [0, 1]}, {"a": [0.5, 0.6]}), "'a' sum to 1.1, not 1"),
        (lambda: hj.Network({"a": [0, 1]}, {"a": [[0.5], [0.5]]}), r"must have \(2,\)"),
        (lambda: hj.Network({"a": [0, 1]}, {"a": [-1, 2]}), "negative"),
        (lambda: hj.Network({"a": [0, 1]}, {"a": [[1], [0, 1]]}), "not a regular array"),
        (lambda: hj.Network([("a", "b")], {}), "from_data"),
        (lambda: hj.Network({"a": [0, 1]}, {}), "'a' has no table"),
        (lambda: hj.Network.from_data([("a", "b")], pd.DataFrame({"a": [1]})), "no column 'b'"),
        (
            lambda: hj.Network.from_data([("a", "b")], pd.DataFrame({"a": [1], "b": [0.5]})),
            "'b' holds 0.5",
        ),
        (
            lambda: hj.Network.from_data([(0, 1), (1, 0)], pd.DataFrame(np.eye(2))),
            "cycle: 0 -> 1 -> 0",
        ),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_impossible_evidence_has_the_probability_zero():
    assert GARDEN.probability(CLASH) == 0
    assert GARDEN.log_probability([{}, CLASH]).tolist() == pytest.approx([0, -np.inf])


def test_a_wide_network_answers_what_is_narrow_and_refuses_the_rest():
    pairs = list(itertools.combinations(range(6), 2))
    tables = dict.fromkeys(range(6), (0.5, 0.5))
    tables |= {(a, b, f"{a}={b}"): np.eye(2)[np.eye(2, dtype=int)] for a, b in pairs}
    states = dict.fromkeys([*range(6), *(f"{a}={b}" for a, b in pairs)], (0, 1))
    network = hj.Network(states, tables, max_table=8)
    assert network.query()["2=5"] == {0: 0.5, 1: 0.5}
    assert len(network.sample(0, 3)) == 3
    with pytest.raises(UserError, match=r"at least \d+ entries, and max_table is 8.*Loopy"):
        network.query([0], {f"{a}={b}": 1 for a, b in pairs})


def test_complete_rows_are_counted():
    data = pd.DataFrame({"x": list("aaab"), "y": [0, 0, 1, 1], "id": range(4)})
    network = hj.Network.from_data([("x", "y")], data, states={"x": list("abc")})
    np.testing.assert_allclose(network.table("y"), [[2 / 3, 1 / 3], [0, 1], [0.5, 0.5]])
    smoothed = network.fit(data[["x", "y"]], pseudocount=1)
    np.testing.assert_allclose(smoothed.table("x"), [[4 / 7, 2 / 7, 1 / 7]])
    assert smoothed.table("y").loc["b", 1] == pytest.approx(2 / 3)
    assert network.table("y").loc["b", 1] == 1


def test_em_reaches_the_closed_form_where_only_the_parent_goes_missing():
    data = GARDEN.sample(0, 500)[["rain", "wet"]]
    data.loc[(data.wet == "TRUE") & (data.index % 3 > 0), "rain"] = np.nan
    fitted = GARDEN.fit(data, tolerance=1e-12)
    truth = pd.crosstab(data.rain, data.wet, normalize="columns") * data.wet.value_counts() / 500
    for (rain, wet), p in fitted.joint(["rain", "wet"]).items():
        assert p == pytest.approx(truth.loc[rain, wet], abs=1e-5)
    assert fitted.table("worms").equals(GARDEN.table("worms"))


def test_em_finds_a_hidden_variable():
    edges, noisy = [("h", v) for v in "abcd"], [[0.9, 0.1], [0.2, 0.8]]
    truth = hj.Network(
        dict.fromkeys("habcd", (0, 1)), {"h": [0.3, 0.7]} | dict.fromkeys(edges, noisy)
    )
    data = truth.sample(0, 3000).drop(columns="h")
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.2)
    fitted = hj.Network.from_data(edges, data, states={"h": [0, 1]})
    assert fitted.log_probability(data).sum() > truth.log_probability(data).sum()
    assert min(fitted.query(["h"])["h"].values()) == pytest.approx(0.3, abs=0.04)
