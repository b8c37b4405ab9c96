from collections import defaultdict

import pytest

from evallib.rendering import conversion


@pytest.fixture(autouse=True)
def fresh_start(tmp_path, monkeypatch):
    """No test finds what another converted, or pays for another's hangs."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(conversion, "_hangs", defaultdict(list))
