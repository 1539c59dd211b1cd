"""What a new model is to be fitted to: the sequences, and the kind of emissions of each column.

With no model to say what a frame is, both follow from the data. Where the data could mean two
things, it is refused, and the message names the argument that settles it.
"""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import jax.numpy as jnp
import numpy as np

from hybrid_jax.errors import UserError, choices
from hybrid_jax.structures.emissions import protocol
from hybrid_jax.structures.hmm import Columns, sequences
from hybrid_jax.structures.hmm.columns import as_table
from hybrid_jax.structures.hmm.hidden import column_names
from hybrid_jax.structures.hmm.sequences import Lengths, Observations, Sequences

Kind = Literal["gaussian", "categorical", "poisson", "bernoulli", "autoregressive"]
Kinds: TypeAlias = Kind | Sequence[Kind] | Mapping[Hashable, Kind] | None
Covariance = Literal["diagonal", "full"]

_ANY_SYMBOLS = 2**16  # past this, an alphabet larger than the data is taken for a mistake


@dataclasses.dataclass(frozen=True)
class Options:
    """The emissions that a user asked for; `fit_hmm` describes each field."""

    emissions: Kinds = None
    components: int = 1
    covariance: Covariance = "diagonal"
    symbols: int | None = None
    order: int = 1

    def __post_init__(self) -> None:
        if self.covariance not in get_args(Covariance):
            raise UserError(f"covariance must be 'diagonal' or 'full', not {self.covariance!r}.")
        check_counts(components=self.components, order=self.order)
        if self.symbols is not None:
            check_counts(symbols=self.symbols)


def check_counts(**counts: int) -> None:
    """Refuse any argument that is not a whole number from 1."""
    for name, count in counts.items():
        if np.ndim(count) or np.asarray(count).dtype.kind not in "iu" or count < 1:
            raise UserError(f"{name} must be a whole number from 1, not {count!r}.")


class Part(NamedTuple):
    """Columns that share one set of emissions. Each categorical column is a part by itself."""

    kind: str
    columns: list[int]
    symbols: int = 0


class Problem(NamedTuple):
    """Sequences end to end, and how their columns are modelled."""

    sequences: Sequences
    parts: list[Part]
    columns: Columns | None
    options: Options

    @property
    def names(self) -> list[str]:
        """Each column as a message should name it."""
        return column_names(self.columns, self.sequences.values.shape[1])


def pose(observations: Observations, lengths: Lengths, options: Options) -> Problem:
    """Read the observations, and settle each column's kind."""
    listed = sequences.entries(observations)
    if listed is not None and sequences.looks_like_rows(listed):
        raise sequences.ambiguous_rows(listed)
    arrays = [sequences.as_array(x) for x in listed or [observations]]
    filled = [x for x in arrays if np.size(x)]
    if not filled:
        raise UserError("observations holds no frames.")
    tables = [table for table in map(as_table, filled) if table is not None]
    if tables and len(tables) < len(filled):
        raise UserError("The sequences must be all tables or all arrays of numbers.")
    if tables:
        kinds, columns = _table_kinds(tables, options.emissions)
    else:
        kinds, columns = _array_kinds(filled, listed is not None, lengths, options), None
    data = sequences.read(arrays if listed else arrays[0], lengths, (len(kinds),), columns)
    problem = Problem(data.end_to_end(), [], columns, options)
    frames = problem.sequences.values
    protocol.check_finite(frames, problem.names)
    if (empty := np.isnan(frames).all(0)).any():
        raise UserError(f"Column {problem.names[empty.argmax()]} has no values.")
    _check_options_apply(set(kinds), options)
    return problem._replace(parts=_parts(kinds, problem))


def _named(emissions: Kinds, names: Sequence[str]) -> list[str | None]:
    """The kind that the user gave for each column, or None."""
    named: list[Any]
    if emissions is None or isinstance(emissions, str):
        named = [emissions] * len(names)
    elif isinstance(emissions, Mapping):
        given = {str(name): kind for name, kind in emissions.items()}
        for name in given.keys() - set(names):
            raise UserError(f"emissions: there is no column {name!r}. {choices(name, names)}")
        named = [given.get(name) for name in names]
    elif isinstance(emissions, list | tuple) and not hasattr(emissions, "log_prob"):
        named = list(emissions)
        if len(named) != len(names):
            raise UserError(f"emissions names {len(named)} kinds for {len(names)} columns.")
    else:
        raise UserError("emissions takes names. To start from given parameters, use baum_welch.")
    for kind in named:
        if kind is not None and kind not in get_args(Kind):
            raise UserError(f"emissions: no kind is {kind!r}. {choices(str(kind), get_args(Kind))}")
    return named


def _table_kinds(tables: Sequence[Any], emissions: Kinds) -> tuple[list[str], Columns]:
    names = list(map(str, tables[0].columns))
    for index, table in enumerate(tables):
        if sorted(map(str, table.columns)) != sorted(names):
            raise UserError(f"Sequence {index} has columns {list(table.columns)}, not {names}.")
    kinds = [
        kind or _column_kind(name, dtype)
        for name, dtype, kind in zip(names, tables[0].dtypes, _named(emissions, names), strict=True)
    ]
    return kinds, Columns.of(tables, [kind == "categorical" for kind in kinds])


def _column_kind(name: str, dtype: Any) -> str:
    if dtype == "category":
        return "categorical"
    if dtype.kind == "b":
        return "bernoulli"
    if dtype.kind in "fmMc":  # times are refused when they are read
        return "gaussian"
    subject = "The sequence" if name == str(None) else f"Column {name!r}"
    example = "'{}'" if name == str(None) else "{{{name!r}: '{}'}}"
    if dtype.kind in "iu":
        raise UserError(
            f"{subject} holds integers, which could be counts, readings or symbols. Give "
            f"emissions={example.format('poisson', name=name)}, or 'gaussian' or 'categorical'."
        )
    raise UserError(
        f"{subject} holds text or mixed values. Leave it out, make it numbers, or give "
        f"emissions={example.format('categorical', name=name)}."
    )


def _array_kinds(
    arrays: Sequence[Any], listed: bool, lengths: Lengths, options: Options
) -> list[str]:
    arrays = [sequences.as_numbers(x, None) if x.dtype == object else x for x in arrays]
    shape, dtype = arrays[0].shape, np.result_type(*{x.dtype for x in arrays})
    single = len(shape) == 1 or (not listed and sequences.pads_single_values(shape, lengths))
    width = 1 if single else shape[-1]
    named = _named(options.emissions, list(map(str, range(width))))
    real = jnp.issubdtype(dtype, jnp.floating)
    if width > 1 and not listed and options.emissions == "categorical":
        raise _ambiguous_table(shape, f"emissions=['categorical'] * {width}")
    if width > 1 and not real and None in named:
        if dtype.kind == "b" and (listed or lengths is not None):
            return [kind or "bernoulli" for kind in named]
        example = "'bernoulli'" if dtype.kind == "b" else "'poisson', 'gaussian' or a list of kinds"
        raise _ambiguous_table(shape, f"emissions={example}")
    default = "gaussian" if real else "bernoulli" if dtype.kind == "b" else "categorical"
    return [kind or default for kind in named]


def _ambiguous_table(shape: tuple[int, ...], for_columns: str) -> UserError:
    return UserError(
        f"An array of shape {shape} could hold {shape[-1]} columns, or sequences of {shape[-1]} "
        f"symbols. For columns, give {for_columns}. For sequences, give list(x), or lengths."
    )


def _check_options_apply(kinds: set[str], options: Options) -> None:
    if "autoregressive" in kinds and len(kinds) > 1:
        raise UserError("emissions: 'autoregressive' must be the kind of every column, or of none.")
    users = {
        "components": {"gaussian"},
        "covariance": {"gaussian", "autoregressive"},
        "order": {"autoregressive"},
        "symbols": {"categorical"},
    }
    for name, applies_to in users.items():
        if getattr(options, name) != getattr(Options, name) and not kinds & applies_to:
            raise UserError(
                f"{name} is for emissions={min(applies_to, key=len)!r}, but these observations are "
                f"{' and '.join(sorted(kinds))}. Name the kind that you mean."
            )


def _parts(kinds: Sequence[str], problem: Problem) -> list[Part]:
    parts = []
    for kind in dict.fromkeys(kinds):
        columns = [index for index, own in enumerate(kinds) if own == kind]
        if kind == "categorical":
            parts += [Part(kind, [column], _symbols(problem, column)) for column in columns]
        else:
            parts.append(Part(kind, columns))
    return parts


def _symbols(problem: Problem, column: int) -> int:
    if problem.columns is not None:
        count = len(problem.columns.categories[column] or ())
        if problem.options.symbols not in (None, count):
            raise UserError("symbols is for arrays. In a table, list a pandas category's values.")
        return count
    values = problem.sequences.values[:, column]
    count = max(int(np.nanmax(values)) + 1, 1)
    if problem.options.symbols is None and count > max(len(values), _ANY_SYMBOLS):
        raise UserError(
            f"Column {problem.names[column]} reaches {count - 1:,}, which is large for a symbol. "
            f"Give emissions='gaussian' or 'poisson', or else symbols={count}."
        )
    return problem.options.symbols or count
