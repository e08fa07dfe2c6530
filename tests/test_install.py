"""The package installs in each advertised way, and runs outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import senn_fast as sf
from senn_fast._kernels import _native

ROOT = Path(__file__).parent.parent
SEARCH = """
import senn_fast as sf
result = sf.label_search(sf.Head([[[1.0]], [[2.0]]], [None, [-2.0]]), [[3.0], [9.0]], 2.1)
assert (result.backend, result.found.sum()) == ("native", 3)
"""
SELECTION = """
import numpy as np
assert sf.label_radius(sf.Head([[[2.0]]], [None]), [[3.0]], method="exact").max() == 3
x = np.random.default_rng(0).normal(size=(200, 4))
for y in x[:, 0], x[:, 0] > 0:
    sf.KnockoffSelector(0.5, sampler="gaussian", statistic="lasso", random_state=0).fit(x, y)
"""
SCORE = """
import senn_fast as sf
assert sf.topk_score([[3.0, 1.0]], [0], k=1).shape == (1,)
"""
# The extension in use was compiled by the same setup.py, and a second time would take a minute.
# So this finds each source's headers with the real compiler, and links by copying that extension.
QUICK_COMPILER = """#!/bin/sh
case " $* " in *" -c "*) exec c++ -M "$@" ;; esac
while [ "$1" != -o ]; do shift; done
cp "$BUILT" "$2"
"""


def run(*command, cwd, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_and_run(requirement, code, folder, **environment):
    """Return the modules that a fresh install loads. The dependencies are this environment's."""
    target = folder / "installed"
    options = "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile", "-t", target
    run(sys.executable, "-m", "pip", "install", *options, requirement, cwd=folder, **environment)
    assert (target / "senn_fast" / "_cuda_sources" / "lasso.cu").exists()
    for name in "page.html.jinja", "page.css":
        assert (target / "senn_fast" / "_report" / name).exists()
    assert (target / "bin" / "senn-fast").exists()
    # -S leaves out the hook through which an editable install would lend its own extension.
    path = os.pathsep.join(
        [str(target), *(entry for entry in sys.path if "site-packages" in entry)]
    )
    code += "import sys; print(sf.__file__, *sys.modules, sep='\\n')"
    file, *loaded = run(sys.executable, "-Sc", code, cwd=folder, PYTHONPATH=path).splitlines()
    assert Path(file).is_relative_to(target)
    return set(loaded)


@pytest.fixture
def source(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "*.so", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)


def test_a_wheel_built_from_the_sdist_searches_and_selects_without_numba(source, tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(QUICK_COMPILER)
    compiler.chmod(0o755)
    tools = dict.fromkeys(["CC", "CXX", "LDSHARED", "LDCXXSHARED"], str(compiler))
    command = sys.executable, "-m", "build", "--no-isolation"
    run(*command, cwd=source, BUILT=_native.__file__, **tools)
    (wheel,) = source.glob("dist/*.whl")
    loaded = install_and_run(wheel, SEARCH + SELECTION, tmp_path)
    assert _native.__name__ in loaded
    assert "numba" not in loaded


def test_a_git_url_without_a_compiler_runs_on_numba(source, tmp_path):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in ("init",), ("add", "."), (*identity, "commit", "-m", "test"):
        run("git", *command, cwd=source)
    absent = dict.fromkeys(["CC", "CXX"], str(tmp_path / "no-compiler"))
    assert "numba" in install_and_run(f"git+{source.as_uri()}", SCORE, tmp_path, **absent)


def test_heavy_libraries_load_only_when_they_are_needed():
    code = f"{SEARCH}\nsf.ConformalPredictor\nimport sys; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", code, cwd=ROOT).split())
    assert "senn_fast.conformal" in loaded
    assert not loaded & {"torch", "numba", "sklearn", "scipy", "cupy", "triton", "pandas"}


def test_a_star_import_gives_every_name_but_plots_and_needs_no_extra():
    code = "import sys; sys.modules['matplotlib'] = None; from senn_fast import *; print(*dir())"
    imported = {x for x in run(sys.executable, "-c", code, cwd=ROOT).split() if x[0] != "_"}
    assert {"ConformalPredictor", "KnockoffSelector", "jobs"} <= imported
    assert set(dir(sf)) == imported - {"sys"} | {"plots", "__version__"}


def test_a_wheel_for_others_fails_without_its_extension(source, tmp_path):
    absent = dict.fromkeys(["CC", "CXX"], str(tmp_path / "no-compiler"))
    with pytest.raises(AssertionError, match=r"error: .*no-compiler"):
        run(sys.executable, "setup.py", "build_ext", cwd=source, CIBUILDWHEEL="1", **absent)
