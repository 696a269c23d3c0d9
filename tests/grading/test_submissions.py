import subprocess
import sys
import time
from pathlib import Path

import pytest

from bn_lab.grading.classroom import archives
from bn_lab.grading.classroom.submissions import find_submissions, one_student, read_path
from bn_lab.grading.classroom.work import UnreadableFileError
from tests.grading.classes import notebook, script, write, zipped

ATTEMPT = "attempt_2026-01-05-10-00-00"
IMPORTS = notebook(1, first="from helpers import means")


def students(source, **options):
    submissions, _ = find_submissions(source, **options)
    return {each.owner.name: each for each in submissions}


# For each class: a file's name, and whose it is.
CLASSES = {
    "moodle folders": {
        "Ann Lee_7_assignsubmission_file/work.ipynb": "Ann Lee 7",
        "Ann Lee_8_assignsubmission_file_/work.ipynb": "Ann Lee 8",
        "Bo Ng_9_assignsubmission_file/a.ipynb": "Bo Ng",
        "Bo Ng_9_assignsubmission_onlinetext/onlinetext.html": "Bo Ng",
    },
    "moodle, blind": {
        "Participant_71_assignsubmission_file_work.ipynb": "Participant 71",
        "Participant_72_assignsubmission_file_work.ipynb": "Participant 72",
    },
    "canvas": {
        "leeann_7_31_work.ipynb": "leeann 7",
        "leeann_LATE_7_32_batchnorm_mine.ipynb": "leeann 7",
        "leeann_8_33_work.ipynb": "leeann 8",
        "de_la_cruzjo_123456_34_hw_1_2_x.py": "de_la_cruzjo 123456",
        "ngbo_9_text.html": "ngbo 9",
        "ohkim_10_35_one.ipynb": "ohkim 10",
        "ohkim_10_36_other.ipynb": "ohkim 10",
    },
    "canvas, anonymous": {
        "anon_aB3xZ_31_work.ipynb": "anon_aB3xZ",
        "anon_aB3xZ_32_more.ipynb": "anon_aB3xZ",
        "LATE_anon_ab3xz_33_work.ipynb": "anon_ab3xz",
    },
    "canvas in a folder that looks like its files": {
        "physics_101_2026_uploads/leeann_7_31_work.ipynb": "leeann 7",
        "physics_101_2026_uploads/ngbo_8_32_work.ipynb": "ngbo 8",
    },
    "plain files in such a folder": {
        "physics_101_2026_uploads/ann.ipynb": "physics_101_2026_uploads/ann",
        "physics_101_2026_uploads/bo.ipynb": "physics_101_2026_uploads/bo",
    },
    **{
        f"like canvas: {names[0]}": {f"{name}.ipynb": name for name in names}
        for names in [
            ("hw_2026_1001_alice", "hw_2026_1002_bob"),
            ("xyz_2026_1001_alice", "xyz_2026_1002_bob"),
            ("xyz_7_1_alice", "xyz_7_2_bob", "xyz_8_3_carol"),
            ("phys_101_1001_hw", "phys_101_1002_hw"),
            ("xyz_2026_1001_draft", "xyz_2026_1002_final"),
            ("alice_2026_10_hw", "bob_2026_11_hw"),
            ("alice_1001_2026_hw", "bob_1002_2026_hw"),
        ]
    },
    "blackboard": {
        f"Set_1_a_smith_{ATTEMPT}_work.ipynb": "a_smith",
        f"Set_1_a_smith_{ATTEMPT}.txt": "a_smith",
        "Set_1_a_smith_attempt_2026-01-06-09-00-00_work.ipynb": "a_smith",
        f"Set_1_j_smith_{ATTEMPT}_work.ipynb": "j_smith",
    },
    "brightspace": {
        "11-500 - Ann Lee - Jan 5, 2026 1159 PM - work.ipynb": "Ann Lee 11",
        "11-500 - Ann Lee - Jan 6, 2026 900 AM - work.ipynb": "Ann Lee 11",
        "12-500 - Ann Lee - Jan 5, 2026 1100 PM/work.ipynb": "Ann Lee 12",
    },
    "a school year": {
        "2026-27 - Fall - uploads/ann.py": "2026-27 - Fall - uploads/ann",
        "2026-27 - Fall - uploads/bo.py": "2026-27 - Fall - uploads/bo",
    },
    "files at the top": {
        "ann.ipynb": "ann.ipynb",
        "ann.py": "ann.py",
        "work.ipynb": "work",
        "work (1).ipynb": "work (1)",
        "bo.pdf": "bo",
        "cy.txt": "cy",
        "di": "di",
        "ann.pdf": None,
        "README.md": None,
        "index.html": None,
    },
    "drafts": {
        "ann/01-computes.ipynb": "ann",
        "ann/01-computes - Copy (1).ipynb": "ann",
        "ann/old/Ann_draft v2.py": "ann",
    },
    "all the handouts": {
        "ann/chapters/01-what-it-computes.ipynb": "ann",
        **{f"ann/exercises/{path.name}": "ann" for path in Path("exercises").glob("*.ipynb")},
    },
    "a folder each": {
        "ann/work.ipynb": "ann",
        "Monday Okafor/anything.ipynb": "Monday Okafor",
        "di/work.ipynb": "di",
        "ed/work.ipynb": "ed",
        "cy/this.ipynb": "cy",
        "cy/that.ipynb": "cy",
        "fay/photo.png": "fay",
        "late/gil.ipynb": "late/gil",
        "late/hal.ipynb": "late/hal",
        "data/x.npy": None,
    },
    "sections": {
        "Section A/work.ipynb": "Section A/work",
        "Section A/work (1).ipynb": "Section A/work (1)",
        "jones/ann.ipynb": "jones/ann",
        "jones/bo.ipynb": "jones/bo",
        "kim/1001.ipynb": "kim/1001",
        "kim/1002.ipynb": "kim/1002",
        "cs231/hw.ipynb": "cs231/hw",
        "cs231/hw (1).ipynb": "cs231/hw (1)",
        "all/cy/work.ipynb": "all/cy",
        "all/di/work.ipynb": "all/di",
    },
    "too many for drafts": {f"inbox/hw ({n}).ipynb": f"inbox/hw ({n})" for n in range(8)},
}


@pytest.mark.parametrize("is_zip", [False, True])
@pytest.mark.parametrize("name", CLASSES)
def test_each_file_has_its_owner(tmp_path, name, is_zip):
    files = dict.fromkeys(CLASSES[name], notebook(1))
    source = (
        write(tmp_path, {"a.zip": zipped(files)}) / "a.zip" if is_zip else write(tmp_path, files)
    )
    submissions, nobodys = find_submissions(source)
    found = {str(file.path): each.owner.name for each in submissions for file in each.files}
    assert found | {str(file.path): None for file in nobodys} == CLASSES[name]
    assert len(submissions) == len(set(found.values()))


def test_scripts_without_answers_make_no_students_of_a_folder(tmp_path):
    write(tmp_path, {f"ann/{letter}.py": "pass" for letter in "abcdefghij"})
    write(tmp_path, {"ann/work.ipynb": notebook(1), "bo/work.ipynb": notebook(1)})
    assert [*students(tmp_path)] == ["ann", "bo"]


def test_a_zip_with_one_notebook_is_named_for_itself(tmp_path):
    write(tmp_path, {"Di Fox.zip": zipped({"a/hw.ipynb": notebook(1)}), "bo.ipynb": notebook(1)})
    assert [*students(tmp_path)] == ["bo", "Di Fox"]


def test_doubt_is_told_and_can_be_settled(tmp_path):
    names = [
        "ann/this.py",
        "ann/that.py",
        "bo/draft.py",
        "bo/final.py",
        "cy.py",
        "Cy (1).py",
        "di.py",
    ]
    write(tmp_path, dict.fromkeys(names, script(1)))
    doubted = {name for name, each in students(tmp_path).items() if each.notes}
    assert doubted == {"ann/this", "ann/that", "cy", "Cy (1)"}
    assert list(students(tmp_path, one_per="folder"))[:2] == ["ann", "bo"]
    assert len(students(tmp_path, one_per="file")) == len(names)


def test_a_script_without_answers_is_not_another_student(tmp_path):
    ann = zipped({"work.ipynb": notebook(1), "plots.py": "print(1)"})
    write(tmp_path, {"ann.zip": ann, "jones/bo.py": script(1), "jones/cy.py": "pass"})
    assert list(students(tmp_path)) == ["ann", "jones/bo", "jones/cy"]


@pytest.mark.parametrize(
    "form",
    [
        "{who}/{file}",
        "{who}_{id}_{attachment}_{file}",
        "{who}_{id}_assignsubmission_file_{file}",
        "HW_{who}_" + ATTEMPT + "_{file}",
        "{id}-500 - {who} - Jan 5, 2026 1159 PM - {file}",
    ],
)
def test_each_gets_their_own_helper_under_its_own_name(tmp_path, form):
    for number, who in enumerate(["ann", "bo"]):
        for index, (file, text) in enumerate({"work.ipynb": IMPORTS, "helpers.py": who}.items()):
            name = form.format(who=who, id=number, attachment=f"5{number}{index}", file=file)
            write(tmp_path, {name: text})
    for who, each in zip([b"ann", b"bo"], students(tmp_path).values(), strict=True):
        (work,) = [file for file in each.files if file.path.suffix == ".ipynb"]
        assert each.read(work).beside == {"helpers.py": who}


def test_a_shared_helper_is_no_student_and_a_student_is_no_helper(tmp_path):
    first = "import helpers, bo\nopen('bo.py'), open('x.csv'), open('bo.html'), open('cy/work.py')"
    files = {"ann.py": script(1, first=first), "bo.py": script(1), "cy/work.py": script(1)}
    write(tmp_path, files | {"helpers.py": "", "x.csv": "1", "bo.html": script(1)})
    ann, *others = students(tmp_path).values()
    assert len(others) == 2 and ann.read(*ann.files).beside.keys() == {"helpers.py", "x.csv"}


@pytest.mark.parametrize("is_zip", [False, True])
def test_clutter_is_skipped_but_not_the_work_beside_it(tmp_path, is_zip):
    clutter = ["lib/x.py", ".venv/pyvenv.cfg", ".venv/bin/a.py", "._work.py", ".git/hooks/a.py"]
    clutter += ["__MACOSX/work.py", ".ipynb_checkpoints/work.py", "pyvenv.cfg"]
    files = {f"ann/{name}": "" for name in [*clutter, "work.py"]}
    write(tmp_path, {"ann.zip": zipped(files)} if is_zip else files)
    assert [f.path.name for f in students(tmp_path)["ann"].files if f.path.suffix == ".py"] == [
        "work.py"
    ]


def test_a_bad_zip_costs_only_its_owner(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MOST_ZIP_BYTES", 2**20)
    nested = zipped({"work.py": script(1)})
    for _ in range(archives.MOST_ZIP_DEPTH):
        nested = zipped({"work.zip": nested})
    many = zipped({f"{n}.zip": zipped({f"{n}.py": "" for n in range(50)}) for n in range(50)})
    bad = {
        "large": zipped({"a.py": bytes(2**21)}),
        "many": many,
        "deep": nested,
        "cut": nested[:50],
    }
    files = {f"{name}.zip": data for name, data in bad.items()}
    files["ann.zip"] = zipped({"../../work.ipynb": IMPORTS, "/helpers.py": "", "old.zip": "?"})
    source = write(tmp_path, {"class.zip": zipped(files)}) / "class.zip"
    found = students(source)
    assert found.keys() == {"ann", *bad} and list(tmp_path.iterdir()) == [source]
    assert found["ann"].read(list(found["ann"].files)[-1]).beside == {"helpers.py": b""}
    for name in bad:
        with pytest.raises(UnreadableFileError):
            found[name].read(*found[name].files)


def test_a_link_is_not_followed(tmp_path):
    write(tmp_path, {"private.py": script(1), "in/x.txt": ""})
    (tmp_path / "in/work.py").symlink_to(tmp_path / "private.py")
    submission = one_student(tmp_path / "in")
    with pytest.raises(UnreadableFileError, match="link"):
        submission.read(next(iter(submission.files)))


def test_one_file_is_read_without_walking_its_neighbours(tmp_path, monkeypatch):
    files = {"work.ipynb": IMPORTS, "helpers.py": "import tools", "tools/a/b.py": "", "Music/a": ""}
    write(tmp_path, files)
    listed, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listed.append(path.name) or iterdir(path))
    assert read_path(tmp_path / "work.ipynb").beside.keys() == {"helpers.py", "tools/a/b.py"}
    assert "Music" not in listed


def test_a_large_class_is_sorted_out_quickly(tmp_path):
    files = {f"s{n}_{n}_{n}_work.zip": zipped({"work.py": "", "a.py": ""}) for n in range(1000)}
    files |= {f"student{n}/{name}": "" for n in range(1000) for name in ("work.py", "draft.py")}
    start = time.process_time()
    assert len(students(write(tmp_path, {"a.zip": zipped(files)}) / "a.zip")) == 2000
    assert time.process_time() - start < 10


def test_one_student_needs_none_of_the_libraries_for_a_class():
    code = (
        "import sys, bn_lab.grading.classroom.marking\n"
        "assert not {'jinja2', 'filelock', 'tqdm'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
