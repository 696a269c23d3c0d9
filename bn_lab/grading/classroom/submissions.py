"""What each student handed in."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath

from bn_lab.grading.classroom.archives import File, file_at, files_in, walk
from bn_lab.grading.classroom.names import personal_words, printable
from bn_lab.grading.classroom.notes import MAYBE_THE_SAME, Note
from bn_lab.grading.classroom.owners import Claim, OnePer, claims_on, is_document
from bn_lab.grading.classroom.sites import Owner
from bn_lab.grading.classroom.work import MOST_BYTES_BESIDE, Work, kind_of, read_work

__all__ = ["Submission", "find_submissions", "one_student", "printable", "read_path"]
_COPY_NUMBER = re.compile(r"(-\d+| ?\(\d+\))(?=\.\w+$)")  # Canvas and browsers add one
_MOST_FILES_IN_A_PACKAGE = 500


@dataclass(frozen=True, eq=False)
class Submission:
    owner: Owner
    files: Mapping[File, PurePosixPath]  # with their paths before a site renamed them
    shared: list[File] = field(default_factory=list)  # nobody's, such as the class's data
    notes: list[Note] = field(default_factory=list)

    def beside(self, file: File) -> dict[str, File]:
        """The other files, by their paths from this one's folder.

        Code finds more through sys.path, and a site may file two uploads apart. So the student's
        files from elsewhere are offered too, by their names and by their paths from above.
        """
        own = {each: path for each, path in self.files.items() if each is not file}
        folder = self.files[file].parent
        elsewhere = {each: path for each, path in own.items() if folder not in path.parents}
        found = {path.name: each for each, path in elsewhere.items()}
        for above in reversed(folder.parents):
            found |= _below(above, elsewhere)
        found |= _below(folder, {each: each.path for each in self.shared} | own)
        return {_COPY_NUMBER.sub("", name): each for name, each in found.items()} | found

    def read(self, file: File) -> Work:
        return read_work(file.path.name, file.read(), _readers(self.beside(file)))


def find_submissions(
    source: Path, skip: Path | None = None, one_per: OnePer = None
) -> tuple[list[Submission], list[File]]:
    """The students in a folder or a zip, and the files that are nobody's."""
    files = files_in(source, skip)
    claims = defaultdict(list)
    for claim in claims_on(files, one_per):
        claims[claim.owner.key].append(claim)
    claimed = {claim.file for each in claims.values() for claim in each}
    nobodys = [file for file in files if file not in claimed]
    shared = [file for file in nobodys if not is_document(file)]  # which may be a printed answer
    firsts = [each[0] for each in claims.values()]
    owners, doubts = _with_distinct_names([claim.owner for claim in firsts]), _doubts(firsts)
    submissions = [
        Submission(
            owner, {c.file: c.original for c in claims[owner.key]}, shared, doubts[owner.key]
        )
        for owner in owners
    ]
    return sorted(submissions, key=lambda each: each.owner.name.casefold()), nobodys


def one_student(folder: Path) -> Submission:
    """Everything in a folder, as one student's."""
    return Submission(Owner("", folder.name), {file: file.path for file in files_in(folder)})


def read_path(path: Path) -> Work:
    """One file, with what it uses beside it. A folder is entered only if the code names it."""
    data, path = file_at(path, PurePosixPath(path.name)).read(), path.absolute()
    looks_up = re.search(rb"""\.\.[/\\'"]|\.parent""", data)
    homes = [path.parent.parent, path.parent] if looks_up else [path.parent]
    entries = [each for home in homes for each in home.iterdir() if each not in (path, path.parent)]
    offered = [file_at(each, PurePosixPath(each.name)) for each in entries if each.suffix]
    folders = {each.name: each for each in entries if each.name.isidentifier() and each.is_dir()}
    while True:
        by_name = {file.path.name: file for file in offered}
        readers = _readers(by_name | {str(file.path): file for file in offered})
        work = read_work(path.name, data, readers)
        modules = [text.decode(errors="replace") for n, text in work.beside.items() if kind_of(n)]
        named = folders.keys() & set(re.findall(r"\w+", "\n".join([work.code, *modules])))
        if not named:
            return work
        for folder in map(folders.pop, sorted(named)):
            offered += _first_few(walk(folder, folder.parent))


def _below(folder: PurePosixPath, paths: Mapping[File, PurePosixPath]) -> dict[str, File]:
    inside = {file: path for file, path in paths.items() if folder in path.parents}
    return {str(path.relative_to(folder)): file for file, path in inside.items()}


def _first_few(files: Iterable[File]) -> list[File]:
    """The code may only happen to mention a large folder, such as Documents."""
    kept, room = [], MOST_BYTES_BESIDE
    for file in islice(files, _MOST_FILES_IN_A_PACKAGE):
        if file.size <= room:
            kept.append(file)
            room -= file.size
    return kept


def _readers(files: Mapping[str, File]) -> dict[str, Callable[[], bytes]]:
    return {name: file.read for name, file in files.items() if file.size <= MOST_BYTES_BESIDE}


def _with_distinct_names(owners: list[Owner]) -> list[Owner]:
    uses = Counter(owner.name for owner in owners)

    def name(owner: Owner) -> str:
        if uses[owner.name] == 1:
            return owner.name
        return f"{owner.name} {owner.id}" if owner.site else owner.key

    return [owner._replace(name=printable(name(owner))) for owner in owners]


def _doubts(claims: list[Claim]) -> dict[str, list[Note]]:
    """Notes for the students who were kept apart, but may be one."""
    alike = defaultdict(list)
    doubts = defaultdict(list)
    for claim in claims:
        owner = claim.owner
        name = owner.name if owner.site else PurePosixPath(owner.key).name
        alike[personal_words(name) or PurePosixPath(owner.key).parent].append(owner)
        if claim.is_unsure:
            text = (
                f"shares {claim.file.path.parent} with others; "
                "if that is one student's folder, pass --one-per folder"
            )
            doubts[owner.key].append(Note(MAYBE_THE_SAME, text))
    for owners in alike.values():
        if len(owners) > 1 and not all(owner.site for owner in owners):
            for owner in owners:
                other = next(each for each in owners if each is not owner)
                text = f"may be the same student as {other.name if other.site else other.key}"
                doubts[owner.key] = [Note(MAYBE_THE_SAME, text)]
    return doubts
