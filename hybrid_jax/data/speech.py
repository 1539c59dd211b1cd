"""Corpora of speech: which kind a path holds, and those that are folders of recordings."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple, NoReturn

from hybrid_jax.data import archives, audio, kaldi
from hybrid_jax.data.files import read_bytes
from hybrid_jax.data.lexicons import SILENCE, Lexicon, parse_lexicon
from hybrid_jax.data.manifests import read_manifest
from hybrid_jax.data.spelling import spoken_words
from hybrid_jax.data.textgrids import parse_textgrid, words_and_phones
from hybrid_jax.data.timed import Timed
from hybrid_jax.data.utterances import Utterance, of_file
from hybrid_jax.errors import UserError

__all__ = [
    "PLOSIVES",
    "SILENCE",
    "TIMIT_FOLDING",
    "Corpus",
    "Lexicon",
    "Utterance",
    "parse_lexicon",
    "read_corpus",
    "transcript_beside",
]

# The files that share a recording's name, by suffix: each one's content, and its place.
_Siblings = dict[str, tuple[Callable[[], bytes], str]]

_TIMIT_RATE = 16000  # its times are numbers of samples
_TIMED_LINE = re.compile(r"\s*[0-9.]+\s+[0-9.]+\s+[^\s0-9].*")
_CORE_TEST = """mdab0 mwbt0 felc0 mtas1 mwew0 fpas0 mjmp0 mlnt0 fpkt0 mlll0 mtls0 fjlm0 mbpm0 mklt0
fnlp0 mcmj0 mjdh0 fmgd0 mgrt0 mnjm0 fdhc0 mjln0 mpam0 fmld0""".split()
# Lee and Hon (1989). The glottal stop q is left out.
TIMIT_FOLDING = {"q": None} | {
    phone: group.split()[0]
    for group in (
        *("aa ao", "ah ax ax-h", "er axr", "hh hv", "ih ix", "l el", "m em", "n en nx", "ng eng"),
        *("sh zh", "uw ux", "sil pcl tcl kcl bcl dcl gcl h# pau epi"),
    )
    for phone in group.split()
}
PLOSIVES = ("p", "t", "k", "b", "d", "g", "dx")


class Corpus(NamedTuple):
    """A corpus's own splits and lexicon, where it has them."""

    train: list[Utterance]
    test: list[Utterance]
    lexicon: Lexicon | None = None


def read_corpus(path: Path, encoding: str = "utf-8", *, lenient: bool = False) -> Corpus:
    """An audio file, a manifest, a Kaldi or Common Voice folder, or a folder or archive of audio.

    The last may be AN4 or TIMIT. `encoding` is that of manifests and transcripts. If
    `lenient`, a fault in one recording of a folder is raised only when its audio is asked for.
    """
    if path.name == kaldi.INDEX or (path / kaldi.INDEX).is_file():
        return Corpus(kaldi.read_kaldi(path if path.is_dir() else path.parent, encoding), [])
    if (path / "clips").is_dir() and (path / "train.tsv").is_file():  # Common Voice
        test = read_manifest(path / "test.tsv", encoding) if (path / "test.tsv").exists() else []
        return Corpus(read_manifest(path / "train.tsv", encoding), test)
    if archives.holds_files(path):
        return _from_files(path, archives.files(path), encoding, lenient)
    if path.suffix.lower() in audio.SUFFIXES + audio.UNREADABLE:
        _check_readable(str(path))
        return Corpus([of_file(path, path.stem, str(path))], [])
    return Corpus(read_manifest(path, encoding), [])


def _check_readable(name: str) -> None:
    if name.lower().endswith(audio.UNREADABLE):
        raise UserError(f"{name}: convert it to WAV, FLAC, MP3, OGG or Opus.")


def _from_files(path: Path, files: archives.Files, encoding: str, lenient: bool) -> Corpus:
    # Copies of AN4 and TIMIT differ in the case of their names.
    top = f"{path.name}/" if path.is_dir() else ""
    lowered = {(top + name).lower(): content for name, content in files.items()}
    try:
        if any(name.endswith("etc/an4.dic") for name in lowered):
            return _an4(path, lowered)
        suffixes = {PurePosixPath(name).suffix for name in lowered}
        if ".phn" in suffixes and ".lab" not in suffixes:
            return _timit(path, lowered)
    except KeyError as error:
        raise UserError(f"{path} lacks {error.args[0]}.") from None
    return Corpus(_beside_transcripts(path, files, encoding, lenient), [])


def _beside_transcripts(
    path: Path, files: archives.Files, encoding: str, lenient: bool
) -> list[Utterance]:
    """The Montreal Forced Aligner's layout, in which a recording's folder is its speaker."""
    parts = {name: PurePosixPath(name) for name in sorted(files)}
    siblings: dict[PurePosixPath, _Siblings] = {}
    for name, file in parts.items():
        if file.name:
            own = siblings.setdefault(file.with_suffix(""), {})
            own[file.suffix.lower()] = files[name], f"{path}/{name}"
    utterances: dict[PurePosixPath, Utterance] = {}
    for name, file in parts.items():
        if file.suffix.lower() not in audio.SUFFIXES + audio.UNREADABLE:
            continue
        stem, place = file.with_suffix(""), f"{path}/{name}"
        utterance = Utterance(str(stem), place, files[name], "/".join(file.parent.parts))
        try:
            _check_readable(place)
            if stem in utterances:
                other = utterances[stem].place
                raise UserError(f"{other} and {place} have one name. Keep only one.")
            utterances[stem] = utterance._replace(
                words=_words(siblings[stem], encoding),
                marked=partial(_marked, siblings[stem]),
                file=path / name if path.is_dir() else None,
            )
        except UserError as error:
            if not lenient:
                raise
            fault = partial(_refuse, str(error))
            utterances[file] = utterance._replace(name=name, content=fault, words=())
    if not utterances:
        raise UserError(f"{path} holds no audio files.")
    return list(utterances.values())


def _refuse(message: str) -> NoReturn:
    raise UserError(message)


def transcript_beside(file: Path, encoding: str) -> tuple[str, ...] | None:
    """The words in the .lab, .txt or .TextGrid beside an audio file, if there is one."""
    near = filter(Path.is_file, map(file.with_suffix, (".lab", ".txt", ".TextGrid")))
    return _words({x.suffix.lower(): (partial(read_bytes, x), str(x)) for x in near}, encoding)


def _words(siblings: _Siblings, encoding: str) -> tuple[str, ...] | None:
    """A TextGrid's transcript is its tier of words or, if it has none, all its labels in turn.

    A file with no words counts as no transcript, since it may be one that was never filled in.
    """
    if text := siblings.get(".lab") or siblings.get(".txt"):
        return _transcript(text[0](), text[1], encoding) or None
    if not (grid := siblings.get(".textgrid")):
        return None
    tiers = parse_textgrid(grid[0](), grid[1])
    labels = words_and_phones(tiers).get("words") or sorted(x for y in tiers.values() for x in y)
    return spoken_words(" ".join(x.label for x in labels)) or None


def _marked(siblings: _Siblings) -> dict[str, list[Timed]]:
    if grid := siblings.get(".textgrid"):
        return words_and_phones(parse_textgrid(grid[0](), grid[1]))
    return {"words": _timit_labels(*siblings[".wrd"])} if ".wrd" in siblings else {}


def _timit_labels(content: Callable[[], bytes], place: str) -> list[Timed]:
    try:
        rows = filter(None, map(str.split, content().decode("latin-1").splitlines()))
        return [Timed(int(a) / _TIMIT_RATE, int(b) / _TIMIT_RATE, x) for a, b, x in rows]
    except ValueError:
        raise UserError(f"{place}: each line must be a first sample, an end and a label.") from None


def _transcript(content: bytes, place: str, encoding: str) -> tuple[str, ...]:
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
        if "\0" in text:  # as in UTF-16
            raise UnicodeError
    except UnicodeError:
        raise UserError(
            f"{place} is not {encoding} text. Name its encoding in data.encoding."
        ) from None
    lines = text.strip().splitlines()
    if lines[1:] and all(map(_TIMED_LINE.fullmatch, lines)):
        raise UserError(
            f"{place}, line 1: these are timed labels, and a transcript has only words. "
            "Timed phones go in data.alignments, as CTM."
        )
    return spoken_words(text)


def _lines(files: archives.Files, name: str) -> list[str]:
    return [line for line in files[name]().decode("latin-1").splitlines() if line.strip()]


def _an4(path: Path, files: archives.Files) -> Corpus:
    root, *others = (x.removesuffix("etc/an4.dic") for x in files if x.endswith("etc/an4.dic"))
    if others:
        raise UserError(f"{path} holds several copies of AN4. Name the folder of one.")

    def split(name: str) -> list[Utterance]:
        ids, texts = (
            _lines(files, f"{root}etc/an4_{name}.{x}") for x in ("fileids", "transcription")
        )
        if len(ids) != len(texts):
            raise UserError(f"{path}: an4_{name}.fileids and its transcription differ in length.")
        return [
            Utterance(
                file.name,
                f"{path}: {file}.wav",
                files[f"{root}wav/{file}.wav".lower()],
                file.parent.name,
                tuple(word for word in text.split() if word[0] not in "<("),
            )
            for file, text in zip((PurePosixPath(x.strip()) for x in ids), texts, strict=True)
        ]

    lexicon = parse_lexicon(_lines(files, f"{root}etc/an4.dic"), path)
    if "A" in lexicon:  # in this corpus it is the letter, which the dictionary lists second
        lexicon["A"].sort(key=lambda phones: phones != ("EY",))
    return Corpus(split("train"), split("test"), lexicon)


def _timit(path: Path, files: archives.Files) -> Corpus:
    """The sentences that everyone reads (sa1, sa2) are left out; the test set is the core one."""
    corpus = Corpus([], [])
    for name in sorted(name for name in files if re.search(r"/s[ix]\d+\.phn$", name)):
        file, place = PurePosixPath(name), f"{path}: {name}"
        speaker, is_test = file.parent.name.split("-")[-1], file.parts[-4:-3] == ("test",)
        if is_test and speaker not in _CORE_TEST:
            continue
        phones, words = tuple(_timit_labels(files[name], place)), str(file.with_suffix(".wrd"))
        siblings = {".wrd": (files[words], f"{path}: {words}")} if words in files else {}
        sounds = [str(file.with_suffix(suffix)) for suffix in audio.SUFFIXES]
        sound = next(filter(files.__contains__, sounds), sounds[0])
        utterance = Utterance(f"{speaker}_{file.stem}", place, files[sound], speaker, None, phones)
        utterance = utterance._replace(marked=partial(_marked, siblings))
        (corpus.test if is_test else corpus.train).append(utterance)
    if not corpus.train + corpus.test:
        raise UserError(
            f"{path} has .phn files, but not TIMIT's. List its recordings in a manifest, and give "
            "their timed phones in data.alignments."
        )
    return corpus
