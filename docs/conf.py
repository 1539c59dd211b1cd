"""Builds the manual as a site: `sphinx-build -W -c docs . site`, with the extra `docs`.

The pages are plain Markdown. What only Sphinx needs is added here as each page is read.
"""

import re
from typing import Any

from sphinx.application import Sphinx

import hybrid_jax

project, release = "hybrid_jax", hybrid_jax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
include_patterns = ["*.md", "docs/*.md"]
root_doc = "README"
html_theme = "furo"
myst_heading_anchors = 4
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
napoleon_use_ivar = True
default_role = "code"
highlight_language = "text"


def _contents(readme: str) -> str:
    """The site's table of contents, in the order of the README's list of pages."""
    pages = dict.fromkeys(re.findall(r"\]\(([\w/-]+)\.md\)", readme.partition("## Manual")[2]))
    return "\n```{toctree}\n:hidden:\n\n" + "\n".join(pages) + "\n```\n"


def _full_entries(table: re.Match[str]) -> str:
    """One of the reference's tables, followed by the whole docstring of each name in it."""
    directives = []
    for name in re.findall(r"^\| `hj\.([\w.]+)`", table[0], re.M):
        module, _, last = name.rpartition(".")
        home = getattr(hybrid_jax, module) if module else hybrid_jax
        is_class = isinstance(getattr(home, last), type)
        kind, options = ("class", "\n   :members:") if is_class else ("function", "")
        directives.append(f".. auto{kind}:: {home.__name__}.{last}{options}\n")
    return table[0] + "\n```{eval-rst}\n" + "\n".join(directives) + "```\n"


def _complete(app: Sphinx, page: str, source: list[str]) -> None:
    if page == root_doc:
        source[0] += _contents(source[0])
    if page == "docs/reference":
        source[0] = re.sub(r"(?:^\|.*\n)+", _full_entries, source[0], flags=re.M)


def _plain_stars(*arguments: Any) -> None:
    """In a shape such as [*batch, labels], the star begins no emphasis."""
    lines = arguments[-1]
    for number, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            lines[number] = re.sub(r"`[^`]*`|(?<![\\*\w])\*(?=#?\w+\b(?!\*))", _escaped, line)


def _escaped(found: re.Match[str]) -> str:
    return r"\*" if found[0] == "*" else found[0]


def setup(app: Sphinx) -> None:
    """Sphinx calls this before it reads any page."""
    app.connect("source-read", _complete)
    app.connect("autodoc-process-docstring", _plain_stars)
