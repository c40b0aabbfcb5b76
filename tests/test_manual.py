"""Runs the manual's commands and Python, in order, with tiny encoders in place of those that it names."""

import re
import shlex
from pathlib import Path

import pandas
import pytest

from gfnet.cli.main import main
from gfnet.encoders.stack import EncoderStack

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/data.md", "docs/models.md", "docs/python.md", "docs/explaining.md", "docs/configuration.md"]
PAGES += ["docs/hardware.md"]
QUICK = ["--epochs", "1", "--set", "folds=1", "refit=false"]


@pytest.fixture
def workplace(tmp_path, monkeypatch, make_rows, write_csv, tiny_encoder, trained):
    load, tiny = EncoderStack.load, tiny_encoder("bert")
    monkeypatch.setattr(
        EncoderStack, "load", lambda names, config: load([x if Path(x).is_dir() else tiny for x in names], config)
    )
    rows = [(number, "a title", text, label, f"{label}|new") for number, (text, label) in enumerate(make_rows(45))]
    for name in ("reviews.csv", "test.csv", "new.csv"):
        write_csv(rows, ("id", "title", "text", "label", "tags")).rename(tmp_path / name)
    (tmp_path / "shards").mkdir()
    for name in ("train-0", "train-1", "test-0"):
        pandas.read_csv(tmp_path / "reviews.csv").to_parquet(tmp_path / f"shards/{name}.parquet")
    (tmp_path / "run.yaml").write_text("seed: 1")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_the_page_runs(workplace, trained, page, make_rows):
    blocks, ran = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL), 0
    if "--out model" not in "".join(code for _, code in blocks):
        Path("model").symlink_to(trained)
    names = dict(zip(("texts", "labels"), map(list, zip(*make_rows(24), strict=True)), strict=True))
    for language, code in blocks:
        if language == "python":
            exec(code, names)
            ran += 1
        for line in re.findall(r"^gfnet (.*)", code.replace("\\\n", ""), re.MULTILINE):
            words = shlex.split(line, comments=True)
            more = {"train": QUICK, "compare": [*QUICK, "--seeds", "1"]}.get(words[0], [])
            assert main([*words, *more, "-q"]) == 0, line
            ran += 1
    assert ran


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings], (
                anchor
            )
