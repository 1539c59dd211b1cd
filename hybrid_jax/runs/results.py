"""The results of a sweep: collected, ranked by their development score, and written."""

import itertools
import json
import math
import statistics
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from hybrid_jax.data.files import make_folder, read_bytes, write_atomically
from hybrid_jax.errors import UserError, choices
from hybrid_jax.runs import tables
from hybrid_jax.training.problem import Selection

_FILES = ("results.md", "results.csv", "results.png")
_RECORD = ".sweep.json"  # the checksums of those as the sweep last wrote them
_SPLITS = ("dev", "test")
Column = tuple[str, str]  # a split and a metric


class Results:
    """For each row, and each split and metric, one value from each of the row's runs."""

    def __init__(self, folder: Path, metrics: Sequence[str], rows: Sequence[str]) -> None:
        self._folder, self._metrics, self._order = folder, metrics, list(dict.fromkeys(rows))
        self._values: dict[tuple[str, str], dict[Column, list[float]]] = {}  # by row and decoder
        self._selection: Selection | None = None

    def check_free(self, *, continuing: bool) -> None:
        """Refuse to overwrite a file that this sweep did not write, or that was edited since.

        A sweep that is `continuing` from a release that kept no record owns its folder's files.
        """
        record = self._folder / _RECORD
        if continuing and not record.exists():
            return
        ours = json.loads(read_bytes(record)) if record.exists() else []
        for name, checksum in self._checksums().items():
            if checksum not in ours:
                raise UserError(
                    f"{self._folder / name} is not as this sweep wrote it, and would be "
                    "overwritten. Move it, or give another --out."
                )

    def claim(self, *contents: bytes) -> None:
        """Record that the files now in the folder, and any with these contents, are the sweep's."""
        make_folder(self._folder)
        checksums = [*self._checksums().values(), *map(zlib.crc32, contents)]
        write_atomically(self._folder / _RECORD, json.dumps(checksums))

    def _checksums(self) -> dict[str, int]:
        paths = (self._folder / name for name in _FILES)
        return {path.name: zlib.crc32(read_bytes(path)) for path in paths if path.exists()}

    def add(
        self, row: str, split: str, scores: Mapping[str, Mapping[str, float]], selection: Selection
    ) -> None:
        """One run's scores on a split, by decoder. The first run says by what to rank."""
        self._selection = self._selection or selection
        for decoder, metrics in scores.items():
            for metric, value in metrics.items():
                self._values.setdefault((row, decoder), {}).setdefault((split, metric), []).append(
                    value
                )

    def columns(self) -> list[Column]:
        """Those of the table. The first is the one that ranks the rows."""
        found = list({column: None for row in self._values.values() for column in row})
        known = list(dict.fromkeys(metric for _, metric in found))
        for metric in self._metrics:
            if metric not in known:
                raise UserError(
                    f"metrics: the first run has no {metric!r}. {choices(metric, known)}"
                )
        assert self._selection is not None
        wanted = itertools.product(_SPLITS, self._metrics or known)
        return [x for x in dict.fromkeys([("dev", self._selection.metric), *wanted]) if x in found]

    def _ranked(self) -> dict[str, dict[Column, list[float]]]:
        """The rows by name, best first. Equals stay in the order of the sweep's file."""
        ranking, sign = self.columns()[0], -1 if self._selection and self._selection[1] else 1

        def rank(key: tuple[str, str]) -> tuple[float, int]:
            values = self._values[key].get(ranking)
            return sign * statistics.mean(values) if values else math.inf, self._order.index(key[0])

        def name(row: str, decoder: str) -> str:
            return f"{row}, {decoder}" if decoder and self._order[1:] else decoder or row

        return {name(*key): self._values[key] for key in sorted(self._values, key=rank)}

    def write(self) -> str:
        """Write the three files, and return the table."""
        from hybrid_jax import plots  # Matplotlib is slow to import

        rows, columns = self._ranked(), self.columns()
        by_decoder = not self._order[1:] and any(decoder for _, decoder in self._values)
        first, titles = "decoder" if by_decoder else "variant", list(map(" ".join, columns))
        moments = {name: [_moments(row.get(x, [])) for x in columns] for name, row in rows.items()}
        shown = [
            [name, *(" ± ".join(f"{x:.2f}" for x in pair if x != "") for pair in row)]
            for name, row in moments.items()
        ]
        table = tables.markdown([first, *titles], shown)
        header = [f"{split}_{metric}_{x}" for split, metric in columns for x in ("mean", "std")]
        lines = [
            [name, max(map(len, rows[name].values())), *itertools.chain(*row)]
            for name, row in moments.items()
        ]
        by_title = {name: {" ".join(k): x for k, x in row.items()} for name, row in rows.items()}
        contents = (
            table.encode(),
            tables.comma_separated([first, "runs", *header], lines).encode(),
            plots.png(plots.comparison(by_title, titles)),
        )
        self.check_free(continuing=False)
        self.claim(*contents)
        for name, content in zip(_FILES, contents, strict=True):
            write_atomically(self._folder / name, content)
        return table


def _moments(values: list[float]) -> tuple[float | str, float | str]:
    """The mean and the sample standard deviation, each blank if there are too few values."""
    mean = round(statistics.mean(values), 4) if values else ""
    return mean, round(statistics.stdev(values), 4) if values[1:] else ""
