"""BIF in its dialects, and real networks beside pyAgrum."""

import gzip
import importlib.util
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hybrid_jax as hj
from hybrid_jax.data.networks import write_network
from hybrid_jax.errors import UserError
from tests.enumeration import close

PLAIN = """network unknown {
}
variable age {
  type discrete [ 3 ] { <5, 5-12, 12+ };
}
variable table {
  type discrete [ 2 ] { default, Asy/Patch };
}
variable sick {
  type discrete [ 2 ] { yes, no };
}
probability ( age ) {
  table 0.2, 0.3, 0.5;
}
probability ( table ) {
  table 0.4, 0.6;
}
probability ( sick | age, table ) {
  (<5, default) 0.1, 0.9;
  (5-12, default) 0.2, 0.8;
  (12+, default) 0.5, 0.5;
  (<5, Asy/Patch) 0.5, 0.5;
  (5-12, Asy/Patch) 0.5, 0.5;
  (12+, Asy/Patch) 0.7, 0.3;
}
"""
QUOTED = """// A comment with a " and a {
network "Two words" { property "source http://example.org; 1998" ; }
variable  "age" { //3 values
\ttype discrete[3] {  "<5"  "5-12"  "12+" };
\tproperty "position = (218, 195)" ;
}
variable "table" { property see = http://example.org ; type discrete[2] { "default""Asy/Patch" }; }
variable "sick" { type discrete[2] { yes no }; }
probability (  "sick"  "age"  "table" ) { /* the child's state
   changes slowest */
\ttable 0.1 0.5 0.2 0.5 0.5 0.7 // yes
\t      0.9 0.5 0.8 0.5 0.5 0.3 ;
}
probability ( "age" ) { table 2e-1 .3 5.0E-01 ; }
probability ( "table" ) { table 0.4 0.6 ; }"""
DEFAULTS = (
    PLAIN[: PLAIN.index("probability")]
    + """probability (age) { default 0.2 0.3 0.5; } probability (table) { default 0.4 0.6; }
probability (sick|age,table) {
   (12+ Asy/Patch) 0.7 0.3; default 0.5 0.5; property note = x;
   ( <5, default ) 0.1,0.9; (5-12, "default") 0.2 0.8;
}"""
)


def read(folder, text):
    (folder / "n.bif").write_bytes(text.encode())
    return hj.read_network(folder / "n.bif")


def assert_same(one, other, tolerance=1e-12):
    assert one.states == other.states and one.parents == other.parents
    for scope, table in one.tables.items():
        np.testing.assert_allclose(other.tables[scope], table, atol=tolerance)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        QUOTED,
        DEFAULTS,
        "\ufeff" + QUOTED.replace("\n", "\r\n"),
        PLAIN.replace("\n", " \xa0"),
    ],
    ids=["plain", "quoted", "defaults", "windows", "one pasted line"],
)
def test_every_dialect_reads_the_same(tmp_path, text):
    states = {
        "age": ["<5", "5-12", "12+"],
        "table": ["default", "Asy/Patch"],
        "sick": ["yes", "no"],
    }
    yes = np.array([[0.1, 0.5], [0.2, 0.5], [0.5, 0.7]])
    tables = {"age": [0.2, 0.3, 0.5], "table": [0.4, 0.6]}
    truth = hj.Network(states, tables | {("age", "table", "sick"): np.stack([yes, 1 - yes], -1)})
    assert_same(read(tmp_path, text), truth)


def test_bare_names_may_hold_spaces_and_brackets(tmp_path):
    network = read(tmp_path, PLAIN.replace("age", "âge (in years)").replace("<5", "young (<5)"))
    assert network.states["âge (in years)"] == ("young (<5)", "5-12", "12+")
    assert network.table("sick").loc[("young (<5)", "default"), "yes"] == pytest.approx(0.1)


def test_rounded_rows_are_made_to_sum_to_one(tmp_path):
    network = read(tmp_path, PLAIN.replace("0.2, 0.3, 0.5", "0.33, 0.33, 0.33"))
    assert network.probability({"age": "<5"}) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("network", "netwerk", "line 1, column 1: expected 'network', 'variable' or 'probability'"),
        ("[ 3 ]", "[ 4 ]", "line 4, column 19: 'age' is said to have 4 states, but 3"),
        ("discrete [ 3 ]", "continuous", "line 4, column 8: expected 'discrete'"),
        ("yes, no", "yes, yes", "line 10, column 30: 'sick' has the state 'yes' twice"),
        (
            "variable sick",
            "variable age",
            "line 9, column 10: the variable 'age' is declared twice",
        ),
        (
            "0.3, 0.5;",
            "0.3, 0.5",
            "line 14, column 1: expected a probability or ';', but found '}'",
        ),
        ("0.4, 0.6", "0.4, nan", "line 16, column 14: expected a probability or ';'"),
        ("0.4, 0.6", "0,4, 0,6", "line 16, column 9: 'table' needs 2 probabilities here"),
        ("0.4, 0.6", "1.4, -0.4", "line 16, column 14: the probability -0.4 is negative"),
        ("| age,", "| aje,", "line 18, column 22: 'aje' is not a declared variable"),
        ("| age,", "| sick,", "line 18, column 22: 'sick' is named twice"),
        ("(12+, default)", "(12, default)", r"line 21, column 4: '12' is not a state of 'age'"),
        ("(12+, default)", "(12+)", "line 21, column 3: this row names 1 states"),
        ("(12+, default)", "(<5, default)", "line 21, column 3: .* were given before"),
        ("0.7, 0.3", "0.7, 0.4", r"line 24, column 20: .* given \(12\+, Asy/Patch\) sum to 1.1"),
        ("(<5, default) 0.1, 0.9;", "", r"line 18, column 13: .* \(<5, default\) are missing"),
        ("( table ) {\n  table", "( table | sick ) {\n  default", "column 13: .* a cycle: "),
        ("( table )", "( age )", "line 15, column 13: 'age' has a second probability block"),
        ("probability ( table ) {\n  table 0.4, 0.6;\n}", "", "line 6, column 10: 'table' has no"),
        ("0.3;\n}\n", "0.3;", "line 24, column 29: .* but the file ends"),
        (PLAIN, "", "line 1, column 1: the file declares no variable"),
        (PLAIN, "<?xml?>", "line 1, column 1: this is XML"),
    ],
)
def test_a_malformed_network_is_refused_with_its_line_and_column(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, PLAIN.replace(old, new))


@given(st.sampled_from([PLAIN, QUOTED]), st.integers(0, 600), st.integers(0, 9), st.data())
def test_damage_gives_a_network_or_a_place(tmp_path_factory, text, start, length, data):
    noise = data.draw(st.text('(){}[];,|"/* \n1e-x', max_size=3))
    try:
        network = read(
            tmp_path_factory.getbasetemp(), text[:start] + noise + text[start + length :]
        )
    except UserError as error:
        assert ", line " in str(error) and ", column " in str(error)
    else:
        assert network.probability({}) == 1


@given(
    st.lists(st.text("ab é,;|(){}/*:", min_size=1, max_size=5), min_size=4, max_size=4, unique=True)
)
def test_any_names_survive_writing(tmp_path_factory, names):
    parent, child, *states = names
    tables = {parent: [0.1, 0.9], (parent, child): [[1 / 3, 2 / 3], [1e-30, 1]]}
    network = hj.Network(dict.fromkeys([parent, child], states), tables)
    write_network(path := tmp_path_factory.getbasetemp() / "n.bif.gz", network)
    assert_same(hj.read_network(path), network)


def real(name, folder):
    """One of pgmpy's example networks, as we read it and as pyAgrum does."""
    if not (pgmpy := importlib.util.find_spec("pgmpy")):
        pytest.skip("needs the networks in pgmpy 1.1.2, of the extra `benchmarks`")
    gum = pytest.importorskip("pyagrum")
    packed = Path(pgmpy.origin).parent / f"utils/example_models/{name}.bif.gz"
    (folder / "n.bif").write_bytes(gzip.decompress(packed.read_bytes()))
    return hj.read_network(packed), gum.LazyPropagation(gum.loadBN(str(folder / "n.bif")))


@pytest.mark.parametrize("name", ["alarm", "hailfinder", "insurance", "pigs", "win95pts"])
def test_real_networks_agree_with_pyagrum(name, tmp_path):
    network, oracle = real(name, tmp_path)
    evidence = network.sample(0, 1).iloc[0, 3::7].to_dict()
    oracle.setEvidence(evidence)
    for variable, row in network.query(evidence=evidence).items():
        close(list(row.values()), oracle.posterior(variable).toarray(), 1e-6)
    close(network.log_probability(evidence), np.log(oracle.evidenceProbability()), 1e-5)


@pytest.mark.parametrize("name", ["alarm", "hailfinder", "pigs"])
def test_real_networks_agree_with_pyagrum_as_factor_graphs_through_uai(name, tmp_path):
    network, oracle = real(name, tmp_path)
    evidence = {v: network.states[v][1] for v in (network.variables[3], network.variables[-2])}
    hj.write_uai(tmp_path / "n.uai", network.graph(evidence))
    graph = hj.read_uai(tmp_path / "n.uai")
    oracle.setEvidence(evidence)
    for (v, states), row in zip(network.states.items(), np.array(hj.marginals(graph)), strict=True):
        close(row[: len(states)], oracle.posterior(v).toarray())
    close(hj.log_partition(graph), np.log(oracle.evidenceProbability()))
