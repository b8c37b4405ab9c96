import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

from evallib import analyse, view
from evallib.cli import main
from evallib.grade import complete
from evallib.measure import opening, probe_queries
from evallib.settings import Settings
from tests.fakes import Server, make_notes_skill

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def no_real_credentials(tmp_path_factory):
    """No key, login or setting of the developer's reaches a test. The model cache is shared."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
        for name in list(os.environ):
            if name.startswith(("ANTHROPIC_", "CLAUDE", "EVALLIB_", "XDG_CONFIG", "JUPYTER")):
                patch.delenv(name)
        home = str(tmp_path_factory.mktemp("home"))
        patch.setenv("HOME", home)
        patch.setenv("USERPROFILE", home)
        patch.setenv("ANTHROPIC_API_KEY", "dummy")
        yield


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server():
    with Server() as running:
        yield running
        running.shutdown()


@pytest.fixture
def skill(tmp_path):
    return make_notes_skill(tmp_path / "skills")


@pytest.fixture
def hosted(server):
    return ["--backend", "anthropic", "--base-url", server.url]


@pytest.fixture
def open_run(skill, server, tmp_path):
    """A run on the scripted server, without the notebooks."""

    def opened(job="iteration", folder="iteration-1", **given):
        usual = {"skill": skill, "backend": "anthropic", "base_url": server.url, "yes": True}
        return opening.create(Settings.of(usual | given), tmp_path / folder, job)

    return opened


@pytest.fixture
def cli(capsys):
    """Runs a command with --json, and gives its status and document."""

    def command(*arguments):
        capsys.readouterr()
        status = main([*map(str, arguments), "--json"])
        out, command.stderr = capsys.readouterr()
        assert status != 4, command.stderr
        return status, json.loads(out)

    return command


@pytest.fixture
def no_notebooks(monkeypatch):
    """Commands make the notebooks' calls in this process, which saves seconds a run."""

    def execute(run, *, measure):
        if run.iteration.manifest.job == "catalogue":
            return analyse.Catalogue(run.iteration, probe_queries(run)).save(run.out)
        if measure:
            complete(run)
        analyse.save_summary(analyse.Results(run.iteration), run.out)
        return view.log_round(run)

    monkeypatch.setattr("evallib.pipeline.execute", execute)


@pytest.fixture
def papermill(tmp_path):
    """Runs one notebook as a user would, with nothing of evallib's around it."""

    def plain(name, **parameters):
        [notebook] = (ROOT / "notebooks").glob(f"{name}_*.ipynb")
        flags = [str(part) for pair in parameters.items() for part in ("-p", *pair)]
        command = [sys.executable, "-m", "papermill", notebook, tmp_path / "out.ipynb", *flags]
        return subprocess.run(command, capture_output=True, encoding="utf-8")

    return plain


@pytest.fixture(scope="session")
def shared():
    if not (folder := ROOT.parent / "shared").is_dir():
        pytest.skip("../shared, with the corpus of public files, is not here")
    return folder


@pytest.fixture
def page():
    """A page in Chromium."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1280, "height": 720})
        browser.close()


@pytest.fixture
def lab(page):
    """Starts a command that serves JupyterLab, and runs a notebook from top to bottom."""

    @contextmanager
    def serving(notebook, *arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        flags = f"""--no-browser --allow-root --ip=127.0.0.1 --port={port} --expose-app-in-browser
            --IdentityProvider.token=t --LabApp.news_url=
            --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"""
        command = [sys.executable, "-m", "evallib", *arguments, *flags.split()]
        with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server:
            try:
                assert any("is running at" in line for line in server.stderr)
                page.set_default_timeout(90_000)
                page.set_viewport_size({"width": 1440, "height": 5000})
                page.goto(f"http://127.0.0.1:{port}/lab/tree/{notebook}?token=t")
                session = "window.jupyterapp?.shell.currentWidget?.sessionContext"
                page.wait_for_function(f"{session}?.kernelDisplayStatus == 'idle'")
                page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
                yield page
            finally:
                server.terminate()
                server.communicate(timeout=60)

    return serving
