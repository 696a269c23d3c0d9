import os

import pytest

from bn_lab.grading.classroom.sandbox import Sandbox


@pytest.fixture
def sandbox():
    try:
        return Sandbox()
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no sandbox: {error}")
