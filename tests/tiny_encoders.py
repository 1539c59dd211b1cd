"""Tiny random text encoders as transformers saves them, and their outputs in plain NumPy.

Every tensor is random, and no two sizes are alike, so weights that were swapped or transposed show.
"""

import json

import numpy as np
import safetensors.numpy
from scipy.special import erf, softmax

PIECES = "[PAD] [UNK] [CLS] [SEP] An ##n Bo Cy Di Os ##lo Lima São met # in".split()
PIECES += "Año Ano año ano 東 京 ##京 [MASK]".split()
SIZE, INNER, NARROW, HEADS, LAYERS, POSITIONS = 16, 20, 10, 2, 2, 12

_SHARED = {"vocab_size": len(PIECES), "max_position_embeddings": POSITIONS, "pad_token_id": 0}
_BERT = _SHARED | {"hidden_size": SIZE, "intermediate_size": INNER}
_BERT |= {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
CONFIGS = {
    "bert": _BERT | {"layer_norm_eps": 0.01},
    "roberta": _BERT | {"pad_token_id": 1, "max_position_embeddings": POSITIONS + 2},
    "electra": _BERT | {"embedding_size": NARROW},
    "distilbert": _SHARED
    | {"dim": SIZE, "hidden_dim": INNER, "n_layers": LAYERS, "n_heads": HEADS},
    "modernbert": _BERT
    | {"local_attention": 4, "global_rope_theta": 50.0, "local_rope_theta": 5.0, "norm_eps": 0.01},
}
# In each layer: the query, key and value, their mixing and its norm, two affine maps and a norm.
_BERT_PARTS = """attention.self.query attention.self.key attention.self.value attention.output.dense
attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm""".split()
_DISTILBERT_PARTS = """attention.q_lin attention.k_lin attention.v_lin attention.out_lin
sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm""".split()


def _layer(family, number):
    if family == "distilbert":
        return [f"transformer.layer.{number}.{part}" for part in _DISTILBERT_PARTS]
    return [f"encoder.layer.{number}.{part}" for part in _BERT_PARTS]


def _shapes(family):
    if family == "modernbert":
        shapes = {"embeddings.tok_embeddings": (len(PIECES), SIZE)}
        shapes |= {"embeddings.norm": (SIZE,), "final_norm": (SIZE,), "layers.1.attn_norm": (SIZE,)}
        parts = {"attn.Wqkv": (3 * SIZE, SIZE), "attn.Wo": (SIZE, SIZE), "mlp_norm": (SIZE,)}
        parts |= {"mlp.Wi": (2 * INNER, SIZE), "mlp.Wo": (SIZE, INNER)}
        return shapes | {f"layers.{i}.{part}": parts[part] for i in range(LAYERS) for part in parts}
    width = NARROW if family == "electra" else SIZE
    rows = {"word": len(PIECES), "position": CONFIGS[family]["max_position_embeddings"]}
    rows |= {} if family == "distilbert" else {"token_type": 2}
    shapes = {f"embeddings.{kind}_embeddings": (count, width) for kind, count in rows.items()}
    shapes["embeddings.LayerNorm"] = (width,)
    shapes |= {"embeddings_project": (SIZE, width)} if family == "electra" else {}
    parts = [*[(SIZE, SIZE)] * 4, (SIZE,), (INNER, SIZE), (SIZE, INNER), (SIZE,)]
    for number in range(LAYERS):
        shapes |= zip(_layer(family, number), parts, strict=True)
    return shapes


def tensors(family, spread=0.4):
    """With a small `spread`, a word's vector depends mostly on the word itself."""
    rng, result = np.random.default_rng(0), {}
    for name, shape in _shapes(family).items():
        scale = 1 if name.endswith(("word_embeddings", "tok_embeddings")) else spread
        result[f"{name}.weight"] = (len(shape) == 1) + scale * rng.normal(size=shape)
        if family != "modernbert" and not name.endswith("_embeddings"):
            result[f"{name}.bias"] = spread * rng.normal(size=shape[0])
    return {name: x.astype(np.float32) for name, x in result.items()}


def save(folder, family, spread=0.4, **changes):
    """A model's folder, with `changes` to its config. Its tensors are named as under a head."""
    folder.mkdir(exist_ok=True)
    prefix = "model" if family == "modernbert" else family
    named = {f"{prefix}.{name}": x for name, x in tensors(family, spread).items()}
    safetensors.numpy.save_file(named, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(
        json.dumps({"model_type": family} | CONFIGS[family] | changes)
    )
    options = {"do_lower_case": False, "tokenizer_class": "BertTokenizer"}
    (folder / "tokenizer_config.json").write_text(json.dumps(options))
    (folder / "vocab.txt").write_text("\n".join(PIECES), encoding="utf-8")
    return folder


def reference(family, subwords):
    """The last layer's output for one sequence, in double precision."""
    weights = {name: x.astype(float) for name, x in tensors(family).items()}
    config, positions = CONFIGS[family], np.arange(len(subwords))

    def affine(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        epsilon = config.get("layer_norm_eps", config.get("norm_eps", 1e-12))
        standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
        return standard * weights[f"{name}.weight"] + weights.get(f"{name}.bias", 0)

    def gelu(x):
        return x * (1 + erf(x / np.sqrt(2))) / 2

    def turned(x, base):
        """As complex numbers, whose real parts are the first half of a head."""
        real, imaginary = np.split(x, 2, 1)
        half = real.shape[1]
        angles = np.outer(positions, base ** (-np.arange(half) / half))
        z = (real + 1j * imaginary) * np.exp(1j * angles)
        return np.hstack([z.real, z.imag])

    def attention(query, key, value, base=None, reach=np.inf):
        heads = []
        for q, k, v in zip(*(np.split(x, HEADS, 1) for x in (query, key, value)), strict=True):
            scores = turned(q, base) @ turned(k, base).T if base else q @ k.T
            scores[abs(positions[:, None] - positions) > reach] = -np.inf
            heads.append(softmax(scores / np.sqrt(q.shape[1]), 1) @ v)
        return np.hstack(heads)

    if family == "modernbert":
        x = norm("embeddings.norm", weights["embeddings.tok_embeddings.weight"][subwords])
        for number, (base, reach) in enumerate([(50.0, np.inf), (5.0, 2)]):
            layer = f"layers.{number}"
            joined = affine(f"{layer}.attn.Wqkv", norm(f"{layer}.attn_norm", x) if number else x)
            x = x + affine(f"{layer}.attn.Wo", attention(*np.split(joined, 3, 1), base, reach))
            inner, gate = np.split(affine(f"{layer}.mlp.Wi", norm(f"{layer}.mlp_norm", x)), 2, 1)
            x = x + affine(f"{layer}.mlp.Wo", gelu(inner) * gate)
        return norm("final_norm", x)

    x = weights["embeddings.word_embeddings.weight"][subwords]
    x = x + weights["embeddings.position_embeddings.weight"][positions + 2 * (family == "roberta")]
    x = norm(
        "embeddings.LayerNorm", x + weights.get("embeddings.token_type_embeddings.weight", [0])[0]
    )
    x = affine("embeddings_project", x) if family == "electra" else x
    for number in range(LAYERS):
        *inputs, mix, first_norm, expand, contract, second_norm = _layer(family, number)
        x = norm(first_norm, x + affine(mix, attention(*(affine(name, x) for name in inputs))))
        x = norm(second_norm, x + affine(contract, gelu(affine(expand, x))))
    return x
