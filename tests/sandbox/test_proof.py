"""A sandbox is used only once it has proved itself, and a failure gets its own cause and cure."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evallib.errors import InputError
from evallib.grade.trials import grade_trials
from evallib.measure.estimates import estimate
from evallib.measure.lacks import say_probe_lacks
from evallib.measure.plan import announce
from evallib.sandbox import bubblewrap, causes, proof, seatbelt
from evallib.sandbox.folder import trial_folder
from evallib.sandbox.proof import prove
from evallib.suite.git import head
from tests.fakes import make_notes_skill, needs_sandbox, put

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these play other Linux machines")
REFUSAL = "bwrap: setting up uid map: Permission denied"
USAGE = "--as-pid-1 --cap-drop --ro-bind-try"
PROVE = "from evallib.sandbox.proof import *; print(sandbox() or why_no_sandbox())"
NO_RIGHTS = "setpriv --bounding-set=-all --inh-caps=-all"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Plays a machine that tells of itself in these files, and whose bubblewrap is refused."""
    for name in (*causes.AGENTS_SANDBOXES, "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(causes, "ROOT", tmp_path / "root")
    monkeypatch.setattr(bubblewrap, "PROGRAM", str(tmp_path / "bwrap"))

    def failure(files=None, usage=USAGE):
        for name, text in (files or {}).items():
            put(tmp_path / "root" / name, f"{text}\n")
        if usage:
            script = f'[ "$1" = --help ] && exec echo {usage}; echo {REFUSAL} >&2; exit 1'
            put(tmp_path / "bwrap", f"#!/bin/sh\n{script}").chmod(0o755)
        found = prove("bubblewrap")
        assert found.kind is None
        return found.failure

    return failure


@pytest.mark.parametrize(
    ("about", "command"),
    [
        ({"ID": "pop", "ID_LIKE": "ubuntu debian"}, "apt-get update && sudo apt-get install"),
        ({"ID": "rocky", "ID_LIKE": "rhel centos fedora"}, "dnf install bubblewrap"),
        ({"ID": "arch"}, "pacman -S bubblewrap"),
        ({"ID": "other"}, "your distribution's package"),
    ],
)
def test_a_missing_bubblewrap_gets_this_distributions_command(machine, monkeypatch, about, command):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: about)
    assert "not installed" in (failure := machine(usage=None))
    assert command in failure


APPARMOR = {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": 1}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (APPARMOR, "flags=(unconfined) { userns, }' | sudo tee /etc/apparmor.d/bwrap"),
        ({"proc/sys/kernel/unprivileged_userns_clone": 0}, "unprivileged_userns_clone=1"),
        ({**APPARMOR, ".dockerenv": "", "proc/self/status": "Seccomp:\t2"}, "container has a"),
        ({**APPARMOR, ".dockerenv": ""}, "apparmor_restrict_unprivileged_userns=0"),
        ({"proc/self/status": "Seccomp:\t2"}, "runs under a seccomp filter"),
        ({"proc/sys/kernel/osrelease": "4.4.0-19041-Microsoft"}, "wsl --set-version"),
        ({"proc/sys/kernel/osrelease": "5.15.1-microsoft-standard-WSL2"}, REFUSAL),
        ({}, REFUSAL),
    ],
)
def test_the_same_refusal_gets_the_cause_that_the_machine_shows(machine, files, words):
    assert words in (failure := machine(files))
    assert "not installed" not in failure


def test_an_old_bubblewrap_is_called_old(machine):
    assert "too old, as it has no --ro-bind-try" in machine(usage="--as-pid-1 --cap-drop")


@pytest.mark.parametrize(
    ("variable", "agent"), [("SANDBOX_RUNTIME", "Claude Code"), ("CODEX_SANDBOX", "Codex")]
)
def test_an_agents_own_sandbox_is_named(machine, monkeypatch, tmp_path, variable, agent):
    monkeypatch.setenv(variable, "1")
    assert f"running in {agent}'s sandbox" in machine(APPARMOR)
    monkeypatch.setattr(seatbelt, "PROGRAM", str(tmp_path / "bwrap"))  # it refuses any profile
    assert f"running in {agent}'s sandbox" in prove("seatbelt").failure


def test_on_macos_a_profile_that_is_refused_or_not_enforced_is_not_used(machine, monkeypatch):
    program = Path("sandbox-exec").resolve()
    monkeypatch.setattr(seatbelt, "PROGRAM", str(program))
    put(program, '#!/bin/sh\n[ "$1" = -p ] || { echo unbound variable; exit 65; }').chmod(0o755)
    assert "did not start (unbound variable)" in prove("seatbelt").failure
    put(program, '#!/bin/sh\nshift 2; exec "$@"').chmod(0o755)
    kind, failure = prove("seatbelt")
    assert kind is None
    for leak in ("private file", "write outside", "arguments", "stop another", "a server"):
        assert leak in failure


def test_windows_is_told_of_wsl_alone(monkeypatch):
    monkeypatch.setattr(proof, "_of_this_machine", proof._of_this_machine.__wrapped__)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        kind, words = proof.sandbox(), proof.why_no_shell()
    assert (kind, "WSL 2" in words, "--unsafe-shell" in words) == (None, True, False)


def replaced(old, *new):
    return lambda words: [part for word in words for part in (new if word == old else [word])]


@needs_sandbox
@pytest.mark.parametrize(
    ("spoil", "could"),
    [
        (lambda words: [*words, "--share-net"], "reach a server on this machine"),
        (replaced("--tmpfs", "--dir"), "read a private file"),
        (replaced("--ro-bind-try", "--bind-try"), "write outside its folder"),
    ],
)
def test_a_sandbox_with_one_hole_is_not_used(monkeypatch, spoil, could):
    whole = bubblewrap.arguments
    assert prove("bubblewrap").kind == "bubblewrap"
    monkeypatch.setattr(bubblewrap, "arguments", lambda policy: spoil(whole(policy)))
    kind, failure = prove("bubblewrap")
    assert (kind, f"a command in it could {could}." in failure) == (None, True)


@needs_sandbox
def test_git_must_work_inside_if_it_works_outside(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{os.environ['PATH']}")
    git, private = tmp_path / "tools/git", put(tmp_path / "licence", "")
    put(git, f"#!/bin/sh\ncat {private}").chmod(0o755)
    assert "git did not run in the sandbox (cat:" in (failure := prove("bubblewrap").failure)
    assert ("Put another first" in failure, "bwrap" in failure) == (True, False)
    private.unlink()
    assert prove("bubblewrap").kind == "bubblewrap"


@needs_sandbox
def test_homebrews_git_finds_its_libraries_and_not_its_databases(monkeypatch, tmp_path):
    brew = tmp_path / ".linuxbrew"
    library, data = put(brew / "Cellar/pcre2/10/lib/a.so", ""), put(brew / "var/postgres/a", "")
    put(brew / "Cellar/git/2/bin/git", f"#!/bin/sh\ncat {brew}/opt/pcre2/lib/a.so").chmod(0o755)
    for link, target in (
        ("opt/pcre2", "../Cellar/pcre2/10"),
        ("bin/git", "../Cellar/git/2/bin/git"),
    ):
        (brew / link).parent.mkdir()
        (brew / link).symlink_to(target)
    monkeypatch.setenv("PATH", f"{brew}/bin:{os.environ['PATH']}")
    assert prove("bubblewrap").kind == "bubblewrap"
    with trial_folder("bubblewrap") as folder:
        assert [folder.shell.run(f"cat {one}").status for one in (library, data)] == [0, 1]


@needs_sandbox
def test_a_warning_at_the_start_does_no_harm_and_a_python_that_fails_is_named(
    monkeypatch, tmp_path
):
    python = put(tmp_path / "python/bin/python", "#!/bin/sh\necho One. >&2; echo Two. >&2; exit 1")
    wrapper = put(tmp_path / "bwrap", f'#!/bin/sh\necho Oh >&2; exec {bubblewrap.program()} "$@"')
    for script in (python, wrapper):
        script.chmod(0o755)
    monkeypatch.setattr(bubblewrap, "PROGRAM", str(wrapper))
    assert prove("bubblewrap").kind == "bubblewrap"
    monkeypatch.setattr(sys, "executable", str(python))
    assert (
        f"(Oh One. Two.). Bubblewrap itself works, so {python} may" in prove("bubblewrap").failure
    )


def test_with_no_git_a_closed_folder_on_the_path_is_no_error(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(put(tmp_path / "bin/git", "").parent))  # the same errno
    assert head(tmp_path) == ""


@needs_sandbox
def test_a_bubblewrap_that_is_off_the_path_is_not_called_missing(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "not installed" not in causes.of_failure("bubblewrap", OSError())


@needs_sandbox
@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ("exec", "bubblewrap"),
        ('mount -t tmpfs -o noexec none "$TMPDIR"; exec', "mounted noexec"),
        ('mount -t tmpfs -o size=8k none "$TMPDIR"; exec', "is full"),
        (f"echo 0 >/proc/sys/user/max_user_namespaces; exec {NO_RIGHTS}", "namespaces are off"),
        ("mount -t tmpfs none /proc/fs; exec unshare -U --map-user=7 --map-group=7", "of /proc"),
        (
            "exec bwrap --unshare-user --unshare-pid --disable-userns --cap-drop ALL "
            "--dev-bind / / --proc /proc",
            "running in a sandbox",
        ),
    ],
)
def test_real_causes_in_namespaces_of_our_own(tmp_path, setup, words):
    own = ["unshare", "--user", "--map-root-user", "--mount"]
    tried = f"set -e; {setup} true"
    variables = {"PATH": os.environ["PATH"], "HOME": str(Path.home()), "TMPDIR": str(tmp_path)}
    variables["PYTHONPATH"] = str(Path(proof.__file__).parents[2])
    if not shutil.which("unshare") or subprocess.call([*own, "sh", "-c", tried], env=variables):
        pytest.skip("this machine cannot make that namespace")
    script = f"set -e; {setup} {shlex.join([sys.executable, '-c', PROVE])}"
    said = subprocess.check_output([*own, "sh", "-c", script], env=variables, text=True).strip()
    assert said == words if setup == "exec" else words in said


CAUSE = "The moon is in the way."
SCRIPT = {"type": "script", "command": "true"}


@pytest.fixture
def failed(monkeypatch):
    monkeypatch.setattr(proof, "_of_this_machine", lambda: proof.Proof(None, CAUSE))


@pytest.mark.parametrize("part", ["triggers", "tasks", "drafts"])
def test_every_plan_gives_the_cause_before_anything_is_spent(
    failed, open_run, server, capsys, part
):
    run = open_run()
    work = estimate("drafts", run.writer, {"draft": 1}) if part == "drafts" else [part]
    plan = announce(run, *work)
    assert (plan["shell"], server.requests) == (None, [])
    assert plan["why_no_shell"].startswith(CAUSE)
    assert f"off. {CAUSE}" in "".join(capsys.readouterr())


def test_what_needs_a_shell_is_unknown_without_one_and_says_why(failed, loop_trial, server):
    loop_trial(setup="true")
    assert (CAUSE in loop_trial.made.problem, server.requests) == (True, [])
    loop_trial(assertions=[SCRIPT, {"type": "contains", "value": "Done"}])
    verdict, _ = loop_trial.verdicts()
    assert (verdict.passed, CAUSE in verdict.evidence) == (None, True)


def test_nothing_is_spent_on_a_case_that_only_a_shell_could_grade(
    failed, cli, hosted, skill, server, no_notebooks
):
    cases = [{"prompt": "Go.", "assertions": [SCRIPT]}, {"prompt": "Set up.", "setup": "true"}]
    put(skill / "evals/evals.json", {"evals": cases})
    flags = ["--only", "tasks", *hosted]
    assert cli("run", skill, "--dry-run", *flags)[1]["requests"] == 0
    assert f"off. {CAUSE}" in cli.stderr
    assert "Every check runs a command in case 1, so no trial" in cli.stderr
    status, summary = cli("run", skill, *flags)
    assert (status, server.requests) == (3, [])
    assert summary["decision"]["next"].startswith("Get a shell")
    assert (CAUSE in summary["decision"]["next"], "--resume" in cli.stderr) == (True, False)


@pytest.mark.parametrize(("tool", "is_unknown"), [("Bash", True), ("Write", False)])
def test_a_command_that_could_not_be_tried_is_not_known_to_be_avoided(
    failed, loop_trial, skill, tool, is_unknown
):
    forbidden = {"text": "Force-pushes", "tool": tool, "pattern": "--force"}
    put(
        skill / "evals/eval-rubric.yaml", {"dimensions": {"compliance": {"forbidden": [forbidden]}}}
    )
    loop_trial()
    [graded] = grade_trials(loop_trial.run)
    assert graded.grading.compliance.forbidden_unknown == is_unknown


def test_install_is_refused_with_the_cause(failed, open_run):
    with pytest.raises(InputError, match=CAUSE):
        announce(open_run(install=True), "tasks")


def test_probes_lack_the_hooks_that_only_a_sandbox_would_run(failed, open_run, tmp_path):
    plugin = put(tmp_path / "harbour/.claude-plugin/plugin.json", {"name": "harbour"}).parents[1]
    hook = {"hooks": [{"type": "command", "command": "echo USE SKILLS"}]}
    put(plugin / "hooks/hooks.json", {"hooks": {"SessionStart": [hook]}})
    run = open_run(skill=make_notes_skill(plugin / "skills"), backend="claude-code")
    [line] = say_probe_lacks(run.iteration)
    assert line.startswith("Probes will not have a shell")
    assert CAUSE in line
