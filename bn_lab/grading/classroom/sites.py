"""Reading who handed a file in from the name that a course site gave it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import NamedTuple

from bn_lab.grading.classroom.names import YEAR, personal_words
from bn_lab.grading.classroom.work import kind_of

CANVAS, MOODLE, BLACKBOARD, BRIGHTSPACE = "canvas", "moodle", "blackboard", "brightspace"
_MOODLE = re.compile(r"(?P<name>.+?)_(?P<id>\d+)_assignsubmission_[a-z]+_?(?P<original>.*)")
_BLACKBOARD = re.compile(
    r"(?P<title_and_user>.+_.+?)_attempt_(?P<attempt>\d{4}(-\d\d){5})_?(?P<original>.*)"
)
_BRIGHTSPACE = re.compile(
    r"(?!20\d\d-(20)?\d\d? )(?P<id>\d+)-\d+ - (?P<name>.+?) ?- "  # "2026-27 - " is a school year
    r"((?P<attempt>.*?20\d\d.*?\d.*?) - )?(?P<original>.*)"
)
_CANVAS = re.compile(
    r"((LATE_)?anon_(?P<alias>[^\W_]+)|(?P<name>.*?)(_(?i:late))?_(?P<id>\d+))"
    r"_((?P<attachment>\d+)_(?P<original>.+)|(text|link)\.html)"
)


class Owner(NamedTuple):
    key: str  # the same in every run
    name: str
    site: str = ""
    id: str = ""  # as the site's gradebook knows the student


class Label(NamedTuple):
    owner: Owner
    original: str  # what the student called the file, under a folder for the attempt if it has one


def read_labels(names: Collection[str]) -> dict[str, Label]:
    """Those of a class's file and folder names that a site made."""
    return _canvas(names) | _blackboard(names) | _brightspace(names) | _moodle(names)


def _moodle(names: Iterable[str]) -> dict[str, Label]:
    labels = {}
    for match in _matches(_MOODLE, names):
        is_blind = match["name"] == "Participant"
        name = f"Participant {match['id']}" if is_blind else match["name"]
        labels[match.string] = Label(_owner(MOODLE, match["id"], name), match["original"])
    return labels


def _brightspace(names: Iterable[str]) -> dict[str, Label]:
    return {
        match.string: Label(_owner(BRIGHTSPACE, match["id"], match["name"]), _in_attempt(match))
        for match in _matches(_BRIGHTSPACE, names)
    }


def _blackboard(names: Iterable[str]) -> dict[str, Label]:
    """Both the title and a user name can hold underscores. The title is what all have in common."""
    matches = _matches(_BLACKBOARD, names)
    starts = {match["title_and_user"] for match in matches}
    pieces = zip(*(start.split("_")[:-1] for start in starts), strict=False)
    common = list(takewhile(lambda each: len(set(each)) == 1, pieces))
    title_length = len(common) if common and len(starts) > 1 else 1
    labels = {}
    for match in matches:
        user = match["title_and_user"].split("_", title_length)[-1]
        owner = Owner(f"{BLACKBOARD}:{match['title_and_user']}", user, BLACKBOARD, user)
        labels[match.string] = Label(owner, _in_attempt(match))
    return labels


def _canvas(names: Iterable[str]) -> dict[str, Label]:
    """Students use such names too, as in hw_2026_1001_alice, so the class must bear it out."""
    by_user, uses = defaultdict(list), defaultdict(set)
    for match in _matches(_CANVAS, names):
        if match["alias"] or personal_words(match["name"]):
            user = match["id"] or f"anon_{match['alias']}"
            by_user[user].append(match)
            uses[match["attachment"]].add((user, personal_words(match["original"] or "")))

    def is_possible(matches: list[re.Match[str]]) -> bool:
        attachments = {match["attachment"] for match in matches} - {None}
        has_one_name = len({match["name"] for match in matches}) == 1
        return has_one_name and all(len(uses[each]) == 1 for each in attachments)

    possible = {user: matches for user, matches in by_user.items() if is_possible(matches)}
    names_seen = {each[0]["name"] for each in possible.values() if _name_one_person(each)}
    labels: dict[str, Label] = {}
    doubted = {each[0]["name"] for user, each in by_user.items() if user not in possible}
    for user, matches in possible.items():
        name, originals = matches[0]["name"], _originals(matches)
        is_one, is_year = _name_one_person(matches), bool(YEAR.fullmatch(user))
        if name is None or names_seen - {name}:  # others in the class have such names too
            is_real = is_one or not is_year
        else:
            are_drafts = is_one and not is_year and len(set(originals)) == len(originals)
            is_real = len(originals) == 1 or are_drafts
        if is_real:
            shown = f"{name} {user}" if name else user
            owner = Owner(f"{CANVAS}:{user}", shown, CANVAS, matches[0]["id"] or "")
            labels |= {match.string: Label(owner, match["original"] or "") for match in matches}
        else:
            doubted.add(name)
    # One false match shows that its first word is no student's name.
    false = {
        match.string for match in _matches(_CANVAS, labels) if match["name"] in doubted - {None}
    }
    return {name: label for name, label in labels.items() if name not in false}


def _originals(matches: list[re.Match[str]]) -> list[str]:
    """The names of the files with code, if there are any."""
    names = [match["original"] or "" for match in matches]
    return [name for name in names if kind_of(name) or name.endswith(".zip")] or names


def _name_one_person(matches: list[re.Match[str]]) -> bool:
    return len({personal_words(name) for name in _originals(matches)} - {frozenset()}) <= 1


def _owner(site: str, number: str, name: str) -> Owner:
    return Owner(f"{site}:{number}", name, site, number)


def _in_attempt(match: re.Match[str]) -> str:
    return f"{match['attempt'] or '.'}/{match['original']}"


def _matches(pattern: re.Pattern[str], names: Iterable[str]) -> list[re.Match[str]]:
    return [match for name in sorted(names) if (match := pattern.fullmatch(name))]
