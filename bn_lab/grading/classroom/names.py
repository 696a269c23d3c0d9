"""What the name of a file or folder says about whose it is."""

import re
import unicodedata
from functools import cache

from bn_lab.core.resources import resource
from bn_lab.grading.sets import exercise_sets, exercises

# Anyone might call their work so. Each may have a small number after it: hw1, draft 2, v3.
_COURSEWORK = (
    "answer answers assignment attempt backup batch batchnorm bn chapter chapters ch code completed"
    " copy course data done draft ex exercise exercises final first fixed handout helper helpers"
    " homework hw index instructions lab last late latest main my nb new norm normalization"
    " notebook notebooks notes of old part problem project ps pset readme report resubmission"
    " revised scratch second set sheet sol solution solutions solved src syllabus task test tests"
    " try untitled updated util utils v ver version week work writeup"
)
_WORD = r"[^\W\d_]+|\d+"
_SUFFIXES = r"(\.(ipynb|py|txt|json|zip|pdf|html?|docx?|odt|rtf|pages|rar|7z|tar|t?gz))+\s*$"
_COURSE_CODE = r"\b(cs|cse|comp|ece|eecs|math|stats?) \d+"
_SECTION = re.compile(r"\b(sections?|tutorials?|recitations?|cohorts?|class|submissions)\b")
_SECTION_IF_ALONE = re.compile(
    r"\b(late|sec|lab|group|ta|extensions?|resubmissions?|downloads?|students|morning|afternoon"
    r"|evening|fall|autumn|winter|spring|(mon|tues|wednes|thurs|fri)day)\b"
)
YEAR = re.compile(r"20\d\d")


def printable(text: str) -> str:
    """``text`` with accents composed, and with escapes for what UTF-8 or a terminal cannot hold."""
    return re.sub(
        "[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]",
        lambda match: ascii(match[0])[1:-1],
        unicodedata.normalize("NFC", text),
    )


def stem(name: str) -> str:
    return re.sub(_SUFFIXES, "", name, flags=re.IGNORECASE) or name


def words(text: str) -> list[str]:
    """Runs of letters and of digits, without case or accents."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return re.findall(_WORD, "".join(each for each in letters if not unicodedata.combining(each)))


def personal_words(name: str) -> frozenset[str]:
    """The words that might tell two students apart. "01-computes final (2).ipynb" has none."""
    without_copy_number = re.sub(r"\(\d+\)", " ", stem(name))
    return frozenset(_generic().sub(" ", " ".join(words(without_copy_number))).split())


def is_section(name: str) -> bool:
    """Whether a folder is named like a part of the class. "Monday Okafor" is a student."""
    text = " ".join(words(stem(name)))
    rest, count = _SECTION_IF_ALONE.subn(" ", text)
    has_a_name = any(word.isalpha() and len(word) > 1 for word in personal_words(rest))
    return bool(_SECTION.search(text)) or (count > 0 and not has_a_name)


def is_handout(name: str) -> bool:
    return stem(name) in _handouts()


@cache
def _handouts() -> list[str]:
    """The names of the notebooks that `bn-lab start` writes."""
    chapters = resource("book").glob("[0-9][0-9]-*.md")
    return [path.stem for path in [*chapters, *(each.path for each in exercise_sets().values())]]


@cache
def _generic() -> re.Pattern[str]:
    names = [*_handouts(), *exercises(), *exercise_sets(), *_COURSEWORK.split()]
    choices = "|".join(" ".join(words(name)) for name in names)
    return re.compile(rf"{_COURSE_CODE}|\b({choices})( \d\d?)?\b|\bsubmission\b")
