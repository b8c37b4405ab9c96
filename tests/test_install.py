"""What an author installs: the wheel, the manual in it, evallib's own skill, and our cures."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from evallib import errors
from evallib.bundled import OWN_SKILL
from evallib.errors import InputError
from tests.conftest import ROOT
from tests.fakes import put


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A small skill in place of ours, which a test edits to make the next release."""
    source = tmp_path / "release/evallib"
    for name in ("SKILL.md", "references/a.md", "references/b.md"):
        put(source / name, f"The first {name}")
    monkeypatch.setattr("evallib.commands.install_skill.OWN_SKILL", source)
    return source


@pytest.fixture
def installed(cli, release, tmp_path):
    assert cli("install-skill", "skills")[0] == 0
    return tmp_path / "skills/evallib"


@pytest.mark.parametrize("variable", ["", "work config"])
def test_the_skill_goes_where_claude_code_looks(cli, tmp_path, monkeypatch, variable):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", variable and str(tmp_path / variable))
    folder = tmp_path / (variable or ".claude") / "skills/evallib"
    assert cli("install-skill") == (0, {"skill": str(folder), "changed": True, "kept": []})
    found = contents(folder)
    command = json.loads(found.pop("installed.json"))["command"]
    assert found == contents(OWN_SKILL)
    assert subprocess.check_output([*command, "--version"], cwd=ROOT).startswith(b"evallib ")
    assert cli("install-skill")[1]["changed"] is False
    [entry] = cli("check", folder)[1]
    assert (entry["problems"], entry["counts"]["cases"]) == ([], 5)


def test_an_upgrade_changes_our_files_and_keeps_the_users(cli, release, installed):
    put(installed / "references/a.md", "My edit")
    put(installed / "notes.md", "Mine")
    put(release / "SKILL.md", "The second")
    put(release / "references/c.md", "New")
    (release / "references/b.md").unlink()
    for _ in range(2):
        assert cli("install-skill", "skills")[1]["kept"] == ["notes.md", "references/a.md"]
    found = contents(installed)
    del found["installed.json"]
    assert found == contents(release) | {"notes.md": b"Mine", "references/a.md": b"My edit"}


def test_an_edited_file_outlives_its_place_in_the_skill(cli, release, installed):
    put(installed / "references/b.md", "My edit")
    (release / "references/b.md").unlink()
    assert cli("install-skill", "skills")[1]["kept"] == ["references/b.md"]
    assert contents(installed)["references/b.md"] == b"My edit"


@pytest.mark.parametrize(
    ("mine", "ours"),
    [("references/a.md",) * 2, ("new.md",) * 2, ("more", "more/a.md"), ("more/a.md", "more")],
)
def test_an_upgrade_that_would_lose_an_edit_changes_nothing(cli, release, installed, mine, ours):
    put(installed / mine, "Mine")
    put(release / ours, "Ours")
    put(release / "SKILL.md", "The second")
    before = contents(installed)
    status, result = cli("install-skill", "skills")
    assert (status, contents(installed)) == (2, before)
    assert f"you have edited {mine}," in result["error"]["message"]


@pytest.mark.parametrize("name", ["", "SKILL.md", "cli.py", "installed.json"])
def test_a_namesake_is_left_alone(cli, tmp_path, name):
    put(tmp_path / "skills/evallib" / name, "Another's")
    before = contents(tmp_path)
    status, result = cli("install-skill", "skills")
    assert (status, contents(tmp_path)) == (2, before)
    assert "Move it away" in result["error"]["message"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("", "is a skill"), ("SKILL.md", "is a skill"), ("evals/log.txt", "no folder")],
)
def test_it_is_not_put_into_an_authors_skill(cli, skill, name, cause):
    before = contents(skill)
    status, result = cli("install-skill", skill / name)
    assert (status, contents(skill), cause in result["error"]["message"]) == (2, before, True)


def test_a_run_of_the_authors_folder_does_not_pay_for_our_tests(cli, skill, hosted):
    ours = cli("install-skill", skill.parent)[1]["skill"]
    _, plan = cli("run", skill.parent, *hosted, "--dry-run")
    assert len(plan["runs"]) == 2  # notes and tables
    assert cli("run", ours, *hosted, "--dry-run")[1]["requests"]


def test_the_help_says_that_a_folder_is_optional(cli, capsys):
    with pytest.raises(SystemExit):
        cli("install-skill", "--help")
    assert "evallib install-skill [DIR]" in capsys.readouterr().out


def test_nothing_is_written_through_a_link_or_outside(cli, release, installed, tmp_path):
    shutil.move(installed / "references", elsewhere := tmp_path / "elsewhere")
    (installed / "references").symlink_to(elsewhere)
    record = json.loads((installed / "installed.json").read_bytes())
    record["files"]["../../elsewhere/a.md"] = record["files"]["references/a.md"]
    put(installed / "installed.json", record)
    before = contents(elsewhere)
    assert cli("install-skill", "skills")[1]["kept"] == ["references"]
    put(release / "references/a.md", "The second")
    assert (cli("install-skill", "skills")[0], contents(elsewhere)) == (2, before)
    assert cli("install-skill", release.parent)[0] == 2


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_a_failed_write_leaves_all_as_it_was(cli, release, tmp_path, monkeypatch, is_upgrade):
    if is_upgrade:
        cli("install-skill", "skills")
    for file in release.rglob("*.md"):
        put(file, "The second")
    before, replace = contents(tmp_path), os.replace

    def fails_last(source, target):
        if Path(source).name == "new" and Path(target).name == "installed.json":
            raise PermissionError(13, "Permission denied", str(target))
        replace(source, target)

    monkeypatch.setattr(os, "replace", fails_last)
    assert (cli("install-skill", "skills")[0], contents(tmp_path)) == (2, before)


def test_an_install_that_was_killed_is_completed(cli, release, installed):
    whole = contents(installed)
    (installed / "installed.json").unlink()
    shutil.move(installed / "SKILL.md", put(installed / ".evallib-unfinished-x/new", ""))
    assert (cli("install-skill", "skills")[0], contents(installed)) == (0, whole)


def test_the_manual_is_listed_and_printed(cli):
    pages = {one["page"]: one["title"] for one in cli("manual")[1]["pages"]}
    assert pages.keys() > {file.stem for file in ROOT.glob("docs/*.md")} | {"readme", "changelog"}
    assert pages["formats"] == "File formats"
    for name in ("formats", "docs/formats.md#checks"):
        assert cli("manual", name)[1]["text"] == (ROOT / "docs/formats.md").read_text("utf-8")
    status, result = cli("manual", "../pyproject.toml")
    assert (status, "formats" in result["error"]["message"]) == (2, True)


def test_the_wheel_has_the_manual_and_the_skill_and_needs_no_torch(tmp_path, monkeypatch):
    from hatchling.builders.wheel import WheelBuilder

    monkeypatch.chdir(ROOT)
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")

    def ask(*arguments):
        command = [sys.executable, "-m", "evallib", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, cwd=site))

    assert all(Path(one["file"]).is_relative_to(site) for one in ask("manual")["pages"])
    for page in site.glob("evallib/docs/*.md"):
        links = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
        assert [link for link in links if not (page.parent / link).exists()] == []
    assert contents(site / "evallib/skills/evallib") == contents(OWN_SKILL)
    assert ask("check", ask("install-skill", tmp_path)["skill"])[0]["problems"] == []
    lines = next(site.glob("*.dist-info/METADATA")).read_text("utf-8").splitlines()
    always = " ".join(one for one in lines if one.startswith("Requires-Dist") and ";" not in one)
    assert "claude-agent-sdk" in always and "torch" not in always
    for extra in ("local", "cluster"):
        assert f"Provides-Extra: {extra}" in lines


@pytest.mark.parametrize(
    ("installer", "start"),
    [
        ("uv", ["uv", "pip", "install", "--python", sys.executable]),
        ("pipx", ["pipx", "inject", "evallib"]),
        ("pip", [sys.executable, "-m", "pip", "install"]),
    ],
)
def test_a_missing_extra_is_cured_by_its_own_packages(tmp_path, monkeypatch, installer, start):
    if installer == "pipx":
        put(tmp_path / "evallib/pipx_metadata.json", {})
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "evallib"))
    monkeypatch.setattr(errors, "find_spec", lambda name: name == "pip" and installer != "uv")
    with pytest.raises(InputError) as refusal:
        errors.require_extra("cluster", "distributed", needed_by="--scheduler")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = project["optional-dependencies"]["cluster"]
    assert shlex.split(str(refusal.value).split("`")[1]) == start + wanted


def test_nothing_advises_installing_evallib_by_name():
    by_name = re.compile(r"""[Ii]nstall +(-\S+ +)*['"`]?evallib(\[[^]]*\](?! @)|['"`])""")
    files = [*ROOT.glob("evallib/**/*.py"), *ROOT.glob("docs/*.md"), ROOT / "README.md"]
    assert [file.name for file in files if by_name.search(file.read_text("utf-8"))] == []
