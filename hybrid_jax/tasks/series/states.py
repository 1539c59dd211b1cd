"""The series task with no labels: an HMM finds the states."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import flax.linen as linen
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt

from hybrid_jax.data import metrics as scoring
from hybrid_jax.errors import UserError, choices
from hybrid_jax.estimators.hmm import choose_hmm
from hybrid_jax.estimators.hmm.em import NARROWEST, spreads
from hybrid_jax.nn.heads import unpack
from hybrid_jax.structures.chain import Chain
from hybrid_jax.structures.emissions import protocol
from hybrid_jax.structures.hmm import HMM, Columns
from hybrid_jax.tasks.batching import Pack
from hybrid_jax.tasks.config import Vocabularies
from hybrid_jax.tasks.encoders import NoEncoder
from hybrid_jax.tasks.examples import Example
from hybrid_jax.tasks.protocol import Answer, Judge
from hybrid_jax.tasks.series.blocks import Recording
from hybrid_jax.tasks.series.inputs import Features, Readings
from hybrid_jax.tasks.series.rows import pieces
from hybrid_jax.tasks.series.task import SeriesTask
from hybrid_jax.training.problem import Params, Selection
from hybrid_jax.training.sections import Section

if TYPE_CHECKING:
    from hybrid_jax.tasks.series.config import SeriesConfig

logger = logging.getLogger(__name__)

Kind = Literal["gaussian", "poisson", "bernoulli", "autoregressive"]
_MOST_STATES = 256
_STRETCHES = 50  # that stand in for a table of more than `most_rows`


class HiddenStates(Section):
    """The HMM that is fitted where there is no data.label_column."""

    states: int | None = Field(
        None,
        ge=1,
        le=_MOST_STATES,
        description="The number of hidden states. By default it is the one with the lowest BIC.",
    )
    most_states: int = Field(
        8,
        ge=1,
        le=_MOST_STATES,
        description="The most states to try where hmm.states is not given.",
    )
    emissions: Kind | dict[str, Kind] | None = Field(
        None,
        description="The distribution of the readings in a state: gaussian, poisson, bernoulli or "
        "autoregressive, for all columns of numbers or as {column: kind}. By default a column of "
        "0 and 1 is Bernoulli, and the others are Gaussian.",
    )
    covariance: Literal["diagonal", "full"] = Field(
        "diagonal", description="Whether Gaussian columns may be correlated within a state."
    )
    components: PositiveInt = Field(
        1, description="The number of Gaussians in each state's mixture."
    )
    order: PositiveInt = Field(
        1,
        description="With autoregressive emissions, the number of earlier rows on which a row "
        "depends.",
    )
    restarts: PositiveInt = Field(
        5, description="The number of times that EM is started afresh. The best fit is kept."
    )
    min_variance: NonNegativeFloat | None = Field(
        None,
        description="The least variance in a state. By default it is that of rounding to the "
        "smallest step between a column's values, so that no state settles on one reading.",
    )
    most_rows: int = Field(
        100_000,
        ge=1000,
        description="The most rows to fit the HMM on. Larger data is thinned to evenly spaced "
        "stretches.",
    )

    def thinned(self, examples: list[Example]) -> list[Example]:
        """The examples to fit to."""
        if (rows := sum(len(x.inputs) for x in examples)) <= self.most_rows:
            return examples
        message = "The HMM is fitted to about %s of the %s rows (hmm.most_rows)."
        logger.warning(message, f"{self.most_rows:,}", f"{rows:,}")
        stretches = pieces(examples, self.most_rows // _STRETCHES)
        count = max(len(stretches) * self.most_rows // rows, 1)
        return [stretches[i] for i in np.linspace(0, len(stretches) - 1, count).astype(int)]

    def fit(self, seed: int, examples: Sequence[Example]) -> Vocabularies:
        """The HMM as JSON, with what its inputs mean and each number of states' BIC."""
        readings = Readings.fit(Features(), examples)
        values = np.concatenate(list(map(readings.numbers, examples)))
        lengths = [len(x.inputs) for x in examples]
        counts = [self.states] if self.states else range(1, self.most_states + 1)
        options = self.model_dump(include={"covariance", "components", "order", "restarts"})
        options["emissions"] = self._kinds(readings.stored, values)
        options["min_variance"] = self.min_variance
        if self.min_variance is None:
            options["min_variance"] = list(map(_rounding_variance, values.T))
        with _located(examples):
            hmm, bics, _ = choose_hmm(jax.random.key(seed), values, counts, lengths, **options)
        if len(hmm.start) == self.most_states and len(bics) > 1:
            logger.warning(
                "BIC is lowest at the most states that were tried, as it often is for real "
                "readings. Give hmm.states for a number that you can interpret."
            )
        origin, (arrays, description) = protocol.origin(hmm.emissions, values), hmm.to_arrays()
        return {
            "labels": list(map(str, range(len(hmm.start)))),
            "inputs": readings.stored | {"mean": origin.tolist(), "scale": [1.0] * len(origin)},
            "hmm": {"description": description, **{k: x.tolist() for k, x in arrays.items()}},
            "emissions": options["emissions"],
            "bic": {str(count): bic for count, bic in bics.items()},
        }

    def _kinds(self, stored: dict[str, Any], values: NDArray[np.float64]) -> list[str]:
        names, kinds = stored["columns"], []
        numeric = [x for x, own in zip(names, stored["categories"], strict=True) if own is None]
        given = self.emissions
        named = given if isinstance(given, dict) else dict.fromkeys(numeric, given)
        for name in named.keys() - set(numeric):
            raise UserError(f"hmm.emissions: no numbers are in {name!r}. {choices(name, numeric)}")
        for name, column in zip(names, values.T, strict=True):
            kind = named.get(name) if name in numeric else "categorical"
            kinds.append(kind or _default_kind(name, column[~np.isnan(column)]))
        return kinds


def _default_kind(name: str, values: NDArray[np.float64]) -> str:
    if np.unique(values).tolist() == [0, 1]:
        return "bernoulli"
    if (values % 1 == 0).all():
        logger.warning(
            "The column %r holds whole numbers, which are taken as Gaussian readings. For counts "
            "give hmm.emissions={%s: poisson}, and for codes data.categorical_columns.",
            *(name, name),
        )
    return "gaussian"


def _rounding_variance(column: NDArray[np.float64]) -> float:
    """That of an error spread evenly over one step, but not too small for float32 to resolve."""
    values = np.unique(column[~np.isnan(column)])
    if len(values) < 2:
        return 1.0
    return max(np.diff(values).min() ** 2 / 12, (NARROWEST * spreads(values[:, None])[0]) ** 2)


@contextlib.contextmanager
def _located(examples: Sequence[Example]) -> Iterator[None]:
    """Say where in its table a value lies that the emissions refuse."""
    try:
        yield
    except protocol.RefusedValue as error:
        row, name = error.row, examples[0].inputs.names[int(error.column)]
        for example in examples:
            if row < len(example.inputs):
                raise UserError(f"{example.place(row)}, column {name!r} {error.problem}") from None
            row -= len(example.inputs)


class _Unchanged(linen.Module):
    def __call__(self, x: Array, *, train: bool = False) -> Array:
        return x


class _Observations(Readings):
    """The features as the HMM takes them: checked, and centred so as to keep their digits."""

    def __init__(self, stored: dict[str, Any], hmm: HMM) -> None:
        super().__init__(Features(), stored)
        self._emissions = hmm.emissions

    def module(self) -> linen.Module:
        return _Unchanged()

    def numbers(self, example: Example) -> NDArray[np.float64]:
        values = super().numbers(example)
        with _located([example]):
            protocol.check_values(self._emissions, values, list(map(str, range(values.shape[1]))))
        return values


class _Posterior(linen.Module):
    """A head with no parameters of its own."""

    posterior: Callable[[Array, Array], Chain]

    def __call__(
        self, x: Array, lengths: Array, starts: Array | None = None, *, train: bool = False
    ) -> Chain:
        return self.posterior(unpack(x, starts), lengths)


class StateFinder(SeriesTask):
    """The HMM is fitted before the training loop, since the number of states decides the labels.

    It is kept among the vocabularies, where its means have all their digits. The loop's one epoch
    then has no parameters to change, and only measures the likelihood.
    """

    metrics = {"log_likelihood": lambda totals: totals["log_likelihood"] / totals["rows"]}  # noqa: RUF012
    type_metrics = {}  # noqa: RUF012
    selection = Selection("log_likelihood")

    def _parts(
        self, config: "SeriesConfig", vocabularies: Vocabularies
    ) -> tuple[Readings, linen.Module, linen.Module]:
        stored, inputs = vocabularies["hmm"], vocabularies["inputs"]
        self._hmm, self.em = HMM.from_arrays(stored, stored["description"]), self
        centred = self._hmm.shifted(-np.array(inputs["mean"]))
        head = _Posterior(lambda x, lengths: centred.posterior(x, lengths))
        return _Observations(inputs, self._hmm), NoEncoder().build(), head

    def hmm(self) -> HMM:
        """The model, in the table's own units and with its columns' names."""
        stored = self.inputs.stored
        categories = tuple(own and tuple(own) for own in stored["categories"])
        return self._hmm._replace(columns=Columns(tuple(stored["columns"]), categories))

    def init(self, key: PRNGKeyArray, inputs: PyTree) -> Params:
        return {}

    def targets(self, examples: Sequence[Example], packs: list[Pack]) -> Callable[[Pack], PyTree]:
        return lambda pack: ()

    def expect(self, params: Params, inputs: PyTree, targets: PyTree) -> tuple[Array, PyTree]:
        return -self.potentials(params, inputs).log_partition().sum(), ()

    def maximise(self, params: Params, statistics: PyTree) -> Params:
        return params

    def summary(self, examples: Sequence[Example]) -> list[str]:
        pairs = zip(self.inputs.stored["columns"], self.vocabularies["emissions"], strict=True)
        bics = (f"{bic:.1f} for {count}" for count, bic in self.vocabularies["bic"].items())
        lines = [
            f"Features: {', '.join(f'{name} ({kind})' for name, kind in pairs)}.",
            f"The HMM has {len(self.names)} states. BIC is {', '.join(bics)}.",
        ]
        if self.config.data.dev is None:
            lines.append("No rows are held out, so the development score is of the fitted rows.")
        return lines

    def decode(self, potentials: PyTree, decoder: str) -> Answer:
        if isinstance(potentials, Recording):
            total = np.array([[potentials.log_likelihood()]])
        else:
            total = self.apply("log Z", Chain.log_partition, potentials)
        return super().decode(potentials, decoder) | {"log_likelihood": total}

    def decode_for_report(self, potentials: PyTree, decoder: str) -> Answer:
        return self.decode(potentials, decoder)

    def judge(self, examples: Sequence[Example], name: str) -> Judge:
        return lambda example, answer: scoring.Verdict(
            {"log_likelihood": float(answer["log_likelihood"]), "rows": len(example.inputs)}
        )
