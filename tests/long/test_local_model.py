"""A search against a real server with a small model, whose replies are mostly of no use. For example:

llama-server -m SmolLM2-135M-Instruct.gguf -c 8192 --port 8080
FARL_TEST_SERVER=http://127.0.0.1:8080/v1 FARL_TEST_MODEL=smol pytest -m long -s -k local_model
"""

import json
import os

import pytest

from farl_jax.cli.main import run


@pytest.mark.long
@pytest.mark.skipif("FARL_TEST_SERVER" not in os.environ, reason="needs FARL_TEST_SERVER and FARL_TEST_MODEL")
def test_a_search_with_a_small_local_model_ends_cleanly_and_says_how_it_went(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
    llm = [f"llm.base_url={os.environ['FARL_TEST_SERVER']}", f"llm.model={os.environ['FARL_TEST_MODEL']}"]
    llm += ["llm=openai", "llm.max_tokens=400", "llm.repairs=1"]
    status = run("search", ["task=cartpole", "budget=smoke", "budget.sensing.chunks=0", f"out={tmp_path}", *llm])
    printed, result = "".join(capfd.readouterr()), json.loads((tmp_path / "result.json").read_text())
    print(printed)
    assert result["cost"]["tokens"] > 0 and result["cost"]["usd"] == 0 and result["refusals"]
    if result["champion"]:
        assert status == 0 and "most of what the LLM wrote was of no use" in printed
    else:
        assert status == 1 and "with no design that trained" in printed
