"""The boxes at the end of a chapter, made from its exercise set."""

from html import escape

from docutils import nodes
from sphinx.util.docutils import SphinxDirective

from bn_lab.grading.sets import PRELUDE, Exercise, find_set


class ExerciseSet(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        group = find_set(self.arguments[0])
        self.env.note_dependency(str(group.path))
        link = f'<a href="../notebooks/exercises/{group.path.name}" download>notebook</a>'
        intro = f"Answer here, and your code stays in this browser. Or work in the {link}."
        return [_html(f"<p>{intro}</p>"), *(self._box(each, link) for each in group.exercises)]

    def _box(self, exercise: Exercise, link: str) -> nodes.Node:
        heading, task = exercise.statement.split("\n", 1)
        box = nodes.container(classes=["bn-exercise"], ids=[f"exercise-{exercise.name}"])
        box += nodes.rubric(text=heading.lstrip("# "))
        self.state.nested_parse(task.splitlines(), self.content_offset, box)
        if exercise.needs:
            box += _code(exercise.starter)
            box += _html(
                f"<p>{exercise.needs.title()} does not run in a browser: use the {link}.</p>"
            )
        else:
            box += _html(_editor(exercise))
        box += _html("<details><summary>Solution</summary>")
        box += [_code(exercise.solution), _html("</details>")]
        return box


def _editor(exercise: Exercise) -> str:
    return (
        f'<div class="bn-editor" data-exercise="{exercise.name}">'
        f'<textarea aria-label="Your answer to {exercise.name}" rows="8" wrap="off" '
        f'spellcheck="false" autocapitalize="off">{escape(PRELUDE + exercise.starter)}</textarea>'
        '<div class="bn-buttons"><button type="button" data-action="check">Check</button>'
        '<button type="button" data-action="stop" hidden>Stop</button>'
        '<button type="button" data-action="reset">Start over</button>'
        '<span class="bn-passed" hidden>✓ Passed</span></div>'
        '<pre class="bn-feedback" role="status" tabindex="0"></pre></div>'
    )


def _code(source: str) -> nodes.Node:
    return nodes.literal_block(source, source, language="python")


def _html(markup: str) -> nodes.Node:
    return nodes.raw("", markup, format="html")
