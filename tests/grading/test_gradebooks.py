import pytest

from bn_lab.grading.classroom import notes
from tests.grading.classes import Course, script, table, write

CANVAS_TITLES = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]
CANVAS_EXPORT = """\
Student,ID,SIS User ID,SIS Login ID,Section,Quiz on computes (4),Set 1 (5),Current Score
,,,,,,Manual Posting,
    Points Possible,,,,,5.00,30.00,(read only)
"Lee, Ann",7,90007,alee,A,4,,80
"Lee, Ann",8,90008,alee2,A,4,,80
"Núñez, Bo",9,90009,bnunez@example.edu,A,4,,80
"Oh, Kim",10,90010,koh,A,4,,80
"Park, Jo",11,90011,jpark,A,4,12,80
"""
GERMAN_WORKSHEET = """\
ID,Vollständiger Name,E-Mail-Adresse,Gruppe,Bewertung,Bestwertung,Zuletzt geändert (Bewertung)
Teilnehmer/in71,Ann Lee,alee@example.edu,Rot,"30,00","30,00",-
Teilnehmer/in72,Bo Ng,bng@example.edu,Rot,"30,00","30,00",-
Teilnehmer/in73,Kim Oh,koh@example.edu,Blau,"30,00","30,00",-
"""


@pytest.fixture
def course(tmp_path, monkeypatch):
    return Course(tmp_path, monkeypatch)


def roster(course, text):
    return f"--roster={write(course.out.parent, {'roster.csv': text}) / 'roster.csv'}"


def test_canvas_gets_what_the_sheet_says(course):
    files = {"leeann_7_31_a.py": script(1, 0.5), "ngbo_8_32_a.ipynb": "{", "ohkim_9_33_a.pdf": "?"}
    course.grade(files | {"anon_aB3xZ_34_a.py": script(1), "parkjo_10_35_a.py": "pass"})
    course.edit({"ohkim 9": {"total": "2"}})
    course.grade()
    assert table(course.out / "canvas.csv") == [
        [*CANVAS_TITLES, "computes"],
        ["Points Possible", "", "", "", "", "3"],
        ["leeann 7", "7", "", "", "", "1.50"],
        ["ngbo 8", "8", "", "", "", "0.00"],
        ["ohkim 9", "9", "", "", "", "2.00"],
        ["parkjo 10", "10", "", "", "", "0.00"],
    ]
    assert "anon_aB3xZ" in course.under(notes.NOT_IN_GRADEBOOK)


def test_moodle_gets_the_columns_that_its_importer_needs(course):
    course.grade({"Ann Lee_71_assignsubmission_file/a.py": script(1, 0.5)})
    assert table(course.out / "moodle.csv") == [
        ["Identifier", "Full name", "Grade", "Last modified (grade)"],
        ["Participant 71", "Ann Lee", "1.50", "-"],
    ]


def test_without_ids_the_terminal_says_what_to_do(course, capsys):
    course.grade({"hw_2026_1001_ann.py": script(1)})
    assert "--roster" in capsys.readouterr().out and len(list(course.out.glob("*.csv"))) == 1


@pytest.mark.parametrize(
    ("name", "matched"),
    [
        ("whoever_8_31_work", "8"),
        ("alee2_hw1", "8"),
        ("hw_2026_90007", "7"),
        ("Bo Nunez final", "9"),
        ("bnunez@example.edu", "9"),
        ("bnunez/work", "9"),
        ("KimOh", "10"),
        ("HW_koh_attempt_2026-01-05-10-00-00_work", "10"),
        ("ohkim_99_31_work", None),
        ("Ann Lee", None),
        ("Kim", None),
        ("Kim Oh Park", None),
        ("koh3", None),
        ("work", None),
    ],
)
def test_a_roster_is_matched_and_never_guessed(course, name, matched):
    course.grade({f"{name}.py": script(1)}, roster(course, CANVAS_EXPORT))
    titles, points, *lines = table(course.out / "canvas.csv")
    assert titles == [*CANVAS_TITLES, "computes"] and points[-1] == "3"
    assert [line[1] for line in lines] == [matched] * bool(matched)
    assert bool(course.under(notes.NOT_IN_GRADEBOOK)) == (matched is None)


def test_an_assignment_in_canvas_is_filled_in_to_its_own_scale(course, capsys):
    files = {"koh.py": script(1, 0.5), "jpark.py": script(1), "Jo Park.py": script(0)}
    course.grade(files, roster(course, CANVAS_EXPORT), "--column=Set 2", status=2)
    assert "Set 1 (5)" in capsys.readouterr().err and not course.runs
    course.grade(files, roster(course, CANVAS_EXPORT), "--column=Set 1")
    assert table(course.out / "canvas.csv") == [
        [*CANVAS_TITLES, "Set 1 (5)"],
        ["Points Possible", "", "", "", "", "30.00"],
        ["Oh, Kim", "10", "90010", "koh", "A", "15.00"],
    ]
    assert "(2)" in course.under(notes.NOT_IN_GRADEBOOK)


def test_a_worksheet_in_another_language(course):
    files = {
        "Teilnehmerin_71_assignsubmission_file/a.py": script(1, 0.5),
        "Blau_72_assignsubmission_file/a.py": script(1),
        "koh.py": script(0.25),
    }
    course.grade(files, roster(course, GERMAN_WORKSHEET))
    titles, *lines = table(course.out / "moodle.csv")
    assert ",".join(titles) == GERMAN_WORKSHEET.splitlines()[0]
    assert [(line[0][-2:], line[4]) for line in lines] == [("71", "15,00"), ("73", "2,50")]
    assert "group" in course.under(notes.NOT_IN_GRADEBOOK)


def test_any_other_list_of_the_class_gains_a_column(course):
    text = "Last Name,First Name,Username\nSmith,Ann,a_smith\nSmith,Jo,smith\nOh,Kim,koh\n"
    files = {
        f"HW_{who}_attempt_2026-01-05-10-00-00_a.py": script(1) for who in ["smith", "a_smith"]
    }
    course.grade(files | {"Kim Oh.py": script(0.5)}, roster(course, text))
    grades = [line[2:] for line in table(course.out / "gradebook.csv")]
    assert grades == [
        ["Username", "computes"],
        ["a_smith", "1.00"],
        ["smith", "1.00"],
        ["koh", "0.50"],
    ]


@pytest.mark.parametrize(
    "title", ["computes [Total Pts: 12 Score] |7", "computes Points Grade <Numeric MaxPoints:12>"]
)
def test_a_maximum_in_the_columns_title_is_scaled_to(course, title):
    course.grade({"koh.py": script(1, 1)}, roster(course, f"Username,{title}\nkoh,\n"))
    assert table(course.out / "gradebook.csv") == [["Username", title], ["koh", "8.00"]]


def test_a_new_column_is_pointed_out_and_leaves_the_end_of_the_line_last(course):
    course.grade({"koh.py": script(1)}, roster(course, "Username,End-of-Line Indicator\n#koh,#\n"))
    assert table(course.out / "gradebook.csv")[1] == ["#koh", "1.00", "#"]
    assert "--column" in course.under(notes.NEW_COLUMN)


def test_an_excused_student_stays_out_of_the_gradebook(course):
    course.grade({"leeann_7_31_a.py": script(1), "ngbo_8_32_a.py": script(1)})
    course.edit({"ngbo 8": {"total": "EX"}})
    for _ in range(2):
        assert course.grade()["ngbo 8"]["total"] == "EX" and "EX" in course.under(
            notes.EDIT_IN_DOUBT
        )
        assert [line[0] for line in table(course.out / "canvas.csv")[2:]] == ["leeann 7"]


def test_a_maximum_that_cannot_be_read_is_refused(course, capsys):
    damaged = roster(course, CANVAS_EXPORT.replace("30.00", "3.000E+01"))
    course.grade({"leeann_7_31_a.py": script(1)}, damaged, "--column=Set 1", status=2)
    assert "no number for Set 1" in capsys.readouterr().err
