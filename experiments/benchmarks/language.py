"""CTC's beam search under a trigram, beside pyctcdecode with KenLM.

pyctcdecode asks for an old NumPy but runs on a new one: `pip install --no-deps pyctcdecode`.
"""

import copy
import io
import tarfile
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import soundfile
from timing import milliseconds, race, spread

import hybrid_jax as hj
from hybrid_jax.data import registry
from hybrid_jax.data.files import read_text, write_cache
from hybrid_jax.data.spelling import spoken_words
from hybrid_jax.runs.tables import markdown

ACOUSTIC_MODEL = "facebook/wav2vec2-base-960h"
LABELS = ["<pad>", "<s>", "</s>", "<unk>", *"|ETAONIHSRDLUMWCFGYPBVK'XJQZ"]
RECORDINGS, DEVELOPMENT = 64, 24  # our defaults were chosen on the first ones, which are left out
# The second stands for a weaker acoustic model: the logits are scaled, and get Gaussian noise.
CONDITIONS = {"as they are": (1.0, 0.0), "noisy": (0.5, 1.0)}
BEAMS = (100, 10), (32, 8), (8, 5), (4, 4)  # the first are pyctcdecode's defaults, the second ours


@cache
def heard() -> list[tuple[np.ndarray, str]]:
    """wav2vec 2.0's logits for recordings of the TIMIT sample, with what was said."""
    with tarfile.open(registry.fetch("timit-sample", "train"), "r|gz") as archive:
        files = {x.name: archive.extractfile(x).read() for x in archive if x.isfile()}
    names = sorted(x.removesuffix(".wav") for x in files if x.endswith(".wav") and "/sa" not in x)
    names, path = names[:RECORDINGS], registry.cache_folder() / "benchmarks" / "timit-logits.npz"
    if not path.exists():
        import torch
        from transformers import Wav2Vec2ForCTC

        network, logits = Wav2Vec2ForCTC.from_pretrained(ACOUSTIC_MODEL).eval(), []
        for name in names:
            x = torch.tensor(soundfile.read(io.BytesIO(files[f"{name}.wav"]), dtype="float32")[0])
            with torch.no_grad():
                logits.append(network(((x - x.mean()) / x.std())[None]).logits[0].numpy())
        np.savez(buffer := io.BytesIO(), *logits)
        write_cache(path, buffer.getvalue())
    said = [" ".join(files[f"{x}.wrd"].decode().upper().split()[2::3]) for x in names]
    return list(zip(np.load(path).values(), said, strict=True))


def sentences() -> list[tuple[str, ...]]:
    """The text of the English Web Treebank and of CoNLL-2000, in the letters of `LABELS`."""
    web = read_text(registry.fetch("ud_english_ewt", "train")).splitlines()
    lines = [x.removeprefix("# text = ") for x in web if x.startswith("# text = ")]
    for block in read_text(registry.fetch("conll2000", "train")).split("\n\n"):
        text = " ".join(row.split()[0] for row in block.splitlines())
        lines.append(text.replace(" n't", "n't").replace(" 's", "'s"))
    each = (spoken_words(line.upper().replace("-", " ")) for line in lines)
    return [tuple(filter(set(LABELS).issuperset, words)) for words in each]


def beam_search() -> str:
    """Both with one ARPA file, the same weights, and the same beams."""
    import kenlm
    import pyctcdecode

    with tempfile.TemporaryDirectory() as folder:
        hj.write_arpa(path := Path(folder, "trigram.arpa"), hj.kneser_ney(sentences()))
        model, reference = hj.read_arpa(path), kenlm.Model(str(path))
        theirs = pyctcdecode.build_ctcdecoder(LABELS, str(path))
    logits, said = zip(*heard()[DEVELOPMENT:], strict=True)
    if not np.allclose(*([x.score(text) for text in said] for x in (model, reference)), atol=1e-4):
        raise AssertionError("Our scores are not KenLM's.")
    print(model, sum(len(x.split()) for x in said), "words")

    def error(found: list[str]) -> float:
        return 100 * sum(map(hj.mbr.word_error, found, said)) / sum(len(x.split()) for x in said)

    def ours(given: list[np.ndarray], width: int, beam: float) -> list[str]:
        search.lexicon = copy.copy(search.lexicon)  # which forgets the states of the last round
        search.width, search.beam = width, beam
        return list(map(search.decode, given))

    def peer(given: list[np.ndarray], width: int, beam: float) -> list[str]:
        return [theirs.decode(x, width, -beam) for x in given]

    rows, rng, search = [], np.random.default_rng(0), hj.ctc_search(LABELS, model)
    for name, (scale, noise) in CONDITIONS.items():
        given = [scale * x + noise * rng.normal(size=x.shape) for x in logits]
        for x in given:
            x[:, 1:4] = -30  # pyctcdecode would write out <s>, </s> and <unk>
        for beam in BEAMS:
            rivals = {"ours": partial(ours, given, *beam), "peer": partial(peer, given, *beam)}
            a, b = race(rivals, rounds=3, patience=1).values()
            errors, times = (error(a.answer), error(b.answer)), (a.steady, b.steady)
            ratio = b.steady / a.steady, spread(b, a)
            rows.append([name, "{}, {}".format(*beam), *errors, *map(milliseconds, times), *ratio])
    header = ["logits", "width, beam", "our WER", "its WER", "ours", "pyctcdecode"]
    return markdown([*header, "speed-up", "range"], rows)


TABLES = {"beam-search": beam_search}
