"""A wheel, and an install from a git URL, train away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command, **options):
    return subprocess.check_output(command, text=True, timeout=600, **options)


def build_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, ROOT)
    return next(folder.glob("gfnet-*-py3-none-any.whl"))


def commit_sources(folder):
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".git", ".venv", "__pycache__", ".*_cache", "build", "gfnet-demo")
    )
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=0"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        run(*git, *step)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("make_source", [build_wheel, commit_sources])
def test_an_install_trains(make_source, train_file, encoders, tmp_path):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", site, make_source(tmp_path / "source"))
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {"bin", "gfnet", "gfnet_kernels"}

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    origin = run(sys.executable, "-c", "import gfnet; print(gfnet.__file__)", **away)
    assert Path(origin.strip()).is_relative_to(site)
    flags = ["--out", "model", "--encoders", encoders, "--preset", "full", "--epochs", "1"]
    assert "fusion" in run(site / "bin/gfnet", "train", train_file, *flags, **away)
    assert (tmp_path / "model/gfnet.json").exists()
