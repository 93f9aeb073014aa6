"""Hatchling's build hook: has make build the wheel's contents, in a folder outside the source tree."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def needed_glibc(contents: Path) -> int:
    """The minor number of the newest glibc whose symbols any of the binaries asks for."""
    binaries = [*contents.glob("bin/*"), *contents.rglob("*.so*")]
    versions = subprocess.check_output(["readelf", "--version-info", *binaries], text=True)
    minors = [int(minor) for minor in re.findall(r"\bGLIBC_2\.(\d+)", versions)]
    return max(*minors, 36 if "GLIBC_ABI_DT_RELR" in versions else 0)


def platform_tag(contents: Path) -> str:
    bundled = (contents / "lib/infermux/libraries").exists()
    system = f"manylinux_2_{needed_glibc(contents)}" if bundled else "linux"
    return f"{system}_{platform.machine()}"


class WheelHook(BuildHookInterface):  # type: ignore[type-arg]  # Its parameters vary by release.
    def dependencies(self) -> list[str]:
        pins = Path(self.root, "tools/setup/dependencies.txt").read_text()
        installer = re.findall(r"^installer +pypi +(\S+) +(\S+)", pins, re.MULTILINE)
        return ["pip", *("==".join(pin) for pin in installer)]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("There is no editable install: run `make python`, and put build/python on PYTHONPATH")
        self.scratch = tempfile.TemporaryDirectory(prefix="infermux-")
        contents = self.build_contents(Path(self.scratch.name))
        build_data["force_include"][str(contents)] = "infermux"
        build_data["pure_python"] = False
        build_data["tag"] = f"cp310-abi3-{platform_tag(contents)}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

    def build_contents(self, scratch: Path) -> Path:
        if re.search(r"[^\w/.+@-]", str(scratch)):
            sys.exit(f"make cannot build in '{scratch}': set TMPDIR to a path without spaces or punctuation")
        # pip has made the virtual environment, so make need not.
        for group in "libraries", "dlpack":
            self.run(sys.executable, "tools/setup/install.py", str(scratch), group)
        folders = [f"BUILD={scratch}/build", f"DEPS={scratch}", "LIBRARIES_READY=", "DLPACK_READY="]
        self.run("make", "wheel-contents", *folders, f"PYTHON_FOR_BUILD={sys.executable}")
        return scratch / "build/wheel"

    def run(self, *command: str) -> None:
        # Under `make wheel`, the outer make's jobs and settings are not this build's.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
        if subprocess.run(command, cwd=self.root, env=environment).returncode != 0:
            sys.exit(f"{' '.join(command[:2])} failed")
