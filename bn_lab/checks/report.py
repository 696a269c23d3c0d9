"""What the suite found, as a table for a terminal or a notebook."""

from dataclasses import dataclass, field
from typing import NamedTuple

from bn_lab.core.markup import summary_with_table


class Result(NamedTuple):
    check: str
    dtype: str
    problem: str | None = None  # None if it passed
    cause: str | None = None  # a known bug with the same numbers, a hint, or an error's origin


@dataclass(frozen=True, repr=False)
class Report:
    results: list[Result]
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by the check's name

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.problem]

    @property
    def passed(self) -> bool:
        """Whether some checks ran, and none failed."""
        return bool(self.results) and not self.failures

    def __repr__(self) -> str:
        width = max((len(f"{row.check}, {row.dtype}") for row in self._rows()), default=0)
        rows = [
            f"{f'{row.check}, {row.dtype}':{width}}  {row.problem}\n{'':{width}}  ↳ {row.cause}"
            for row in self._rows()
        ]
        return "\n".join([self._summary(), *rows])

    def _repr_html_(self) -> str:
        header = "Check", "Data", "What went wrong", "Likely cause"
        return summary_with_table(self._summary(), header, self._rows())

    def _rows(self) -> list[Result]:
        """The failures, with those that say the same thing as one row."""
        alike: dict[tuple[str | None, str | None], list[Result]] = {}
        for failure in self.failures:
            alike.setdefault((failure.problem, failure.cause), []).append(failure)
        rows = []
        for said, group in alike.items():
            first, *others = dict.fromkeys(each.check for each in group)
            checks = " and ".join([first, *([f"{len(others)} more"] if others[1:] else others)])
            dtypes = "/".join(dict.fromkeys(each.dtype for each in group))
            rows.append(Result(checks, dtypes, *said))
        return rows

    def _summary(self) -> str:
        ran = len(self.results)
        score = f"{ran - len(self.failures)} of {ran} checks passed." if ran else "No check ran."
        left_out = ", ".join(f"{name} ({reason})" for name, reason in self.left_out.items())
        return f"{score} Left out: {left_out}." if left_out else score
