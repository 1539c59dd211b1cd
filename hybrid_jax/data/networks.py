"""Reading and writing networks whose variables have names."""

import gzip
import os
import re
from pathlib import Path

from hybrid_jax.data import bif, uai
from hybrid_jax.data.files import read_text, write_atomically
from hybrid_jax.data.source import Source
from hybrid_jax.errors import UserError
from hybrid_jax.structures.factor_graph.ordering import MAX_TABLE
from hybrid_jax.structures.networks import Network

_UAI = re.compile(r"(?:\s|#.*)*+(MARKOV|BAYES)\b", re.IGNORECASE)


def read_network(path: str | os.PathLike[str], *, max_table: int = MAX_TABLE) -> Network:
    """A network from a BIF or UAI file, which may be gzipped.

    Args:
        path: the file. It is UAI if its first word is MARKOV or BAYES, and otherwise BIF. A UAI
            file has no names, so its variables and states are the integers from 0.
        max_table: a query that needs a table with more entries is refused.

    Returns:
        The network. A malformed file raises a `UserError` with its line and column.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "coin.bif")
    ...     _ = path.write_text(
    ...         "variable coin { type discrete [2] { heads, tails }; }"
    ...         "probability (coin) { table 0.5, 0.5; }"
    ...     )
    ...     hj.read_network(path).query(["coin"])
    {'coin': {'heads': 0.5, 'tails': 0.5}}
    """
    source = Source(Path(path), read_text(Path(path)))
    if _UAI.match(source.text):
        return uai.network(source, max_table)
    if source.text.lstrip().startswith("<"):
        raise source.error(source.text.index("<"), "this is XML. Save the network as BIF or UAI")
    return bif.read(source, max_table)


def write_network(path: str | os.PathLike[str], network: Network) -> None:
    """Save a Bayesian network as BIF, in which every name becomes text.

    Args:
        path: A name that ends in `.bif`, or in `.bif.gz` for a gzipped file.
        network: The network.

    >>> write_network("coin.bif", hj.Network({"coin": ["heads", "tails"]}, {"coin": [0.5, 0.5]}))
    """
    name = Path(path).name.lower()
    if not name.endswith((".bif", ".bif.gz")):
        raise UserError(f"{path}: a network is written as BIF, so end the name in .bif or .bif.gz.")
    content = bif.text(network).encode()
    write_atomically(Path(path), gzip.compress(content) if name.endswith(".gz") else content)
