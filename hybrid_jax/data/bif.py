"""Bayesian networks in BIF, as JavaBayes, bnlearn, pgmpy and pyAgrum write it."""

import itertools
import math
import re
from collections.abc import Collection

import numpy as np

from hybrid_jax.data.bif_grammar import Probability, Token, Variable, parse
from hybrid_jax.data.source import Source
from hybrid_jax.errors import UserError, choices
from hybrid_jax.structures.networks import Network
from hybrid_jax.structures.networks.model import Floats, cycle, unnormalised_row

_BETWEEN_COMMAS = re.compile(r'"([^"]*)"|([^\s,"](?:[^,"]*[^\s,"])?)')
_BETWEEN_SPACES = re.compile(r'"([^"]*)"|([^\s,"]+)')
_FAMILY = re.compile(r'((?:"[^"]*"|[^|])*)\|?(.*)', re.DOTALL)
_NOT_GIVEN = -1


def _names(token: Token, single: bool = False) -> list[Token]:
    """A list's names. Commas separate them if there are any, and otherwise spaces do.

    `single` says that one name is expected, which may then hold spaces.
    """
    pattern = _BETWEEN_COMMAS if single or "," in token.text else _BETWEEN_SPACES
    return [Token(x[2] or x[1], token.at + x.start()) for x in pattern.finditer(token.text)]


def _inside(brackets: Token) -> Token:
    return Token(brackets.text[1:-1], brackets.at + 1)


class _Reader:
    """Gives a file's blocks their meaning, and says where one has none."""

    def __init__(self, source: Source, max_table: int) -> None:
        self.error, self.max_table = source.error, max_table
        self.states: dict[str, dict[str, int]] = {}
        self.declared_at: dict[str, int] = {}

    def declare(self, variable: Variable) -> None:
        name, size = variable.name.text.strip().strip('"'), int(variable.size.text)
        if name in self.states:
            raise self.error(variable.name.at, f"the variable {name!r} is declared twice")
        states = _names(variable.states, single=size == 1)
        if len(states) != size or not size:
            problem = f"{name!r} is said to have {size} states, but {len(states)} are listed"
            raise self.error(variable.size.at, problem)
        self.states[name], self.declared_at[name] = {}, variable.name.at
        for number, state in enumerate(states):
            if self.states[name].setdefault(state.text, number) != number:
                raise self.error(state.at, f"{name!r} has the state {state.text!r} twice")

    def _known(self, name: Token, known: Collection[str], what: str) -> str:
        if name.text not in known:
            raise self.error(name.at, f"{name.text!r} is not {what}. {choices(name.text, known)}")
        return name.text

    def scope(self, family: Token) -> tuple[str, ...]:
        """The parents and then the variable, from `(variable | parents)`; the bar is optional."""
        inside, scope = _inside(family), list[str]()
        sides = _FAMILY.fullmatch(inside.text)
        assert sides, "the pattern matches any text"
        for side in 1, 2:
            token = Token(sides[side], inside.at + sides.start(side))
            for name in _names(token, single=token.text.strip() in self.states):
                if name.text in scope:
                    raise self.error(name.at, f"{name.text!r} is named twice")
                scope.append(self._known(name, self.states, "a declared variable"))
            if side == 1 and (not scope or (scope[1:] and sides[2])):
                raise self.error(inside.at, "a table is for one variable, named before its parents")
        return (*scope[1:], scope[0])

    def _numbers(self, token: Token, count: int, variable: str) -> Floats:
        values = [float(text) for text in token.text.replace(",", " ").split()]
        if len(values) != count:
            problem = f"{variable!r} needs {count} probabilities here, but there are {len(values)}"
            raise self.error(token.at, problem)
        if min(values) < 0:
            number = _names(Token(token.text.replace(",", " "), token.at))[np.argmin(values)]
            raise self.error(number.at, f"the probability {number.text} is negative")
        return np.array(values)

    def _row(self, head: Token, parents: list[str]) -> tuple[int, ...]:
        states = _names(_inside(head), single=len(parents) == 1)
        if len(states) != len(parents):
            problem = f"this row names {len(states)} states, but there are {len(parents)} parents"
            raise self.error(head.at, problem)
        return tuple(
            self.states[parent][self._known(state, self.states[parent], f"a state of {parent!r}")]
            for parent, state in zip(parents, states, strict=True)
        )

    def table(self, block: Probability, scope: tuple[str, ...]) -> Floats:
        """[*parents, variable], with every row given once and summing to 1."""
        *parents, variable = scope
        *rows, size = shape = [len(self.states[name]) for name in scope]
        if math.prod(shape) > self.max_table:
            problem = (
                f"the table of {variable!r} has more entries than max_table={self.max_table:,}"
            )
            raise self.error(block.family.at, problem)
        table, given_at = np.zeros(shape), np.full(rows, _NOT_GIVEN)
        defaults = [entry for entry in block.entries if entry[0].text.lower() == "default"]
        for head, numbers in block.entries:
            if head.text.lower() == "default":
                continue
            row = () if head.text.lower() == "table" else self._row(head, parents)
            if (given_at[row] != _NOT_GIVEN).any():
                raise self.error(head.at, f"these probabilities of {variable!r} were given before")
            values = self._numbers(numbers, size if row else table.size, variable)
            # In a whole `table` the variable's own state changes slowest, and the last parent's
            # fastest.
            table[row] = values if row else values.reshape(size, -1).T.reshape(shape)
            given_at[row] = numbers.at
        for head, _ in defaults[1:]:
            raise self.error(head.at, f"{variable!r} has a second default")
        for _, numbers in defaults:
            table[given_at == _NOT_GIVEN] = self._numbers(numbers, size, variable)
            given_at[given_at == _NOT_GIVEN] = numbers.at

        if (wrong := unnormalised_row(table)) is not None:
            states = [list(self.states[name])[i] for name, i in zip(parents, wrong, strict=True)]
            what = f"probabilities of {variable!r}" + f" given ({', '.join(states)})" * bool(states)
            if given_at[wrong] == _NOT_GIVEN:
                raise self.error(block.family.at, f"the {what} are missing")
            problem = f"the {what} sum to {table[wrong].sum():.6g}, not 1"
            if parents and any(head.text.lower() == "table" for head, _ in block.entries):
                problem += ". A `table` gives the first state for all the parents', then the second"
            raise self.error(int(given_at[wrong]), problem)
        return table


def read(source: Source, max_table: int) -> Network:
    """The network that a BIF file describes."""
    blocks, reader = parse(source), _Reader(source, max_table)
    for block in blocks:
        if isinstance(block, Variable):
            reader.declare(block)
    if not reader.states:
        raise source.error(len(source.text), "the file declares no variable")
    tables, table_at = {}, dict[str, int]()
    for block in blocks:
        if isinstance(block, Probability):
            scope = reader.scope(block.family)
            if table_at.setdefault(scope[-1], block.family.at) != block.family.at:
                raise source.error(block.family.at, f"{scope[-1]!r} has a second probability block")
            tables[scope] = reader.table(block, scope)
    for name, offset in reader.declared_at.items():
        if name not in table_at:
            raise source.error(offset, f"{name!r} has no probability block")
    if path := cycle({scope[-1]: scope[:-1] for scope in tables}):
        raise source.error(table_at[path[0]], f"the arrows form a cycle: {' -> '.join(path)}")
    states = {name: list(own) for name, own in reader.states.items()}
    return Network(states, tables, max_table=max_table)


def _written(name: object) -> str:
    """A name, in quotes if it needs them."""
    text = str(name)
    if '"' in text or "\n" in text or "\r" in text:
        raise UserError(f"BIF cannot hold the name {text!r}, with its quote or line break.")
    return text if re.fullmatch(r"[\w.+<>=-]+", text) else f'"{text}"'


def text(network: Network) -> str:
    """A Bayesian network as BIF, with a line for each row of each table."""
    if not network.directed:
        raise UserError("BIF holds no Markov network. Use hj.write_uai(path, network.graph()).")
    states = {name: [_written(state) for state in own] for name, own in network.states.items()}
    lines = ["network unknown {", "}"]
    for name, own in states.items():
        kind = f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};"
        lines += [f"variable {_written(name)} {{", kind, "}"]
    for (*parents, name), table in network.tables.items():
        given = f" | {', '.join(map(_written, parents))}" if parents else ""
        lines.append(f"probability ( {_written(name)}{given} ) {{")
        heads = itertools.product(*(states[parent] for parent in parents))
        for head, row in zip(heads, table.reshape(-1, table.shape[-1]).tolist(), strict=True):
            start = f"({', '.join(head)})" if parents else "table"
            lines.append(f"  {start} {', '.join(f'{x:.14g}' for x in row)};")
        lines.append("}")
    return "".join(f"{line}\n" for line in lines)
