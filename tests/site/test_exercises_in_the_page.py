from playwright.sync_api import expect

from bn_lab.grading.sets import PRELUDE, exercise_sets, exercises
from bn_lab.notebooks import chapter_paths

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


def test_every_numpy_solution_passes_in_the_browser(page, site):
    page.goto(site + "book/index.html")
    answers = [[e.name, PRELUDE + e.solution] for e in exercises().values() if not e.needs]
    results = page.evaluate(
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
    assert [result for result in results if not result.get("passed")] == []


def test_each_chapter_shows_its_exercises(page, site):
    for path, group in zip(chapter_paths(), exercise_sets().values(), strict=True):
        page.goto(f"{site}book/{path.stem}.html")
        assert page.locator(".bn-exercise").count() == len(group.exercises)
        assert page.locator(".bn-editor").count() == sum(not e.needs for e in group.exercises)
