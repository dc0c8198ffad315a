"""Runs `fv` as a user would."""

import subprocess
import sys

from click.testing import CliRunner
from frozen_vocab.cli.main import main

FV = [sys.executable, "-m", "frozen_vocab"]


def attempt(*arguments):
    """In this process, which spares importing torch again. An exception that would be a traceback fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def fv(*arguments):
    result = attempt(*arguments)
    assert result.exit_code == 0, result.output
    return result


def refusal(*arguments):
    result = attempt(*arguments)
    assert result.exit_code != 0, result.output
    assert not result.stdout
    message = result.stderr[result.stderr.index("Error: ") :]
    assert len(message) < 1500
    return message


def run(*command, check=True, **options):
    result = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        **{"timeout": 900} | options,
    )
    assert not check or result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def peak_megabytes(*command):
    """A child's peak starts at its parent's size, so a bare interpreter starts it."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(run(sys.executable, "-IS", "-c", script, *command).stdout) * 1024 / 1e6
