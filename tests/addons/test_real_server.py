"""The protocol, and the two ways in which a model at home is unfit, on a real Ollama."""

import shutil

import pytest

from evallib.errors import InputError
from evallib.measure.agent import probe_queries
from evallib.store.records import AskSpec
from tests.addons.ollama import ollama

pytestmark = pytest.mark.skipif(not shutil.which("ollama"), reason="ollama is not on the PATH")


@pytest.mark.slow
def test_a_real_server_answers_and_an_unfit_model_is_refused(open_run, small_model, tmp_path):
    if "135M" not in small_model:
        pytest.skip("on a larger model, this takes two minutes")
    with ollama(tmp_path, context=512) as (url, _, create):
        create("tiny", small_model, longest=12)
        run = open_run(backend="openai", base_url=url, model="tiny", concurrency=1, probes=1)
        assert run.ask(AskSpec(prompt="The capital of France is")).text
        assert run.iteration.usage.input_tokens > 5
        with pytest.raises(InputError, match="context is too short"):
            run.ask(AskSpec(prompt="Count these words. " * 600))
        with pytest.raises(InputError, match="tiny calls no tool"):
            probe_queries(run)
