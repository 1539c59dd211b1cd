"""The UAI format."""

import gzip

import numpy as np
import pytest

import hybrid_jax as hj
from hybrid_jax.errors import UserError
from tests.enumeration import close

TEXT = "MARKOV\n3\n2 2 3\n3\n1 0\n2 1 2\n0\n\n2\n0.25 0.75\n6\n1 2 0\n4 5 1e-400\n1\n2\n"


def test_reading_with_evidence_and_writing_back(tmp_path):
    (tmp_path / "a.uai").write_bytes(b"\xef\xbb\xbf" + TEXT.replace("\n", " # x\r\n").encode())
    (tmp_path / "a.evid").write_text("1 2 2")
    close(hj.log_partition(hj.read_uai(tmp_path / "a.uai")), np.log(24))
    graph = hj.read_uai(tmp_path / "a.uai", tmp_path / "a.evid")
    hj.write_uai(tmp_path / "b.uai", graph)
    for each in graph, hj.read_uai(tmp_path / "b.uai"):
        close(hj.log_partition(each), np.log(2) - 400 * np.log(10), 1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MARKOV", "GRAPH", "line 1, column 1: 'GRAPH' is neither"),
        (
            "2 1 2",
            "2 1 3",
            r"line 6, column 5: a variable of factor 1 is '3', and must be in 0\.\.2",
        ),
        ("\n6\n", "\n5\n", "line 11, column 1: the table size of factor 1 is '5', and must be 6"),
        ("0.75", "-1", "line 10, column 6: an entry of factor 0"),
        ("\n1\n2\n", "", "ends before the table size of factor 2"),
        ("\n1\n2\n", "\n1\n2 7\n", "line 15, column 3: '7' follows"),
    ],
)
def test_a_bad_file_is_named(tmp_path, old, new, message):
    (tmp_path / "a.uai").write_text(TEXT.replace(old, new))
    with pytest.raises(UserError, match=message):
        hj.read_uai(tmp_path / "a.uai")


BAYES = "BAYES\n2\n2 2\n2\n1 0\n2 0 1\n\n2\n0.3 0.7\n4\n0.9 0.1\n0.2 0.8\n"


def test_a_bayes_file_reads_as_a_graph_and_as_a_network(tmp_path):
    (tmp_path / "a.uai").write_text(BAYES)
    network = hj.read_network(tmp_path / "a.uai")
    assert network.parents == {0: (), 1: (0,)}
    assert network.query([0], {1: 0}) == {0: pytest.approx({0: 27 / 41, 1: 14 / 41})}
    close(hj.marginals(hj.read_uai(tmp_path / "a.uai"))[1], [0.41, 0.59])


@pytest.mark.parametrize("read", [hj.read_uai, hj.read_network])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "0.9 0.1\n0.2 0.8",
            "0.9 0.2\n0.1 0.8",
            "line 11, column 1: a row of factor 1 sums to 1.1",
        ),
        ("0.2 0.8", "0 0", "line 12, column 1: a row of factor 1 sums to 0, not 1"),
        ("2 0 1", "2 1 0", "line 6, column 1: factors 0 and 1 are both the table of variable 0"),
        ("\n1 0\n", "\n2 1 0\n", "line 5, column 1: the arrows form a cycle: 0 -> 1 -> 0"),
        ("2\n2 2\n", "3\n2 2 2\n", "line 3, column 5: variable 2 has no table"),
    ],
)
def test_a_bayes_file_that_is_no_bayesian_network_is_refused(tmp_path, read, old, new, message):
    (tmp_path / "a.uai").write_text(BAYES.replace(old, new))
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.uai")


def test_a_markov_network_keeps_weights_that_no_float_holds(tmp_path):
    (tmp_path / "a.uai.gz").write_bytes(gzip.compress(TEXT.encode()))
    network = hj.read_network(tmp_path / "a.uai.gz")
    assert network.log_probability({2: 2}) == pytest.approx(-400 * np.log(10) - np.log(12))
    assert network.query([1], {2: 2}) == {1: {0: 0, 1: 1}}


def test_evidence_that_contradicts_itself_is_refused(tmp_path):
    (tmp_path / "a.uai").write_text(BAYES)
    (tmp_path / "a.evid").write_text("2 1 0 1 1")
    with pytest.raises(UserError, match="column 9: variable 1 is observed in two different"):
        hj.read_uai(tmp_path / "a.uai", tmp_path / "a.evid")


def test_pyagrums_export_is_refused_where_its_order_matters(tmp_path):
    gum = pytest.importorskip("pyagrum")
    gum.saveBN(chain := gum.fastBN("a->b[3]->c"), str(tmp_path / "a.uai"))
    close(hj.read_network(tmp_path / "a.uai").table(2), chain.cpt("c").toarray())
    gum.saveBN(gum.fastBN("a->c<-b"), str(tmp_path / "a.uai"))
    with pytest.raises(UserError, match=r"column 1: .*pyAgrum.*as BIF"):
        hj.read_network(tmp_path / "a.uai")
    gum.saveMRF(gum.fastMRF("a--b[3]"), str(tmp_path / "a.uai"))
    with pytest.raises(UserError, match="pyAgrum orders"):
        hj.read_uai(tmp_path / "a.uai")
