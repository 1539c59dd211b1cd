"""A folder or an archive as its files. Archives are read into memory, and never unpacked."""

import posixpath
import re
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from hybrid_jax.data.files import read_bytes, unreadable

Files = dict[str, Callable[[], bytes]]  # by their paths inside, with forward slashes

MAX_BYTES = 16 * 2**30  # in an archive, unpacked
_CLUTTER = re.compile(r"(^|/)\.(_|ipynb_checkpoints/)")
# A zip that is encrypted, or compressed in an unknown way, raises a RuntimeError.
_FAULTS = OSError, EOFError, RuntimeError, zlib.error, tarfile.TarError, zipfile.BadZipFile


def holds_files(path: Path) -> bool:
    """Whether it is a folder, or is named like an archive."""
    return path.is_dir() or path.name.lower().endswith((".tar.gz", ".tgz", ".tar", ".zip"))


def files(path: Path) -> Files:
    """Everything inside, but for the copies that macOS and Jupyter leave about."""
    found: Files
    try:
        if path.is_dir():
            found = {x.relative_to(path).as_posix(): partial(read_bytes, x) for x in _walk(path)}
        elif path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                _check_size(sum(member.file_size for member in zipped.infolist()))
                names = (name for name in zipped.namelist() if not name.endswith("/"))
                found = {x.replace("\\", "/"): partial(bytes, zipped.read(x)) for x in names}
        else:
            found = _untarred(path)
    except _FAULTS as error:
        raise unreadable(path, error) from None
    return {name.removeprefix("./"): x for name, x in found.items() if not _CLUTTER.search(name)}


def _walk(root: Path) -> Iterator[Path]:
    """The files that are not hidden. Links are followed, but no folder is read twice."""
    waiting, seen = deque([root]), set(root.resolve().parents)
    while waiting:
        folder = waiting.popleft()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        for entry in sorted(x for x in folder.iterdir() if not x.name.startswith(".")):
            if entry.is_file():
                yield entry
            elif not entry.exists():
                raise OSError(f"{entry} is a link to nothing")
            elif entry.is_dir() and entry.is_symlink():
                waiting.append(entry)  # last, so that a folder keeps its own name if it is here
            elif entry.is_dir():
                waiting.appendleft(entry)


def _untarred(path: Path) -> Files:
    found: Files = {}
    links, size = {}, 0
    with tarfile.open(path) as tar:
        for member in tar:
            name = posixpath.normpath(member.name)
            if member.issym() or member.islnk():
                start = posixpath.dirname(name) if member.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(start, member.linkname))
            elif member.isfile() and (file := tar.extractfile(member)):
                _check_size(size := size + member.size)
                found[name] = partial(bytes, file.read())
    # What a link to one of the archive's own folders leads to is there already.
    inside = {".", *found, *links, *(str(x) for name in found for x in PurePosixPath(name).parents)}
    for name, target in links.items():
        if target in found:
            found[name] = found[target]
        elif target not in inside:
            raise OSError(f"{name} is a link to {target}, which was not packed with it")
    return found


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise OSError(f"it holds over {MAX_BYTES >> 30} GiB. Unpack it, and give the folder")


def natural_order(name: str) -> list[str | int]:
    """A key that sorts the numbers in names by their values."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", name.lower()))]
