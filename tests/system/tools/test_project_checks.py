"""The checks that guard the project can fail."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
SANITIZER_SKIP = "skipped python_test: the interpreter has no sanitizer"


def check_skips(kind, *command):
    return subprocess.run([CHECKOUT / ".ci/check_skips", kind, *command], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("kind", "output", "status"),
    [
        ("plain", "1 passed, 0 failed, 0 skipped", 0),
        ("sanitized", SANITIZER_SKIP, 0),
        ("plain", SANITIZER_SKIP, 1),
        ("sanitized", f"{SANITIZER_SKIP} or another reason", 1),
        ("sanitized", f"{SANITIZER_SKIP}\nskipped minilm: it needs a download", 1),
    ],
)
def test_only_a_listed_skip_passes(kind, output, status):
    result = check_skips(kind, "echo", output)
    assert (result.returncode, result.stdout) == (status, f"{output}\n")


def test_the_skip_check_passes_a_failure_on():
    assert check_skips("plain", "false").returncode == 1


def test_the_skip_check_sees_what_pytest_skips(tmp_path):
    (test := tmp_path / "test_absent.py").write_text("import pytest\ndef test(): pytest.skip('no model')")
    result = check_skips("plain", sys.executable, "-m", "pytest", "-c", CHECKOUT / "pyproject.toml", test)
    assert result.returncode == 1 and "::test: no model" in result.stderr


@pytest.mark.parametrize(
    ("includes", "complaint"),
    [
        ({"broker/engine/a.c": "broker/core/b.h", "client/a.c": "client/b.h"}, ""),
        ({"broker/core/a.c": "broker/engine/b.h"}, "may not include broker/engine/b.h"),
        ({"shared/util/a.c": "client/infermux.h"}, "may not include client/infermux.h"),
        ({"broker/unlisted/a.c": "shared/util/b.h"}, "none of the layers"),
        ({"client/a.c": "client/b.h", "client/b.c": "client/a.h"}, "include each other"),
    ],
)
def test_includes_must_point_down(tmp_path, includes, complaint):
    for path, header in includes.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f'#include "{header}"\n')
    command = [sys.executable, CHECKOUT / "tools/lint/check_includes.py", *includes]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == bool(complaint) and complaint in result.stderr
