"""What a learner is told."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True, repr=False)
class Result:
    exercise: str
    score: float  # from 0 to 1: the share of inputs that the answer got right
    feedback: str
    mistakes: tuple[str, ...] = ()  # short labels, by which a class summary counts
    seed: int | None = None

    @property
    def passed(self) -> bool:
        return self.score == 1

    @property
    def headline(self) -> str:
        return f"{'✓' if self.passed else '✗'} {self.exercise}: {self.score:.0%}"

    def __bool__(self) -> bool:
        return self.passed

    def points(self) -> float:
        """Print the feedback and return the score, which nbgrader reads as partial credit."""
        print(self)
        return self.score

    def __repr__(self) -> str:
        return f"{self.headline}\n{self.feedback}"

    def _repr_html_(self) -> str:
        color = "#009E73" if self.passed else "#D55E00"
        return (
            f'<div style="border-left:4px solid {color};padding:0.2em 0.8em">'
            f"<strong>{escape(self.headline)}</strong>"
            f'<pre style="white-space:pre-wrap;margin:0.4em 0">{escape(self.feedback)}</pre></div>'
        )


def total(results: Iterable[Result]) -> float:
    return round(sum(result.score for result in results), 2)
