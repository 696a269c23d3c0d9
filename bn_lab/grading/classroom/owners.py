"""Who each file belongs to. Merging two students is the worst mistake: doubt keeps them apart."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from bn_lab.grading.classroom.archives import File, is_zip
from bn_lab.grading.classroom.names import is_handout, is_section, personal_words, stem
from bn_lab.grading.classroom.sites import CANVAS, Label, Owner, read_labels
from bn_lab.grading.classroom.work import UnreadableFileError, answered_in, kind_of, read_work

OnePer = Literal["file", "folder"] | None
_MOST_VERSIONS = 5  # a folder with more is more likely a class than one student's drafts
_DOCUMENT = re.compile(r"\.(pdf|html?|docx?|odt|rtf|pages|rar|7z|tar|tgz|tar\.gz)$", re.IGNORECASE)
_IMPORT = re.compile(r"(?:\bfrom|\bimport|%run)[ \t]+([\w. \t,]+)")
_TEXT_SUFFIXES = ("", ".txt", ".md", ".json")  # under which code is handed in by mistake
_HELPER_NAME = re.compile(r"(my_?)?(helpers?|utils?|tools|common|lib)\.py")


class Claim(NamedTuple):
    owner: Owner
    file: File
    original: PurePosixPath  # its path before a site renamed it
    is_unsure: bool = False  # whether the owner may be the same as that of a file beside it


def claims_on(files: Sequence[File], one_per: OnePer = None) -> list[Claim]:
    labels = read_labels({part for file in files for part in file.path.parts})
    labels = {name: labels[name] for name in labels.keys() - _wrappers(labels, files)}
    by_site = {file: claim for file in files if (claim := _by_label(file, labels))}
    plain = [file for file in files if file not in by_site]
    return [*by_site.values(), *_Layout(plain, one_per).split(PurePosixPath(), plain)]


def may_hold_answers(file: File) -> bool:
    if kind_of(file.path.name) or is_zip(file):  # a zip that is listed could not be read
        return True
    is_text = file.path.suffix.lower() in _TEXT_SUFFIXES and file.path.stem.lower() != "readme"
    return is_text and bool(_answered_in(file))


def is_document(file: File) -> bool:
    return bool(_DOCUMENT.search(file.path.name))


def _wrappers(labels: dict[str, Label], files: Sequence[File]) -> set[str]:
    """A class's folder, such as physics_101_2026_uploads, can look like a file from Canvas."""
    canvas = {name: label.owner for name, label in labels.items() if label.owner.site == CANVAS}
    inside = defaultdict(list)
    for file in filter(may_hold_answers, files):
        for depth, part in enumerate(file.path.parts[:-1]):
            if part in canvas:
                inside[part].append(file.path.parts[depth + 1 :])
    wrappers = set()
    for name, paths in inside.items():
        has_peers = set(canvas.values()) - {canvas[name], *(canvas.get(p[-1]) for p in paths)}
        people = {personal_words("/".join(parts)) for parts in paths} - {frozenset()}
        if len(people) > 1 and not has_peers:
            wrappers.add(name)
    return wrappers


def _by_label(file: File, labels: dict[str, Label]) -> Claim | None:
    parts = file.path.parts
    for depth, part in enumerate(parts):
        if label := labels.get(part):
            original = PurePosixPath(*parts[:depth], label.original, *parts[depth + 1 :])
            return Claim(label.owner, file, original)
    return None


class _Layout:
    """Finding the students among files that no site has named."""

    def __init__(self, files: Sequence[File], one_per: OnePer) -> None:
        self._one_per, self._helpers = one_per, _helpers(files)

    def split(self, folder: PurePosixPath, files: Sequence[File]) -> Iterator[Claim]:
        """The students in a folder that is not itself one student's."""
        inside = defaultdict(list)
        for file in files:
            if file.path.parent != folder:
                inside[folder / file.path.relative_to(folder).parts[0]].append(file)
        loose = self._answers([file for file in files if file.path.parent == folder])
        entries = len(loose) + sum(bool(self._answers(each)) for each in inside.values())
        sure = [path for path, each in inside.items() if self._is_surely_one(path, each)]
        is_custom = len(sure) >= 2 and len(sure) > entries / 2  # one folder for each student

        for path, each in inside.items():
            if self._is_one(path, each, path in sure, is_custom, is_alone=entries == 1):
                owner = Owner(str(path), _shown(path))
                yield from (Claim(owner, file, file.path) for file in each)
            else:
                yield from self.split(path, each)
        is_unsure = bool(folder.name and not (self._one_per or is_section(folder.name)))
        for file in loose:
            is_nameless = folder.name and entries == 1 and not personal_words(file.path.name)
            owner = Owner(str(file.path), _shown(folder if is_nameless else file.path))
            yield Claim(owner, file, file.path, is_unsure and 1 < len(loose) <= _MOST_VERSIONS)
        # alice.pdf is a student, unless it is a printout of alice.ipynb.
        named = {personal_words(path.name) for path in [*inside, *(each.path for each in loose)]}
        for file in files:
            is_new = personal_words(file.path.name) not in {*named, frozenset()}
            if file.path.parent == folder and is_document(file) and is_new:
                yield Claim(Owner(str(file.path), _shown(file.path)), file, file.path)

    def _is_one(
        self, folder: PurePosixPath, files: list[File], sure: bool, custom: bool, is_alone: bool
    ) -> bool:
        answers = self._answers(files)
        if is_section(folder.name) or (self._one_per == "file" and len(answers) > 1):
            return False
        if not answers:
            is_package = any(file in self._helpers for file in files)
            documents = [file for file in files if is_document(file)]
            is_handed_in = custom or (bool(documents) and _are_generic(folder, documents))
            return bool(personal_words(folder.name)) and is_handed_in and not is_package
        if self._one_per == "folder":
            return sure or not is_alone or any(file.path.parent == folder for file in answers)
        return sure or (custom and bool(personal_words(folder.name)) and _are_few(answers))

    def _is_surely_one(self, folder: PurePosixPath, files: list[File]) -> bool:
        answers = self._answers(files)
        if not answers or is_section(folder.name) or not personal_words(folder.name):
            return False
        is_zipped = folder.suffix.lower() == ".zip"
        is_single = len(answers) == 1 and (is_zipped or answers[0].path.parent == folder)
        # Beside work.ipynb, a plots.py without answers is not another student.
        real = list(filter(_has_answers, answers)) or answers
        return is_single or (_are_few(real) and _are_generic(folder, real))

    def _answers(self, files: Sequence[File]) -> list[File]:
        return [file for file in files if may_hold_answers(file) and file not in self._helpers]


@lru_cache(maxsize=4096)
def _answered_in(file: File) -> set[str] | None:
    try:
        return answered_in(read_work(file.path.name, file.read(), {}))
    except UnreadableFileError:
        return None


def _has_answers(file: File) -> bool:
    return _answered_in(file) != set()  # one that cannot be read may have had some


def _are_few(answers: Collection[File]) -> bool:
    real = filter(_has_answers, answers)
    return sum(not is_handout(file.path.name) for file in real) <= _MOST_VERSIONS


def _are_generic(folder: PurePosixPath, files: Collection[File]) -> bool:
    """Whether their paths name nobody but the folder's owner."""
    parts = {part for file in files for part in file.path.relative_to(folder).parts}
    return all(personal_words(part) <= personal_words(folder.name) for part in parts)


def _helpers(files: Sequence[File]) -> set[File]:
    """The modules that a file beside them imports. One with answers in it is a student's."""
    imported = set()
    modules = [file for file in files if file.path.suffix == ".py"]
    folders = {folder for file in modules for folder in file.path.parents}
    for file in files:
        if kind_of(file.path.name) and file.path.parent in folders:
            with suppress(UnreadableFileError):
                work = read_work(file.path.name, file.read(), {})
                names = set(re.findall(r"\w+", " ".join(_IMPORT.findall(work.code))))
                imported |= {file.path.parent / name for name in names - {file.path.stem}}
    return {
        file
        for file in modules
        if imported & {file.path.with_suffix(""), *file.path.parents}
        and (_HELPER_NAME.fullmatch(file.path.name) or not file.size or not _has_answers(file))
    }


def _shown(path: PurePosixPath) -> str:
    return "/".join(map(stem, path.parts))
