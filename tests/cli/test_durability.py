"""Runs that are killed, signalled or out of disk."""

import contextlib
import errno
import hashlib
import json
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time

import loopback
import planted
import pytest
from claude_mock import designs

import farl_jax
from farl_jax import RunError
from farl_jax.runs.files import write_atomically
from farl_jax.runs.ledger import open_ledger, read_ledger

RUNGS = "[{steps:1e5,promoted:0,proposed:3,seeds:2,episodes:8},{steps:3e5,promoted:2,proposed:1,seeds:2,episodes:8}]"
# A command that saves twice a second.
EAGER = """import sys
from farl_jax.cli.main import run
from farl_jax.population import training, wave
wave.SAVE_SECONDS = training._CHUNK_SECONDS = 0.5
sys.exit(run(sys.argv[1], sys.argv[2:]))"""
# A search that saves before every chunk, and kills itself halfway through its second wave.
KILLED = """import os, signal, farl_jax
from farl_jax.population import wave
wave.SAVE_SECONDS = 0
class Kill(farl_jax.Callback):
    total = 0
    def on_steps(self, steps, seconds):
        self.total += steps
        if self.total > 10_000:
            os.kill(os.getpid(), signal.SIGKILL)
farl_jax.search(**{!r}, callbacks=[Kill()])"""
# A command whose main thread is deaf to signals, as it is inside a compile.
DEAF = """import hashlib, sys
from farl_jax.cli import main, signals
signals.GRACE_SECONDS = 0.1
main._dispatch = lambda *_: print("in", flush=True) or {}
sys.exit(main.run("search", []))"""


def started(code, *arguments, **options):
    line = [sys.executable, "-u", "-c", code, *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def scores(out):
    result = json.loads((out / "result.json").read_text())
    with read_ledger(out) as ledger:
        curves = [entry.results for entry in ledger.trainings()]
    return [result[key] for key in ("champion", "outcome", "designs")], result["cost"]["env_steps"], curves


def last_save(out):
    with contextlib.suppress(FileNotFoundError):  # a shelf goes when its wave is done
        return max((shelf.stat().st_mtime for shelf in out.glob("states/*")), default=0)
    return 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("work", ["sys.stdin.read()", "hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)"])
def test_a_signal_ends_a_command_even_inside_a_call_that_cannot_be_interrupted(number, work):
    with started(DEAF.format(work), stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "in\n"
        time.sleep(0.2)
        process.send_signal(number)
        try:
            assert process.wait(60) == 128 + number and "the same `out` resumes" in process.stdout.read()
        finally:
            process.kill()


def test_a_full_ledger_is_a_clear_error_that_loses_nothing(tmp_path):
    with (
        pytest.raises(RunError, match=r"disk is full\. What was saved is kept") as caught,
        open_ledger(tmp_path) as ledger,
    ):
        ledger.set_metadata("kept", 1)
        ledger._db.execute("PRAGMA max_page_count = 1")
        ledger.set_metadata("lost", "x" * 10**6)
    assert isinstance(caught.value.__cause__, sqlite3.OperationalError)
    with open_ledger(tmp_path) as ledger:
        assert (ledger.metadata("kept"), ledger.metadata("lost")) == (1, None)


def test_a_file_that_cannot_be_written_whole_stays_as_it_was(tmp_path, monkeypatch):
    write_atomically(tmp_path / "file", b"old")

    def half(path, content):
        path.write_text("ne")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(type(tmp_path), "write_bytes", half)
    with pytest.raises(RunError, match="No space left"), open_ledger(tmp_path):
        write_atomically(tmp_path / "file", b"new")
    assert [path.read_text() for path in tmp_path.glob("*file*")] == ["old"]


def test_a_search_that_is_killed_in_the_middle_of_a_wave_ends_as_an_unbroken_one(probe_tasks, tmp_path, capfd):
    rungs = [{"steps": 1024, "proposed": 2}, {"steps": 8192, "promoted": 1, "proposed": 1}]
    keys = planted.search_keys(str(probe_tasks["box"]), rungs)
    process = started(KILLED.format(keys | {"out": str(tmp_path / "broken")}))
    printed = process.communicate()[0]
    assert process.returncode == -signal.SIGKILL, printed
    farl_jax.search(**keys, out=tmp_path / "broken")
    assert "lanes resume from where they were saved" in capfd.readouterr().out
    farl_jax.search(**keys, out=tmp_path / "whole")
    assert scores(tmp_path / "broken") == scores(tmp_path / "whole")


@pytest.mark.long
def test_a_search_killed_ten_times_ends_as_an_unbroken_one_and_buys_no_reply_twice(tmp_path, monkeypatch):
    def answer(body):
        prompt = body["messages"][-1]["content"]
        number = int(hashlib.sha256(prompt.encode()).hexdigest()[:4], 16)
        term = "reward = lambda step: {'key': step.next_obs.carried == 5, 'time': -%g}"
        return designs(*(term % (number / 1e4 + i) for i in range(3)))

    environment, rng = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "true"}, random.Random(0)
    with loopback.serving(monkeypatch) as server:
        server.answer, environment = answer, environment | {"OPENAI_API_KEY": loopback.KEY}
        keys = [
            "search",
            "task=doorkey",
            "budget=smoke",
            f"budget.rungs={RUNGS}",
            "budget.steps=3e6",
            "learners=[ppo]",
        ]
        keys += ["llm=openai", "llm.model=small", f"llm.base_url={server.url}"]
        whole, broken = tmp_path / "whole", tmp_path / "broken"
        assert started(EAGER, *keys, f"out={whole}", env=environment).wait() == 0
        lanes_s, printed, kept = json.loads((whole / "result.json").read_text())["cost"]["lanes_s"], "", set()

        def asked():
            prompts = {"\n\n".join(message["content"] for message in body["messages"]) for body in server.requests}
            server.requests.clear()
            return prompts

        every = asked()
        for kill in range(10):
            with started(EAGER, *keys, f"out={broken}", env=environment) as process:
                # A kill falls among the checks and the LLM's calls, or at some time after the next save.
                for line in process.stdout:
                    printed += line
                    if str(broken) in line:
                        break
                began = time.time()
                while kill % 3 and process.poll() is None and last_save(broken) < began:
                    time.sleep(0.05)
                time.sleep(rng.uniform(0, lanes_s / 6 if kill % 3 else 4))
                process.kill()
                printed += process.stdout.read()
            assert process.returncode == -signal.SIGKILL and not asked() & kept
            with read_ledger(broken) as ledger:
                kept = {call.prompt for call in ledger.calls().values()}
        assert started(EAGER, *keys, f"out={broken}", env=environment).wait() == 0
        assert kept and kept <= every and not asked() & kept
    assert "resume from where they were saved" in printed and scores(broken) == scores(whole)


@pytest.mark.long
def test_a_signal_in_a_real_compile_ends_the_command_without_a_crash(tmp_path):
    with started(EAGER, "train", "task=ant", "physics=mjx", f"out={tmp_path}") as process:
        next(line for line in process.stdout if "checking the programs" in line)
        time.sleep(15)
        process.terminate()
        assert process.wait(120) == 143


@pytest.mark.long
def test_a_run_goes_on_after_signals_and_after_writes_that_fail(tmp_path):
    keys = ["train", "task=cartpole", "steps=2e5", "seeds=2"]
    assert started(EAGER, *keys, f"out={tmp_path / 'whole'}").wait() == 0
    keys.append(f"out={tmp_path / 'broken'}")
    for number, seconds in ((signal.SIGINT, 1), (signal.SIGTERM, 12)):
        with started(EAGER, *keys) as process:
            next(line for line in process.stdout if "lanes to" in line)
            time.sleep(seconds)
            process.send_signal(number)
            assert process.wait(60) == 128 + number
    with started(EAGER, *keys, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000,) * 2)) as process:
        text = process.stdout.read()
    assert process.returncode == 1 and "What was saved is kept" in text and "Traceback" not in text
    assert started(EAGER, *keys).wait() == 0 and scores(tmp_path / "broken") == scores(tmp_path / "whole")
