"""Chooses the backend, model and server of the agent and the judge, and connects to them.

Iterations are shared between people, so a stored file alone never chooses code to load, nor a
server to which a key is sent.
"""

import os
from dataclasses import replace
from urllib.parse import urlsplit

from evallib import registry
from evallib.backends import (
    backend_named,
    default_backend,
    examples_backend,
    listed_backend,
    listed_backends,
)
from evallib.backends.base import Backend
from evallib.errors import InputError
from evallib.measure import offer
from evallib.settings import Settings
from evallib.store.iteration import Manifest, ModelChoice
from evallib.store.ledger import Ledger

JUDGE_KEY = "EVALLIB_JUDGE_API_KEY"
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def _backend_class(name: str | None, settings: Settings) -> type[Backend]:
    """Import a backend. One at `package.module:name` must have been named by this user."""
    if not name:
        raise InputError("This iteration names no backend. Give one with --backend.")
    named_by_user = (settings.backend, settings.judge_backend, default_backend())
    if ":" in name and name not in named_by_user:
        raise InputError(
            f"This was measured with {name}, and loading it runs its code. If you trust it, "
            "name it again with --backend or --judge-backend."
        )
    return backend_named(name)


def _without_login(address: str | None) -> str | None:
    """Give an address as it is stored: without a login or a closing slash."""
    if address and "@" in address:
        address = f"{address.partition('://')[0]}://{address.rpartition('@')[2]}"
    return address and address.rstrip("/")


def _named_address(kind: type[Backend], settings: Settings) -> str | None:
    """Give the server that --base-url or the environment names for this backend, if any."""
    return _without_login(settings.base_url or kind.usual_address()) if kind.traits.served else None


def named_backend(settings: Settings) -> str | None:
    """Give the backend that a flag or the environment names, if any."""
    return settings.backend or default_backend()


def chosen_agent(settings: Settings) -> ModelChoice:
    """Give the agent that the flags name, or else the environment, or else the user when asked."""
    name, model = named_backend(settings), settings.model
    takes_usual_model = not settings.backend or name == (default_backend() or examples_backend())
    if takes_usual_model:
        model = model or os.environ.get("EVALLIB_MODEL")
    if not name:
        answer = offer.choose(settings)
        name, model = answer.backend, model or answer.model
    kind = _backend_class(name, settings)
    model = model or kind.usual_model()
    kind.check_model(model)
    return ModelChoice(name, model, _named_address(kind, settings), kind.traits).keyed()


def overridden(
    choice: ModelChoice, backend: str | None, model: str | None, settings: Settings
) -> ModelChoice:
    """Give a choice of model with whichever backend, model or server the user named instead.

    One provider's key never goes to the address that was given for another.
    """
    is_same_backend = backend in (None, choice.backend)
    if is_same_backend and _without_login(settings.base_url) in (None, choice.address):
        return replace(choice, model=model or choice.model).keyed()
    kind = _backend_class(backend or choice.backend, settings)
    model = model or (choice.model if is_same_backend else kind.usual_model())
    kind.check_model(model or "")
    address = _named_address(kind, settings) or (choice.address if kind.traits.served else None)
    if _providers_differ(choice.backend, backend) and address == choice.address:
        address = _without_login(kind.usual_address())
    return ModelChoice(backend or choice.backend, model, address, kind.traits).keyed()


def _providers_differ(*backends: str | None) -> bool:
    return len({listed_backend(name).traits.provider for name in backends} - {""}) > 1


def _on_different_servers(judge: ModelChoice, agent: ModelChoice) -> bool:
    return judge.address != agent.address or _providers_differ(judge.backend, agent.backend)


def set_agent(manifest: Manifest, settings: Settings) -> None:
    """Write the chosen agent into a new manifest, with the room that it gives to skills."""
    agent = manifest.agent = chosen_agent(settings)
    kind = _backend_class(agent.backend, settings)
    manifest.listing_budget = manifest.listing_budget or kind.listing_budget(agent.model or "")


def set_judge(manifest: Manifest, usual: ModelChoice, settings: Settings) -> None:
    """Write the judge into the manifest: `usual`, with whatever the --judge flags change.

    If that is another judge than before, whatever the last one graded is then out of date.
    """
    agent, named = manifest.agent, settings
    if _on_different_servers(usual, agent) and _without_login(settings.base_url) == agent.address:
        named = settings.but(base_url=None)  # it names the agent's server, and not the judge's
    choice = overridden(usual, settings.judge_backend, settings.judge_model, named)
    if settings.judge_base_url:
        if not _backend_class(choice.backend, settings).traits.served:
            cure = "Add --judge-backend."
            raise InputError(f"--judge-base-url is not for the {choice.backend} backend. {cure}")
        choice = replace(choice, address=_without_login(settings.judge_base_url)).keyed()
    if choice != manifest.judge:
        manifest.judge = choice


def usual_writer(manifest: Manifest) -> ModelChoice:
    """Give the agent or, where the trials were not made through evallib, the judge.

    Nobody chose a transcript's agent as a backend to spend on.
    """
    was_chosen = manifest.agent.backend and not manifest.transcribed
    return manifest.agent if was_chosen else manifest.judge


def require_chosen_agent(manifest: Manifest, settings: Settings) -> None:
    """Refuse to call a transcript's agent, unless the user has named its backend."""
    agent = manifest.agent
    if manifest.transcribed and agent.backend not in (
        named_backend(settings),
        manifest.judge.backend,
    ):
        raise InputError(
            f"This comes from a transcript, so new trials would run on {agent.backend}, which "
            f"you have not chosen. To allow that, add --backend {agent.backend}."
        )


def inherit(manifest: Manifest, earlier: Manifest) -> None:
    """Take over the agent and the judge of an earlier manifest, and record the server."""
    manifest.agent, manifest.judge = earlier.agent.keyed(), earlier.judge
    kind = listed_backend(earlier.agent.backend)
    manifest.listing_budget = manifest.listing_budget or kind.listing_budget(earlier.model or "")


def check_options(manifest: Manifest, settings: Settings) -> None:
    """Refuse --base-url or --batch where neither the agent nor the judge can use it."""
    traits = (manifest.traits, manifest.judge.traits)
    if settings.base_url and not any(one.served for one in traits):
        served = " or ".join(one for one in listed_backends() if listed_backend(one).traits.served)
        raise InputError(
            f"--base-url is not for the {manifest.agent.backend} backend. Add --backend {served}."
        )
    if settings.batch and not any(one.batches for one in traits):
        raise InputError("--batch is for the Messages API. Add --backend anthropic.")
    if settings.batch and settings.scheduler:
        raise InputError("--batch and --scheduler are two ways to send probes. Choose one.")


def assume_server(manifest: Manifest, settings: Settings) -> None:
    """Where an old iteration recorded no server, take it to be the one that is named now."""

    def on_named_server(choice: ModelChoice) -> ModelChoice:
        if choice.key or not choice.traits.served:
            return choice
        usual = choice.address or listed_backend(choice.backend).usual_address()
        return replace(choice, address=_without_login(settings.base_url or usual))

    if settings.measure and not manifest.agent.key:
        manifest.agent = on_named_server(manifest.agent)
        manifest.judge = on_named_server(manifest.judge)


def require_same_agent(manifest: Manifest, settings: Settings, name: str) -> None:
    """Refuse another agent for an iteration, whose records could then not be compared."""
    saved = manifest.agent
    for field in ("backend", "model"):
        if (value := getattr(settings, field)) not in (None, getattr(saved, field)):
            raise InputError(
                f"{name} was measured with the {field} {getattr(saved, field)}, not {value}. "
                f"Start a new iteration or, to change who grades, use --judge-{field}."
            )
    address = _without_login(settings.base_url)
    if saved.traits.served and address not in (None, saved.address):
        raise InputError(
            f"{name} was measured on {saved.address or 'the usual server'}, and the answers of "
            f"{address} must not be mixed with those. Start a new iteration."
        )


def judge_api_key(manifest: Manifest, settings: Settings) -> str | None:
    """Give the judge's key, a blank for no key, or None for the provider's usual variable.

    The agent's key is never sent to another server than the agent's.
    """
    judge, agent = manifest.judge, manifest.agent
    is_on_other_server = _on_different_servers(judge, agent)
    if (is_on_other_server or settings.judge_base_url) and (judge_key := os.environ.get(JUDGE_KEY)):
        return judge_key
    shares_variable = agent.traits.provider == judge.traits.provider
    is_vouched_for = judge.address in (
        _without_login(settings.base_url),
        _without_login(listed_backend(judge.backend).usual_address()),
    )
    return "" if is_on_other_server and shares_variable and not is_vouched_for else None


def connect(
    choice: ModelChoice, settings: Settings, ledger: Ledger, *, batch: bool = False
) -> Backend:
    """Make the backend for a choice of model. No server is asked yet."""
    kind = _backend_class(choice.backend, settings)
    if batch and kind.traits.batches:
        kind = registry.require("batch backend", choice.backend or "", needed_by="--batch")
    backend = kind(
        choice.model or kind.usual_model(), _confirmed_address(choice, kind, settings), ledger
    )
    backend.timeout = settings.timeout
    return backend


def _confirmed_address(choice: ModelChoice, kind: type[Backend], settings: Settings) -> str | None:
    """Give the address to call: as the user gave it, with its login, or one on loopback.

    Any other stored address raises InputError, since the user's key would go there. So does
    one on loopback, where it would get a login that the user did not export for this command.
    """
    for given in (settings.base_url, settings.judge_base_url, kind.usual_address()):
        if _without_login(given) == choice.address and (given or not kind.usual_address()):
            return given
    if not choice.address:
        raise InputError(
            "This was measured on the usual server, but the environment now names "
            f"{_without_login(kind.usual_address())}. Unset that, or start a new iteration."
        )
    if urlsplit(choice.address).hostname not in LOOPBACK or kind.has_own_login():
        raise InputError(
            f"This was measured on {choice.address}. Confirm it with --base-url, "
            "or for a judge with --judge-base-url."
        )
    return choice.address
