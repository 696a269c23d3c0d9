"""Listing the files in a folder or a zip. Nothing is unpacked, so no path in a zip is obeyed."""

import io
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import IO, NoReturn
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from bn_lab.grading.classroom.work import MOST_FILE_BYTES, UnreadableFileError

# For one zip among the submissions, with all the zips inside it.
MOST_ZIP_FILES, MOST_ZIP_BYTES, MOST_ZIP_DEPTH = 2000, 500 * 2**20, 3
_CLUTTER = re.compile(
    r"\._.*|\.DS_Store|Thumbs\.db|desktop\.ini|__MACOSX|__pycache__|\.ipynb_checkpoints|\.git"
    r"|\.virtual_documents|site-packages"
)
_VENV_MARK = "pyvenv.cfg"
_VENV_FOLDERS = {"bin", "etc", "include", "lib", "lib64", "scripts", "share"}
_ZIP_ERRORS = (BadZipFile, EOFError, NotImplementedError, UnicodeError, zlib.error)
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # flags of a zip's entry


@dataclass(frozen=True, eq=False)
class File:
    path: PurePosixPath  # in which a zip counts as a folder
    size: int
    open: Callable[[], IO[bytes]]

    def read(self) -> bytes:
        if self.size > MOST_FILE_BYTES:
            raise UnreadableFileError(f"it is larger than {MOST_FILE_BYTES >> 20} MB")
        try:
            with self.open() as stream:
                return stream.read(self.size)
        except OSError as error:
            raise UnreadableFileError(f"it cannot be opened ({error.strerror})") from error
        except _ZIP_ERRORS as error:
            raise UnreadableFileError(f"its zip is damaged ({error})") from error


def files_in(source: Path, skip: Path | None = None) -> list[File]:
    """A zip that is damaged or too large stays in the list, as a file that cannot be read."""
    if source.is_dir():
        files = list(walk(source, source, skip.resolve() if skip else None))
    elif source.is_file():
        try:
            archive = ZipFile(source)
            files = _entries(lambda: archive, PurePosixPath())
        except _ZIP_ERRORS as error:
            raise ValueError(f"{source} is neither a folder nor a whole zip") from error
    else:
        raise ValueError(f"{source} does not exist: check the path")
    files = [inner for file in files for inner in (_unzipped(file) if is_zip(file) else [file])]
    return sorted(files, key=lambda file: file.path)


def walk(folder: Path, root: Path, skip: Path | None = None) -> Iterator[File]:
    try:
        names = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        reason = f"it cannot be opened ({error.strerror})"
        yield _refused(PurePosixPath(*folder.relative_to(root).parts, "*.ipynb"), reason)
        return
    for name in names:
        path = folder / name
        relative = PurePosixPath(*path.relative_to(root).parts)
        if _is_clutter(name, _VENV_MARK in names) or Path(os.path.realpath(path)) == skip:
            continue
        if path.is_symlink():  # it could lead to another's work, or to the instructor's files
            yield _refused(relative, "it is a link, and links are not followed")
        elif path.is_dir():
            yield from walk(path, root, skip)
        else:
            yield file_at(path, relative)


def file_at(path: Path, name: PurePosixPath) -> File:
    if not path.is_file():
        return _refused(name, "it does not exist, or is not an ordinary file")
    return File(name, path.stat().st_size, lambda: path.open("rb"))


def is_zip(file: File) -> bool:
    return file.path.suffix.lower() == ".zip"


def _unzipped(file: File) -> list[File]:
    files, count, size = [], 0, 0
    try:
        for inner, is_opened in _inside(file, depth=1):
            count, size = count + 1, size + inner.size
            if count > MOST_ZIP_FILES or size > MOST_ZIP_BYTES:
                raise UnreadableFileError(
                    f"it holds more than {MOST_ZIP_FILES} files or {MOST_ZIP_BYTES >> 20} MB"
                )
            if not is_opened:
                files.append(inner)
    except UnreadableFileError as error:
        return [_refused(file.path, str(error))]
    return files or [_refused(file.path, "it is an empty zip")]


def _inside(file: File, depth: int) -> Iterator[tuple[File, bool]]:
    """Each file, and whether it is a zip whose files follow. A zip counts before it is read."""
    try:
        if depth > MOST_ZIP_DEPTH:
            raise UnreadableFileError(f"its zips are nested more than {MOST_ZIP_DEPTH} deep")
        entries = _entries(partial(_in_memory, file), file.path)
    except UnreadableFileError as error:
        yield _refused(file.path, str(error)), False
        return
    for inner in entries:
        yield inner, is_zip(inner)
        if is_zip(inner):
            yield from _inside(inner, depth + 1)


@lru_cache(maxsize=8)  # a whole class's zips might not fit in memory
def _in_memory(file: File) -> ZipFile:
    try:
        return ZipFile(io.BytesIO(file.read()))
    except _ZIP_ERRORS as error:
        raise UnreadableFileError("it is a damaged zip, or none at all") from error


def _entries(archive: Callable[[], ZipFile], root: PurePosixPath) -> list[File]:
    entries = [(_parts(entry), entry) for entry in archive().infolist()]
    venvs = {parts[:-1] for parts, _ in entries if parts[-1:] == (_VENV_MARK,)}
    files: dict[PurePosixPath, File] = {}
    for parts, entry in entries:
        if parts and not entry.filename.endswith(("/", "\\")) and not _in_clutter(parts, venvs):
            path = root.joinpath(*parts)
            while path in files:  # a zip can hold two files of one name
                path = path.with_name(f"{path.stem} ({len(files)}){path.suffix}")
            files[path] = File(path, entry.file_size, partial(_open_entry, archive, entry))
    return list(files.values())


def _parts(entry: ZipInfo) -> tuple[str, ...]:
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:  # macOS writes UTF-8 without saying so
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return tuple(part for part in re.split(r"[/\\]", name) if part not in ("", ".", ".."))


def _open_entry(archive: Callable[[], ZipFile], entry: ZipInfo) -> IO[bytes]:
    if entry.flag_bits & _ENCRYPTED:
        raise UnreadableFileError("its zip needs a password")
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # the others unpack without a limit
        raise UnreadableFileError("its zip uses an unusual compression")
    return archive().open(entry)


def _in_clutter(parts: tuple[str, ...], venvs: Collection[tuple[str, ...]]) -> bool:
    return any(_is_clutter(part, parts[:depth] in venvs) for depth, part in enumerate(parts))


def _is_clutter(name: str, in_venv: bool) -> bool:
    return bool(_CLUTTER.fullmatch(name)) or (in_venv and name.lower() in _VENV_FOLDERS)


def _refused(path: PurePosixPath, reason: str) -> File:
    def refuse() -> NoReturn:
        raise UnreadableFileError(reason)

    return File(path, 0, refuse)
