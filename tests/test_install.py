"""The package installs in each advertised way, and runs outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import senn_fast as sf

ROOT = Path(__file__).parent.parent
SEARCH = """
import senn_fast as sf
result = sf.label_search(sf.Head([[[1.0]], [[2.0]]], [None, [-2.0]]), [[3.0], [9.0]], 2.1)
print(sf.__file__, result.backend, result.found.sum())
"""


def run(*command, cwd, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install_and_search(requirement, folder, **environment):
    """Return the backend on which a fresh install runs. The dependencies are this environment's."""
    target = folder / "installed"
    options = "--no-deps", "--no-build-isolation", "--no-cache-dir", "--target", target
    run(sys.executable, "-m", "pip", "install", *options, requirement, cwd=folder, **environment)
    # -S leaves out the hook through which an editable install would lend its own extension.
    path = os.pathsep.join(
        [str(target), *(entry for entry in sys.path if "site-packages" in entry)]
    )
    file, backend, found = run(sys.executable, "-Sc", SEARCH, cwd=folder, PYTHONPATH=path).rsplit(
        maxsplit=2
    )
    assert Path(file).is_relative_to(target)
    assert found == "3"
    assert (target / "senn_fast" / "_cuda_sources" / "lasso.cu").exists()
    assert (target / "bin" / "senn-fast").exists()
    return backend


@pytest.fixture
def source(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "*.so", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)


def test_a_wheel_built_from_the_sdist_runs_the_native_kernels(source, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    (wheel,) = source.glob("dist/*.whl")
    assert install_and_search(wheel, tmp_path) == "native"


def test_a_git_url_without_a_compiler_runs_on_numba(source, tmp_path):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in ("init",), ("add", "."), (*identity, "commit", "-m", "test"):
        run("git", *command, cwd=source)
    absent = dict.fromkeys(["CC", "CXX"], str(tmp_path / "no-compiler"))
    assert install_and_search(f"git+{source.as_uri()}", tmp_path, **absent) == "numba"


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
