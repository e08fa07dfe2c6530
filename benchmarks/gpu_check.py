"""Builds this checkout in place, and runs all that needs a GPU within eight minutes.

    python -m benchmarks.gpu_check FOLDER [--heads MODELS]

It needs no network and installs nothing. Each part writes its output to FOLDER as it goes.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from senn_fast._core.machine import usable_cores

ROOT = Path(__file__).resolve().parent.parent

SECONDS = {"build": 30, "job": 50, "tests": 140, "sanitizer": 50, "benchmarks": 130}
"""Each part's time, in their order. What one leaves over goes to the next."""

_SECONDS_TO_START, _SECONDS_TO_SUM_UP = 70, 10
_EMULATOR_SLOWDOWN = 10
_MOST_WORKERS = 16

EMULATOR_TESTS = "test_compilation", "test_counts", "test_emulator", "test_pretend"
_USES_A_GPU = re.compile(
    r"def test_\w+\([^)]*\b(gpu|\w*backend|compiled|solver)\b|mark\.gpu|\"gpu\"|real_gpu"
)

_PYTEST = (
    *(sys.executable, "-m", "pytest", "--verbose", "--tb=short", "-p", "no:cacheprovider"),
    # Any other warning is an error. These only show that the machine's packages differ in age.
    *("-W", "default::DeprecationWarning", "-W", "default::FutureWarning"),
)
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # the machine may have any plugins, or none
}
_DESCRIBE = """
import sys, torch
from senn_fast._kernels import gpu
if obstacle := gpu.missing("lasso"):
    sys.exit(obstacle)
import cupy, triton
versions = (f"{package.__name__} {package.__version__}" for package in (torch, triton, cupy))
print(torch.cuda.get_device_name(), f"Python {sys.version.split()[0]}", *versions, sep=", ")
"""


class Outcome(NamedTuple):
    """``verdict`` is "passed", "FAILED", "OUT OF TIME" or "not run"."""

    verdict: str
    detail: str = ""


def files_with_gpu_tests():
    """The other files may import packages that this check does without."""
    return [
        path
        for path in sorted((ROOT / "tests").rglob("test_*.py"))
        if path.stem not in EMULATOR_TESTS and _USES_A_GPU.search(path.read_text("utf-8"))
    ]


def run(command, log, deadline, *, cwd=ROOT, **environment):
    """Run a command into a file. Shortly before the deadline it is asked to sum up."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=os.environ | _ENVIRONMENT | environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    try:
        status = process.wait(deadline - _SECONDS_TO_SUM_UP - time.monotonic())
        verdict = "passed" if status == 0 else "FAILED"
    except subprocess.TimeoutExpired:
        verdict = "OUT OF TIME"
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with any workers that it started
        process.wait()
    lines = log.read_text("utf-8", errors="replace").strip().splitlines()
    return Outcome(verdict, lines[-1].strip("= ")[:200] if lines else "")


class Check:
    """Has a method for each part, which takes the file for its output and a deadline."""

    def __init__(self, folder, heads=None, *, on_emulator=False):
        self.folder, self.heads, self.on_emulator = folder, heads, on_emulator
        self.figures = folder / "figures.jsonl"

    def build(self, log, deadline):
        """Away from pyproject.toml, which an older setuptools cannot read."""
        with tempfile.TemporaryDirectory() as place:
            for name in "setup.py", "csrc", "senn_fast":
                Path(place, name).symlink_to(ROOT / name)
            command = sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"
            # Without that variable, setup.py passes over an extension that fails to build.
            return run(command, log, deadline, cwd=place, CIBUILDWHEEL="1")

    def job(self, log, deadline):
        options = ["--emulator"] if self.on_emulator else []
        return self._measure("benchmarks/test_gpu_job.py", log, deadline, *options)

    def tests(self, log, deadline):
        command = [*_PYTEST, "-m", "gpu", "--continue-on-collection-errors"]
        if importlib.util.find_spec("xdist"):
            n_workers = min(usable_cores(), _MOST_WORKERS)
            command += ["-p", "xdist.plugin", f"--numprocesses={n_workers}", "--dist=worksteal"]
        return run([*command, *files_with_gpu_tests()], log, deadline)

    def sanitizer(self, log, deadline):
        if self.on_emulator:
            return Outcome("not run", "it needs a GPU")
        if not (tool := shutil.which("compute-sanitizer")):
            return Outcome("not run", "compute-sanitizer is not on the PATH")
        # Python takes long to reach CUDA, and libraries probe it by calls that are meant to fail.
        options = "--error-exitcode=1", "--launch-timeout=0", "--report-api-errors=no"
        command = tool, *options, *_PYTEST, "tests/gpu/test_each_kernel.py"
        # In torch's cache of memory, an access past a tensor's end would land in its neighbour.
        outcome = run(command, log, deadline, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
        if "Device not supported" in log.read_text("utf-8", errors="replace"):
            return Outcome("not run", "compute-sanitizer does not support this device")
        return outcome

    def benchmarks(self, log, deadline):
        if self.on_emulator:
            return Outcome("not run", "they need a GPU")
        return self._measure("benchmarks/test_gpu.py", log, deadline)

    def _measure(self, file, log, deadline, *options):
        command = [*_PYTEST, file, f"--figures={self.figures}", *options]
        if self.heads:
            command.append(f"--heads={self.heads}")
        return run(command, log, deadline)

    def run_parts(self, names):
        """Run the parts, keep summary.txt up to date, and return the exit status."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.figures.write_text("")
        deadline = time.monotonic() + _SECONDS_TO_START
        machine = self._machine(deadline)
        if machine.verdict != "passed":
            print(f"The check cannot run: {machine.detail}. Without a GPU, pass --emulator")
            return 1
        lines, has_failed = [machine.detail, ""], False
        for name in names:
            print(f"{name} ...", flush=True)
            start = time.monotonic()
            deadline += SECONDS[name] * (_EMULATOR_SLOWDOWN if self.on_emulator else 1)
            outcome = getattr(self, name)(self.folder / f"{name}.txt", deadline)
            seconds = time.monotonic() - start
            lines.append(f"{name:<11}{outcome.verdict:<12}{seconds:>4.0f} s  {outcome.detail}")
            summary = "\n".join([*lines, "", *figure_lines(self.figures), ""])
            (self.folder / "summary.txt").write_text(summary, "utf-8")
            has_failed |= outcome.verdict not in ("passed", "not run")
            if name == "build" and has_failed:
                break
        print(f"\n{summary}\nThe whole report is in {self.folder}")
        return int(has_failed)

    def _machine(self, deadline):
        if self.on_emulator:
            return Outcome("passed", "On the emulator: no GPU was used")
        return run([sys.executable, "-c", _DESCRIBE], self.folder / "machine.txt", deadline)


def figure_lines(path):
    """Return a line for each figure, with each model's value and the target."""
    groups = {}
    for line in path.read_text("utf-8").splitlines():
        figure = json.loads(line)
        groups.setdefault((figure["work"], figure["name"], figure["target"]), []).append(figure)
    lines, models = [], None
    for (work, name, target), figures in groups.items():
        own_models = [figure["model"] for figure in figures if figure["model"]]
        if own_models and own_models != models:
            models = own_models
            lines.append(f"For {', '.join(models)}:")
        values = "  ".join(f"{figure['value']:.4g}" for figure in figures)
        line = f"  {work}, {name}: {values}"
        if target:
            verdict = "met" if all(figure["met"] for figure in figures) else "MISSED"
            line += f"  (target: {target}, {verdict})"
        lines.append(line)
    return lines


@contextlib.contextmanager
def cuda_sources_in_place():
    """An install puts csrc/cuda in the package. A link does so while the check runs."""
    link = ROOT / "senn_fast" / "_cuda_sources"
    link.unlink(missing_ok=True)
    link.symlink_to(ROOT / "csrc" / "cuda")
    try:
        yield
    finally:
        link.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where to write the report")
    parser.add_argument(
        "--heads", type=Path, help="a folder of .npz models, in place of trained ones"
    )
    parser.add_argument("--only", nargs="+", choices=SECONDS, help="the parts to run")
    parser.add_argument("--emulator", action="store_true", help="run what can run without a GPU")
    arguments = parser.parse_args()
    heads = arguments.heads and arguments.heads.resolve()
    if heads and not any(heads.glob("*.npz")):
        parser.error(f"--heads: there is no .npz file in {heads}")
    check = Check(arguments.folder.resolve(), heads, on_emulator=arguments.emulator)
    with cuda_sources_in_place():
        return check.run_parts([name for name in SECONDS if name in (arguments.only or SECONDS)])


if __name__ == "__main__":
    sys.exit(main())
