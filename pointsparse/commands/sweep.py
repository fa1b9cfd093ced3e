"""`--multirun`: one job for each combination of the values given."""

import itertools
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from pointsparse.commands.common import CommonSettings
from pointsparse.commands.config import PATH_KEYS, read_request
from pointsparse.commands.spelling import Spelling
from pointsparse.console import console
from pointsparse.core.ranks import launched_size
from pointsparse.errors import InputError
from pointsparse.training.stopping import Stopped, StopRequest

FLAGS = ("-m", "--multirun")
HELP = """\
With -m or --multirun, key=a,b or key='choice(a,b)' or key='range(1,4)' gives several values. Each
combination then runs in turn, in a numbered subfolder of output=.
"""
MAX_JOBS = 1000
POLL_SECONDS, GRACE_SECONDS = 0.1, 2


def run_sweep(name: str, command: ModuleType, words: Sequence[str], spelling: Spelling) -> None:
    """Each job is a process, so that it may start ranks, and may crash without ending the rest."""
    if launched_size() > 1:
        raise InputError("--multirun cannot run under mpiexec or srun; start it alone, with ranks=")
    jobs = expand([word for word in words if word not in FLAGS])
    titles = [shlex.join(w for w in job if not w.startswith("output=")) for job in jobs]
    settings, *_ = [_check(name, command, *pair) for pair in zip(jobs, titles, strict=True)]
    failed = []
    with settings.locks, StopRequest() as stop:
        folder = settings.claim_output(name, map(str, range(len(jobs))))
        for number, (job, title) in enumerate(zip(jobs, titles, strict=True)):
            console.print(f"\nJob {number} ({number + 1} of {len(jobs)}): {title}")
            if _run_job([*spelling.entry(name), *job, f"output={folder / str(number)}"], stop):
                failed.append(f"\n  {number}: {title}")
            if stop.signal:
                raise Stopped(stop.signal)
    if failed:
        raise InputError(f"{len(failed)} of {len(jobs)} jobs in {folder} failed:{''.join(failed)}")
    console.print(f"\nEvery job has finished, in its subfolder of {folder}")


def expand(words: Sequence[str]) -> list[tuple[str, ...]]:
    """The words of each job. The last key varies fastest."""
    jobs = list(itertools.islice(itertools.product(*map(_choices, words)), MAX_JOBS + 1))
    if len(jobs) > MAX_JOBS:
        raise InputError(f"--multirun takes up to {MAX_JOBS} jobs; give fewer values")
    return jobs


def _choices(word: str) -> list[str]:
    key, _, text = word.partition("=")
    if key.lstrip("+") in PATH_KEYS:
        return [word] if key.endswith("output") else [f"{key}={path}" for path in _paths(text)]
    try:
        override = OverridesParser.create().parse_override(word)
    except HydraException:
        return [word]  # `read_request` says what is wrong with it
    if not override.is_sweep_override():
        return [word]
    values = []
    with suppress(HydraException):  # interval() and glob() have no list of values
        values = list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))
    if not values:
        raise InputError(f"{word} lists no values; write a,b or choice(a,b) or range(1,4)")
    return [f"{key}={value}" for value in values]


def _paths(text: str) -> list[str]:
    """A comma may be part of a name, so it separates only paths that exist."""
    listed = text[len("choice(") : -1] if text.startswith("choice(") else text
    parts = listed.split(",")
    return parts if not _exists(text) and all(map(_exists, parts)) else [text]


def _exists(name: str) -> bool:
    return os.path.exists(os.path.expanduser(name))  # noqa: PTH110, PTH111 - these never raise


def _check(name: str, command: ModuleType, job: Sequence[str], title: str) -> CommonSettings:
    try:
        request = read_request(name, command.Settings, job)
        settings: CommonSettings = request.settings
        settings.check_hardware()
        if hasattr(command, "check"):
            command.check(request)
        for key, text in request.typed.items():
            if key in PATH_KEYS - {"output"} and text and not _exists(text):
                raise InputError(f"{key}={text}: no such file or folder; check the path")
    except InputError as error:
        raise InputError(f"{error}\nNo job was started. The job at fault: {title}") from None
    return settings


def _run_job(arguments: Sequence[str], stop: StopRequest) -> int:
    with subprocess.Popen([sys.executable, *arguments]) as job:
        while job.poll() is None and not stop.signal:
            with suppress(subprocess.TimeoutExpired):
                job.wait(POLL_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            job.wait(GRACE_SECONDS)  # it has usually had the signal too
        # SIGTERM, as a second Ctrl-C would not let it save. On Windows that too would kill it.
        if sys.platform != "win32":
            job.terminate()
    return job.returncode
