from contextlib import suppress

import pytest

from evallib.addons.local import hub
from evallib.errors import InputError


@pytest.fixture(scope="session")
def small_model(no_real_credentials):
    """A real chat model, on disk: the smallest that the hub will give."""
    for size in ("135M", "1.7B"):
        name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
        with suppress(InputError):
            hub.fetch(name)
            return name
    pytest.skip("huggingface.co gives neither size of SmolLM2")
