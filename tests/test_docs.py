import re
import subprocess
import sys

import pytest
from paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", [p for p in PAGES if python_blocks(p)], ids=lambda p: p.name)
def test_python_blocks_run(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(python_blocks(page)), encoding="utf-8")
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_settings_page_matches_the_configs():
    written = subprocess.check_output([sys.executable, ROOT / "scripts/settings_page.py"])
    assert written == (ROOT / "docs/settings.md").read_bytes()


def test_every_dotted_name_works_after_a_bare_import():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    names = set(re.findall(r"(?<![\w/.-])pgcore(?:\.[A-Za-z]\w*)+", text))
    assert "pgcore.comparison.Comparison.load" in names
    # Each in a child of a process that has imported nothing else, so that none helps another.
    script = """
import os, sys, pgcore
for name in sys.argv[1:]:
    if name.split(".")[1] in vars(pgcore):
        eval(name)
    elif pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0, name
    else:
        eval(name)
        os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script, *sorted(names)], check=True)
