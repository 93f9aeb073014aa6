"""Running infermuxctl."""

import json
import os
import subprocess
from pathlib import Path

from support import WAIT_LIMIT

PROGRAM = Path(os.environ["INFERMUX_TEST_BUILD"]).resolve() / "bin/infermuxctl"


def attempt(broker, *arguments, **options):
    command = [PROGRAM, "--socket", broker.socket, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=WAIT_LIMIT, check=False, **options)


def ctl(broker, *arguments, **options):
    result = attempt(broker, *arguments, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def ctl_json(broker, *arguments, **options):
    return json.loads(ctl(broker, "--json", *arguments, **options), parse_constant=_refuse)


def complaint(broker, *arguments):
    result = attempt(broker, *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")
