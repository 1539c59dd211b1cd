import ast
from pathlib import Path

import hybrid_jax

# Imports point down this list, never up.
LAYERS = """__main__ cli runs tasks training pretrained plots language data nn estimators mbr
losses structures schemes spellings errors""".split()
# `TagSet.chain` is the one exception: it imports the chain when it is called.
UPWARDS = {("schemes.py", "hybrid_jax.structures.chain")}


def test_imports_point_down():
    package = Path(hybrid_jax.__file__).parent
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        layer = LAYERS.index(path.relative_to(package).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("hybrid_jax"):
                if (path.name, node.module) in UPWARDS:
                    continue
                for alias in node.names:
                    target = f"{node.module}.{alias.name}".split(".")[1]
                    assert LAYERS.index(target) >= layer, f"{path} imports {target}"
