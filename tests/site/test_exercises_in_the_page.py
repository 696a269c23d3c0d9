from playwright.sync_api import expect

from bn_lab.grading.sets import PRELUDE, exercise_sets, exercises
from bn_lab.notebooks import chapter_paths
from tests.grading.notebooks import IN_AN_EDITOR

expect.set_options(timeout=90_000)


def submit(page, name, code):
    editor = page.locator(f"[data-exercise={name}]")
    editor.locator("textarea").fill(code)
    editor.get_by_role("button", name="Check").click()
    return editor


def test_wrong_endless_and_right_answers_and_a_reload(page, site):
    page.goto(site + "book/02-two-modes.html")
    right = PRELUDE + exercises()["running_update"].solution

    editor = submit(page, "running_update", right.replace(" * n / (n - 1)", ""))
    expect(editor.locator(".bn-feedback")).to_contain_text("lacks Bessel's correction")

    submit(page, "running_update", "while True: pass")
    editor.get_by_role("button", name="Stop").click()
    expect(editor.locator(".bn-feedback")).to_have_text("Stopped.")

    submit(page, "running_update", code := right + "\nprint('<b>hello</b>')")
    expect(editor.locator(".bn-feedback")).to_contain_text("<b>hello</b>")
    page.reload()
    expect(editor.locator("textarea")).to_have_value(code)
    expect(editor.locator(".bn-passed")).to_be_visible()


def checked(page, site, answers):
    """The results for (name, code) pairs, one after another in the same Python."""
    page.goto(site + "book/index.html")
    return page.evaluate(
        """async (answers) => {
            const worker = new Worker("../_static/python-worker.mjs", { type: "module" });
            const results = [];
            for (const [name, code] of answers) {
                worker.postMessage({ name, code });
                results.push(await new Promise(done => {
                    worker.onmessage = event => event.data.running || done(event.data);
                }));
            }
            return results;
        }""",
        answers,
    )


def test_every_numpy_solution_passes_in_the_browser(page, site):
    answers = [[e.name, PRELUDE + e.solution] for e in exercises().values() if not e.needs]
    assert [result for result in checked(page, site, answers) if not result.get("passed")] == []


def test_the_browser_gives_the_scores_of_every_other_route(page, site):
    stacks = "def exact_statistics(b): return np.vstack(b).mean(0), np.vstack(b).var(0, ddof=1)"
    answers = [["channel_means", code] for code, _ in IN_AN_EDITOR.values()]
    *results, stacked = checked(page, site, [*answers, ["exact_statistics", PRELUDE + stacks]])
    for (name, (_, score)), result in zip(IN_AN_EDITOR.items(), results, strict=True):
        assert result.get("score") == score, (name, result)
    assert stacked["score"] == 0


def test_each_chapter_shows_its_exercises(page, site):
    for path, group in zip(chapter_paths(), exercise_sets().values(), strict=True):
        page.goto(f"{site}book/{path.stem}.html")
        assert page.locator(".bn-exercise").count() == len(group.exercises)
        assert page.locator(".bn-editor").count() == sum(not e.needs for e in group.exercises)
