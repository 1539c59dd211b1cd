"""Lay out the TIMIT sample as a corpus for the `aligner` config, with a lexicon.

    python experiments/timit_aligner.py timit corpus
    hybrid-jax train aligner data.train=corpus/all data.lexicon=corpus/words.dict
    hybrid-jax evaluate runs/aligner corpus/dev corpus/test
    hybrid-jax predict runs/aligner corpus/hour --align

`all` has every recording with its transcript, and no times. `dev` has the four speakers on whom
settings are chosen, and `test` the other twelve, both with TIMIT's word times beside them.
`hour` has one recording, made of the test recordings over and over.
"""

import itertools
import re
import shutil
import sys
import wave
from pathlib import Path

DEVELOPMENT = ("fvmh0", "madc0", "ftlg0", "madd0")


def join(recordings: list[Path], seconds: float, out: Path) -> None:
    """Write one long recording, with its transcript and the times of its words."""
    out.parent.mkdir(exist_ok=True)
    words = []
    with wave.open(str(out), "wb") as long:
        long.setparams((1, 2, 16000, 0, "NONE", ""))
        for path in itertools.cycle(recordings):
            with wave.open(str(path)) as short:
                if (start := long.tell()) + short.getnframes() > seconds * 16000:
                    break
                long.writeframes(short.readframes(short.getnframes()))
            rows = map(str.split, path.with_suffix(".wrd").read_text().splitlines())
            words += [(start + int(first), start + int(end), word) for first, end, word in rows]
    out.with_suffix(".lab").write_text(" ".join(word for *_, word in words) + "\n")
    out.with_suffix(".wrd").write_text("".join(f"{a} {b} {word}\n" for a, b, word in words))


def main(timit: Path, out: Path) -> None:
    for words in sorted(timit.glob("*/*.wrd")):
        speaker = words.parent.name.split("-")[-1]
        transcript = " ".join(line.split()[2] for line in words.read_text().splitlines())
        for split in "all", "dev" if speaker in DEVELOPMENT else "test":
            (folder := out / split / speaker).mkdir(parents=True, exist_ok=True)
            shutil.copy(words.with_suffix(".wav"), folder)
            (folder / f"{words.stem}.lab").write_text(transcript + "\n")
        shutil.copy(words, folder)
    join(sorted(out.glob("test/*/*.wav")), 3600, out / "hour/hour.wav")
    entries = re.findall(r"^([^;\s]\S*)\s+/(.*)/", (timit / "timitdic.txt").read_text(), re.M)
    lines = (f"{word}\t{re.sub('[0-9]', '', phones)}\n" for word, phones in entries)
    (out / "words.dict").write_text("".join(lines))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
