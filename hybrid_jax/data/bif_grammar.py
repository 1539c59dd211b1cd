"""The syntax of BIF, the interchange format for Bayesian networks, as a pyparsing grammar.

A whole list of names or numbers is one token, which keeps a file of megabytes to a second or two.
"""

import functools
import re
from typing import NamedTuple

import pyparsing as pp

from hybrid_jax.data.source import Source

_QUOTED = r'"[^"\n]*"'
# Comments, and the no-break spaces of text pasted from a web page. A `//` after a colon belongs to
# a web address in a property.
_IGNORED = re.compile(rf"{_QUOTED}|(/\*.*?\*/|(?<!:)//[^\n]*|\xa0)", re.DOTALL)
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![^\s,;])"


class Token(NamedTuple):
    """Some of the text, and the offset at which it begins."""

    text: str
    at: int


class Variable(NamedTuple):
    """`variable NAME { type discrete [ COUNT ] { STATES }; }`"""

    name: Token
    size: Token
    states: Token


class Probability(NamedTuple):
    """`probability ( FAMILY ) { ... }`. An entry begins with `table`, `default` or `(STATES)`."""

    family: Token
    entries: list[tuple[Token, Token]]


def _token(pattern: str, name: str) -> pp.ParserElement:
    return pp.Regex(pattern).set_name(name).set_parse_action(lambda at, x: [Token(x[0], at)])


@functools.cache
def _grammar() -> pp.ParserElement:
    def word(text: str) -> pp.ParserElement:
        return pp.CaselessKeyword(text).suppress()

    begin, end, semicolon = map(pp.Suppress, "{};")
    name = _token(rf'{_QUOTED}|[^{{}};"\n]+', "a name")
    bracketed = rf'\((?:{_QUOTED}|\([^(){{}};]*\)|[^(){{}};"])*+\)'  # a name may hold brackets too
    note = (
        word("property") - pp.Regex(rf"(?:{_QUOTED}|[^;\n]|\n(?!\s*}}))*+").suppress() - semicolon
    )
    notes = pp.ZeroOrMore(note)

    network = word("network") - pp.Opt(name).suppress() - begin - notes - end
    size = pp.Suppress("[") - _token(r"\d{1,9}", "the number of states") - pp.Suppress("]")
    states = begin - _token(rf'(?:{_QUOTED}|[^{{}};"])++', "the states' names") - end
    kind = word("type") - word("discrete") - size - states - semicolon
    variable = word("variable") - name - begin - notes - kind - notes - end
    variable.set_parse_action(lambda x: [Variable(*x)])

    head = _token(rf"{bracketed}|(?i:table|default)\b", "a row")
    numbers = _token(rf"(?:{_NUMBER}\s*,?\s*)++", "a probability")
    entry = head - numbers - pp.Suppress(";").set_name("a probability or ';'")
    last = pp.Suppress("}").set_name("'table', 'default', the parents' states in brackets, or '}'")
    family = _token(bracketed, "( variable | parents )")
    probability = word("probability") - family - begin - pp.ZeroOrMore(entry | note) - last
    probability.set_parse_action(
        lambda x: [Probability(x[0], list(zip(x[1::2], x[2::2], strict=True)))]
    )

    finish = pp.StringEnd().set_name("'network', 'variable' or 'probability'")
    return (pp.ZeroOrMore(network | variable | probability) - finish).parse_with_tabs()


def parse(source: Source) -> list[Variable | Probability]:
    """The blocks of a file, without its comments and properties."""

    def blank(found: re.Match[str]) -> str:  # spaces, so that every offset stays as it was
        return re.sub(".", " ", found[0]) if found[1] else found[0]

    text = _IGNORED.sub(blank, source.text)
    try:
        return list(_grammar().parse_string(text))
    except pp.ParseBaseException as error:
        found = text[error.loc : error.loc + 20].split()
        wanted = re.sub(r"^Expected (CaselessKeyword )?|, keyword was .*", "", error.msg)
        instead = f"found {found[0]!r}" if found else "the file ends"
        raise source.error(min(error.loc, len(text)), f"expected {wanted}, but {instead}") from None
