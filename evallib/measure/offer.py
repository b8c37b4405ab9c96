"""Offers the backends that this machine has to a user who has named none.

Nothing is spent on a backend that nobody chose, so with nobody to ask this is an error. Only the
bundled examples have a backend to fall back on, which is free.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_config_path

from evallib.backends import backend_named, examples_backend, found_backends, listed_backends
from evallib.bundled import DATASETS
from evallib.errors import InputError
from evallib.measure import terminal
from evallib.settings import Settings, in_kernel
from evallib.store.files import write

FIRST_NOTEBOOK = "01_dataset_design.ipynb"
NOTHING_FOUND = (
    "evallib found no signed-in client and no key on this machine. To get one, install Claude "
    "Code and sign in with `claude`, or set a provider's key, such as ANTHROPIC_API_KEY."
)


class NoBackend(InputError):
    """Nobody chose a backend. That ends a run of several skills, and is no fault of one of them."""


class Answer(NamedTuple):
    backend: str
    model: str | None = None  # if the user was asked for one


answered: list[Answer] = []  # an answer holds for this process: a command, a kernel or a script


def is_example(skill: Path) -> bool:
    """Whether this is a bundled skill or their folder, also in a clone or `evallib lab`'s copy."""
    place = skill.resolve()
    if place.is_file():
        place = place.parent
    if place.name != DATASETS.name and (DATASETS / place.name).is_dir():
        place = place.parent
    beside = (place.parent / one / FIRST_NOTEBOOK for one in ("", "notebooks"))
    return place.name == DATASETS.name and any(map(os.path.isfile, beside))


def _can_ask(settings: Settings) -> bool:
    """No offer goes with --base-url, where a key that was found would go to another's server."""
    return terminal.can_pick(settings) and not settings.base_url


def without_asking(settings: Settings) -> Answer | None:
    """Give the backend that the user has picked already, or that an example falls back on."""
    if answered and not settings.base_url:
        return answered[0]
    if not (settings.skill and is_example(settings.skill) and (fallback := examples_backend())):
        return None
    if _can_ask(settings) and not _is_nothing_but_proxies(_found(settings)):
        return None
    return Answer(fallback)


def choose(settings: Settings) -> Answer:
    """Give the backend to use, asking the user if need be. Raises NoBackend."""
    if settled := without_asking(settings):
        return settled
    found = _found(settings)
    if not (found and _can_ask(settings)):
        raise NoBackend(_why_no_offer(found, settings))
    answered.append(answer := _ask(found, settings))
    _remember(answer.backend)
    named = _how_to_name(answer.backend, answer.model)
    terminal.say("Chosen", f"{answer.backend}. To skip this question, {named}.")
    return answer


def _model_named(settings: Settings) -> str | None:
    return settings.model or os.environ.get("EVALLIB_MODEL")


def _model_of(backend: str, settings: Settings) -> str:
    """Give the model that a backend would use, or a blank if it must be told one."""
    return _model_named(settings) or backend_named(backend).usual_model()


def _is_nothing_but_proxies(found: Iterable[str]) -> bool:
    return all(backend_named(name).traits.proxy for name in found)


def _fits(backend: str, settings: Settings) -> bool:
    """Whether a backend could do what the options ask."""
    kind = backend_named(backend)
    if settings.plugin and not kind.loads_plugins:
        return False
    if settings.base_url and not kind.traits.served:
        return False
    try:
        if model := _model_named(settings):
            kind.check_model(model)
    except InputError:
        return False
    return True


def _found(settings: Settings) -> dict[str, str]:
    """Give the backends that fit, with their words: the last choice, real hosts, proxies last."""
    last = _last_choice()

    def place(name: str) -> tuple[bool, ...]:
        traits = backend_named(name).traits
        return name != last, traits.proxy, not traits.real_host

    found = found_backends()
    return {name: found[name] for name in sorted(found, key=place) if _fits(name, settings)}


def _ask(found: dict[str, str], settings: Settings) -> Answer:
    question, names = "This needs a model. Who should answer?", list(found)
    has_default = not _is_nothing_but_proxies(names) or names[0] == _last_choice()
    if _is_nothing_but_proxies(names):
        question = f"{_why_nothing(settings)}\n{question}"
    options = []
    for name, words in found.items():
        model = _model_of(name, settings)
        options.append(f"{name} ({model}): {words}" if model else f"{name}: {words}")
    index = terminal.pick(settings, question, options, has_default=has_default)
    if index is None:
        raise NoBackend("No backend was chosen, so nothing was spent.")
    if _model_of(name := names[index], settings):
        return Answer(name)
    typed = terminal.ask_for_name(settings, "Which model? Type the server's name for it.")
    if not typed:
        raise NoBackend("No model was named, so nothing was spent.")
    return Answer(name, typed)


def _why_nothing(settings: Settings) -> str:
    if settings.plugin:
        return "A whole plugin needs Claude Code. Install that, and sign in with `claude`."
    return NOTHING_FOUND


def _how_to_name(backend: str, model: str | None) -> str:
    if in_kernel():
        return f'set backend = "{backend}"' + (f' and model = "{model}"' if model else "")
    return f"add --backend {backend}" + (f" --model {model}" if model else "")


def _why_no_offer(found: dict[str, str], settings: Settings) -> str:
    """Say why the user is not asked, what was found, and how to name it."""
    where = "the `backend` parameter" if in_kernel() else "--backend"
    if settings.base_url:
        served = " or ".join(one for one in listed_backends() if backend_named(one).traits.served)
        cause = "--base-url names a server, but no backend says which API it speaks."
        cure = f"Name one with {where}: {served}."
    else:
        is_asked = terminal.can_pick(settings)
        cause = "No backend is named" + ("." if is_asked else ", and there is nobody to ask.")
        cure = f"Name one with {where}, or in EVALLIB_BACKEND."
        if _is_nothing_but_proxies(found):
            cause += f" {_why_nothing(settings)}"
    lines = [f"{cause} {cure}" + (" To use what is here:" if found else "")]
    for name, words in found.items():
        flags = _how_to_name(name, None if _model_of(name, settings) else "NAME")
        lines.append(f"  {flags}: {words}")
    return "\n".join(lines)


# The last choice only sorts what was found, so whatever the file holds can do no more than that.


def last_choice_file() -> Path:
    return user_config_path("evallib", appauthor=False) / "last-backend"


def _last_choice() -> str:
    with suppress(OSError, RuntimeError):  # there may be no home folder
        if (file := last_choice_file()).is_file():
            with file.open(encoding="utf-8", errors="replace") as text:
                return text.readline(200).strip()
    return ""


def _remember(backend: str) -> None:
    with suppress(OSError, RuntimeError, InputError):
        write(last_choice_file(), f"{backend}\n")
