"""The command line. Each command is a module with a `Settings` dataclass and a `run` function."""

import importlib
import io
import logging
import sys
import time
from collections.abc import Sequence

from pointsparse.commands import sweep
from pointsparse.commands.config import describe_keys, read_request
from pointsparse.commands.spelling import COMMANDS, Spelling
from pointsparse.core import ranks
from pointsparse.errors import InputError
from pointsparse.training.stopping import Stopped

FAILED, INTERRUPTED = 1, 130
GRACE_SECONDS = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """`pointsparse COMMAND key=value ...`"""
    name, *overrides = (sys.argv[1:] if arguments is None else arguments) or [""]
    if name in COMMANDS:
        return _run(name, overrides, Spelling(installed=True))
    asked = name in ("-h", "--help")
    lines = [f"  {command:<17} {summary}" for command, (_, summary) in COMMANDS.items()]
    usage = ["Usage: pointsparse COMMAND [key=value ...] [--help]", "", *lines]
    print(*usage, sep="\n", file=sys.stdout if asked else sys.stderr)
    return 0 if asked else FAILED


def script(name: str) -> int:
    """The entry of a checkout's `train.py`, `eval.py` and `tools/`."""
    return _run(name, sys.argv[1:], Spelling(installed=False))


def _run(name: str, overrides: Sequence[str], spelling: Spelling) -> int:
    command = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    if {"-h", "--help"} & set(overrides):
        print(spelling.respell(command.__doc__ or ""))
        print(sweep.HELP)
        print(f"Keys and their defaults:\n\n{describe_keys(name, command.Settings)}")
        return 0
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a log's encoding may lack a letter
    try:
        if set(sweep.FLAGS) & set(overrides):
            sweep.run_sweep(name, command, overrides, spelling)
            return 0
        if name == "train":
            ranks.world()  # first, so that any failure can end the other ranks
        request = read_request(name, command.Settings, overrides)
        with request.settings.locks:
            command.run(request, spelling)
    except (InputError, OSError) as error:
        return _fail(f"error: {error}", FAILED)
    except Stopped as stop:  # every rank is here; aborting them could lose the last lines printed
        if ranks.joined().leads:
            print(f"stopped by {stop}", file=sys.stderr)
        return stop.status
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    return 0


def _fail(message: str, status: int) -> int:
    job = ranks.joined()
    if not job.leads:  # if the first rank fails alike, it ends this one before it repeats that
        time.sleep(GRACE_SECONDS)
        message = f"rank {job.rank}: {message}"
    print(message, file=sys.stderr)
    job.abort(status)
    return status
