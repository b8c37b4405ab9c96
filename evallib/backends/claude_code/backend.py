"""The `claude-code` backend: how the real client is signed in, and who pays for its calls."""

import os
import shutil
from collections.abc import Mapping
from typing import Any

from evallib.backends.claude import Claude
from evallib.backends.claude_code.session import USED_UP, ClaudeCodeSession
from evallib.backends.host import Host
from evallib.backends.models import Price, price_of
from evallib.errors import InputError, require_extra, warn
from evallib.sandbox.folder import TrialFolder, trial_folder
from evallib.store.ledger import Ledger
from evallib.store.records import AgentLimitReached, AskSpec, CallFailed, Reply, Trace, Traits
from evallib.suite.dependencies import HOST_FEATURES

TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
SIGN_IN = (
    f"For a subscription, run `claude setup-token` and set {TOKEN} to what it prints. "
    "For a key, set ANTHROPIC_API_KEY."
)
OTHER_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
SUBSCRIPTION = "your subscription, within its usage limits"
LIMIT_HEADER = "anthropic-ratelimit-unified"
LISTED = r"(?ms)^- NAME(?:: (.*?))?(?=\n- [\w:.-]+(?::|$)|\n*</system-reminder>|\n\n[A-Z#<]|\Z)"


class ClaudeCode(Host, Claude):
    """The real Claude Code client, with the prices and errors of the Messages API."""

    client_name = "Claude Code"
    install_command = "pip install 'evallib[claude-code]'"
    listing_entry = LISTED
    traits = Traits(
        about="It ran in the real Claude Code client.",
        real_host=True,
        offers=HOST_FEATURES,
        provider="anthropic",
        shortest_cached=1_024,
    )
    overhead = 12_000
    imports = ()

    def __init__(self, model: str, base_url: str | None, ledger: Ledger) -> None:
        super().__init__(model, base_url, ledger)
        self.payer = "your API key" if self.login else ""
        if TOKEN in self.login:
            self.payer = SUBSCRIPTION
            self.price = Price(input=0, output=0)
            self.tool_support.is_known = True

    @classmethod
    def found(cls) -> str | None:
        return "Claude Code" if os.environ.get(TOKEN) or shutil.which("claude") else None

    @property
    def login(self) -> dict[str, str]:
        token = os.environ.get(TOKEN) if self.key is None else None
        return {TOKEN: token} if token else super().login

    def require_client(self) -> None:
        require_extra("claude-code", "claude_agent_sdk", needed_by="The claude-code backend")

    def session(self, folder: TrialFolder, trace: Trace) -> ClaudeCodeSession:
        return ClaudeCodeSession(self, folder, trace, self.login)

    def listing_within(self, requests: list[Any]) -> Any:
        return [requests[-1].get("system"), requests[-1]["messages"]]

    def check(self) -> None:
        self.require_client()
        for name in OTHER_CLOUDS:
            if os.environ.get(name, "").lower() not in ("", "0", "false"):
                cure = "Unset it to use Anthropic's own API, or name a gateway with --base-url."
                raise InputError(f"{name} is set, and evallib cannot reach Claude there. {cure}")
        if not self.login and not self.base_url:
            cause = "The claude-code backend runs apart from your own login, so it needs a token."
            raise InputError(f"{cause} {SIGN_IN}")
        super().check()

    def prefix_charges(self, prefix: float, requests: float) -> float:
        return requests

    def price_for(self, model: str) -> Price | None:
        return self.price if self.payer == SUBSCRIPTION else super().price_for(model)

    def refuse_if_hopeless(self, status: int, words: str, wanted: str = "") -> None:
        if status == 401:
            raise InputError(f"The server refused the login (401). {SIGN_IN}")
        super().refuse_if_hopeless(status, words, wanted)

    def read_headers(self, headers: Mapping[str, str]) -> None:
        """Stop or warn when a subscription is past its limit, where it may charge for each call."""
        is_over = headers.get(f"{LIMIT_HEADER}-status") == "rejected"
        overage = headers.get(f"{LIMIT_HEADER}-overage-status", "")
        is_paying = is_over and overage.startswith("allowed")
        if is_over and not is_paying:  # the client calls any 429 a usage limit, so we go by this
            self.ledger.close(USED_UP)
        if not is_paying or "extra usage" in self.payer:
            return
        self.payer, self.price = "your subscription's extra usage", price_of(self.model)
        cause = "your subscription is past its limit, and each call is now charged as extra usage"
        if self.ledger.ask_to_go_on or (self.ledger.has_cap and self.ledger.max_cost is None):
            self.ledger.close(f"{cause}. To pay for it, add --yes or --max-cost")
        else:
            warn(f"{cause.capitalize()}.")

    def ask(self, spec: AskSpec) -> Reply:
        with trial_folder() as folder:
            try:
                with self.tool_support.answer(offers_tools=False):
                    return Reply(text=self.session(folder, Trace()).ask(spec))
            except (CallFailed, AgentLimitReached) as fault:
                return Reply(error=str(fault))
