"""What an instructor may have to act on."""

from typing import NamedTuple

# The headings of the summary, most urgent first.
KINDS = (
    NOT_GRADED := "Not graded",
    UNREADABLE := "Cannot be read",
    NO_CODE := "No notebook or script",
    WRONG_SET := "Another set's work",
    BLANK := "Blank",
    MAYBE_THE_SAME := "Perhaps one student in two rows",
    SEVERAL_FILES := "Several files",
    ABSENT_PACKAGE := "Needs a package that is not installed",
    STOPPED := "Ran out of time, or crashed",
    KNOWN_INPUTS := "Right only on the self-check's inputs",
    NOT_IN_GRADEBOOK := "Not in the gradebook",
    NEW_COLUMN := "The roster has no column for this set",
    EDIT_IN_DOUBT := "Hand edits to look at",
    GONE := "No longer in the sheet",
    CHANGED := "Changed grades",
    EDITED := "Edited by hand",
)


class Note(NamedTuple):
    kind: str
    text: str
