"""What the site serves beside its pages, so that it asks no other host for anything."""

import json
import shutil
import zipfile
from importlib import metadata
from pathlib import Path

from sphinx.application import Sphinx

from bn_lab.cli import main
from bn_lab.grading.classroom.exports import numpy_tier

_PYODIDE = (
    "pyodide.mjs",
    "pyodide.asm.*js",
    "pyodide.asm.wasm",
    "python_stdlib.zip",
    "*-lock.json",
)
# IPython, and what it needs in order to run magics.
_IPYTHON = (
    "ipython", "traitlets", "pygments", "ipython_pygments_lexers", "stack_data", "executing",
    "asttokens", "pure_eval", "prompt_toolkit", "wcwidth", "typing_extensions",
)  # fmt: skip


def write_assets(app: Sphinx, error: Exception | None) -> None:
    if error is not None:
        return
    site, packages = Path(app.outdir), Path(app.srcdir, "node_modules")
    typesetting, python = site / "_static/typesetting", site / "_static/python"
    _copy(packages / "katex", ["LICENSE", "dist/katex.min.css"], typesetting)
    _copy(packages / "katex/dist/fonts", ["*.woff2"], typesetting / "fonts")
    _copy(packages / "pyodide", _PYODIDE, python)
    (wheel,) = _copy(packages / ".wheels", ["numpy-*.whl"], python)
    with zipfile.ZipFile(python / "bn_lab.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path, name in numpy_tier():
            archive.write(path, name)
    with zipfile.ZipFile(python / "ipython.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (file for name in _IPYTHON for file in metadata.files(name) or ()):
            if not {"..", "__pycache__"} & set(file.parts):
                archive.write(str(file.locate()), str(file))
    (python / "packages.json").write_text(json.dumps({"numpy": wheel}))

    # Every page would load these 1.4 MB, to draw icons that the theme also has as a font.
    (site / "_static/scripts/fontawesome.js").write_text("")

    shutil.rmtree(site / "notebooks", ignore_errors=True)
    main(["start", str(site / "notebooks")])


def _copy(source: Path, patterns: list[str] | tuple[str, ...], target: Path) -> list[str]:
    target.mkdir(parents=True, exist_ok=True)
    paths = [path for pattern in patterns for path in source.glob(pattern)]
    if not paths:
        raise FileNotFoundError(f"{source} is missing or empty; `make book` fetches it")
    return [Path(shutil.copy(path, target)).name for path in paths]
