import re
import runpy
import subprocess
import sys

import fsspec
import pytest

from tests.support import ROOT, aws_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_table_of_keys_is_that_of_the_model():
    page = runpy.run_path(str(ROOT / "docs/hooks.py"))["keys_page"]()
    assert (ROOT / "docs/keys.md").read_text("utf-8") == page, "Run `python docs/hooks.py`."


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, s3_options):
    text = page.read_text("utf-8")
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    if page.name in ("training.md", "loader.md", "networks.md", "tutorial-prediction.md"):
        pytest.importorskip("torch")
    fsspec.filesystem("s3", **s3_options).makedirs("my-bucket", exist_ok=True)
    command = [sys.executable, ROOT / "tests/doc_examples.py", page]
    result = subprocess.run(command, cwd=tmp_path, env=aws_environment(s3_options), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
