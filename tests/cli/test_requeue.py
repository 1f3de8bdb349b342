"""Jobs that Slurm preempts or times out, under Submitit's own signal handlers."""

import json
import os
import signal
import subprocess
import sys
import time
from unittest import mock

import psutil
import pytest

from farl_jax.cli import signals
from farl_jax.cli.main import run

submitit = pytest.importorskip("submitit")

# A command inside a Slurm job of Submitit's, with the job's minutes and remaining time-outs as its arguments.
JOB = """import hashlib, sys
from submitit.core.utils import DelayedSubmission
from submitit.slurm.slurm import SlurmJobEnvironment
from farl_jax.cli import main, signals

class Launcher:
    def checkpoint(self):
        return DelayedSubmission(print)

submission, environment = DelayedSubmission(Launcher()), SlurmJobEnvironment()
submission.set_timeout(int(sys.argv[1]), int(sys.argv[2]))
environment._handle_signals(environment.paths, submission)
signals.GRACE_SECONDS = 0.05
main._dispatch = lambda *_: print("in", flush=True) or {}
sys.exit(main.run("search", []))"""
WAITING, COMPILING = "sys.stdin.read()", "hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)"
PREEMPTION, TIMEOUT = (signal.SIGCONT, signal.SIGTERM, signal.SIGUSR2), (signal.SIGUSR2,)


def signalled_job(folder, work, numbers, minutes, timeouts):
    """Return the job's exit status, its output, and the arguments that a stand-in for `scontrol` got."""
    (folder / "scontrol").write_text(f'#!/bin/sh\necho "$@" >> "{folder}/calls"\n')
    (folder / "scontrol").chmod(0o755)
    (folder / "calls").touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SLURM")}
    environment |= {"PATH": str(folder), "SLURM_JOB_ID": "7", "SUBMITIT_FOLDER": str(folder)}
    line = [sys.executable, "-c", JOB.format(work), str(minutes), str(timeouts)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(line, env=environment, **pipes) as process:
        try:
            assert process.stdout.readline() == "in\n"
            for number in numbers:
                time.sleep(0.2)
                process.send_signal(number)
            return process.wait(30), process.stdout.read(), (folder / "calls").read_text()
        finally:
            process.kill()


@pytest.mark.parametrize("work", [WAITING, COMPILING], ids=["waiting", "compiling"])
@pytest.mark.parametrize(("numbers", "minutes", "timeouts"), [(PREEMPTION, 60, 0), (TIMEOUT, 0, 1)])
def test_a_preempted_or_timed_out_job_is_requeued_once(tmp_path, work, numbers, minutes, timeouts):
    status, text, calls = signalled_job(tmp_path, work, numbers, minutes, timeouts)
    assert (status, calls) == (255, "requeue 7\n"), text


def test_a_job_with_no_time_outs_left_ends_with_the_cause(tmp_path):
    status, text, calls = signalled_job(tmp_path, WAITING, TIMEOUT, 0, 0)
    assert (status, calls) == (1, "") and "error: Job not requeued because: timed-out too many times" in text


def test_ctrl_c_still_ends_a_job(tmp_path):
    status, text, calls = signalled_job(tmp_path, WAITING, [signal.SIGINT], 60, 1)
    assert (status, calls) == (130, "") and signals.INTERRUPTED_MESSAGE in text


def test_the_worker_that_checks_programs_outlives_the_signals_that_its_job_does(checker):
    """Slurm signals every process of a job, and a worker's death would count against the program that it checks."""
    own = checker("cartpole")
    own.check("def observe(obs):\n    return obs.vector + 71\n")
    for number in PREEMPTION:
        own._worker.send_signal(number)
    assert own.check("def observe(obs):\n    return obs.vector + 72\n").width == 4


@pytest.mark.parametrize(("keys", "expected"), [([], 10), (["hydra.launcher.max_num_timeout=0"], 0)])
def test_a_sweep_on_slurm_allows_time_outs_unless_the_user_decides(tmp_path, monkeypatch, keys, expected):
    monkeypatch.setattr(submitit, "AutoExecutor", executor := mock.Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        run("train", ["-m", "task=cartpole", "seed=0,1", f"out={tmp_path}", "hydra/launcher=submitit_slurm", *keys])
    assert executor.call_args.kwargs["slurm_max_num_timeout"] == expected


@pytest.mark.long
def test_a_requeued_job_of_a_sweep_finishes_in_the_same_folder(probe_tasks, tmp_path):
    keys = ["train", "-m", f"task={probe_tasks['box']}", "steps=512", "hydra/launcher=submitit_local"]
    code = "import sys; from farl_jax.cli.main import farl; sys.exit(farl())"
    with subprocess.Popen([sys.executable, "-c", code, *keys, f"out={tmp_path}"]) as sweep:
        try:
            while not (tmp_path / "0/ledger.sqlite").exists():
                assert sweep.poll() is None
                time.sleep(0.05)
            children = psutil.Process(sweep.pid).children(recursive=True)
            job = next(child for child in children if "submitit.core._submit" in child.cmdline())
            for number in PREEMPTION:
                job.send_signal(number)
                time.sleep(0.2)
            assert sweep.wait(300) == 0
        finally:
            sweep.kill()
    log = "".join(path.read_text() for path in tmp_path.glob(".submitit/*/*.out"))
    assert log.count("Requeued job") == 1 and log.count(f"train  out={tmp_path / '0'}\n") == 2
    assert json.loads((tmp_path / "0/result.json").read_text())["designs"][0]["status"] == "ok"
