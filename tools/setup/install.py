"""Installs one group of dependencies.txt into a private folder: install.py FOLDER GROUP.

conda-forge's packages go to FOLDER/GROUP. PyPI's go to the interpreter there, if the group has one, and
otherwise to the one that runs this.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PINS = Path(__file__).with_name("dependencies.txt")
PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]


def pins(group: str, source: str) -> list[list[str]]:
    rows = (line.partition("#")[0].split() for line in PINS.read_text().splitlines())
    return [row[2:] for row in rows if row[:2] == [group, source]]


def interpreter_with_pip(prefix: Path) -> str:
    python = prefix / "bin/python"
    if not python.exists():
        return sys.executable
    subprocess.run([python, "-m", "ensurepip"], check=True, stdout=subprocess.DEVNULL)
    return str(python)


def install_from_pypi(group: str, prefix: Path) -> None:
    for source, options in ("pypi", []), ("pypi-alone", ["--no-deps"]):
        if wanted := ["==".join(pin) for pin in pins(group, source)]:
            pip = [interpreter_with_pip(prefix), *PIP]
            subprocess.run([*pip, "install", "--no-compile", *options, *wanted], check=True)


def install_runtime(group: str, prefix: Path) -> None:
    """Takes the C library and its licences out of ONNX Runtime's wheel. It needs no interpreter."""
    for name, version in pins(group, "pypi-runtime"):
        kind = ["--only-binary=:all:", "--python-version=3.11", "--platform=manylinux_2_28_x86_64"]
        with tempfile.TemporaryDirectory() as folder:
            download = ["download", "--no-deps", *kind, "--dest", folder, f"{name}=={version}"]
            subprocess.run([sys.executable, *PIP, *download], check=True)
            wheel = zipfile.ZipFile(next(Path(folder).glob("*.whl")))
        for older in prefix.glob(f"lib/lib{name}.so*"):
            older.unlink()
        (prefix / f"lib/lib{name}.so.1").write_bytes(wheel.read(f"{name}/capi/lib{name}.so.{version}"))
        (licences := prefix / "licences" / f"{name}-wheel").mkdir(exist_ok=True)
        for text in "LICENSE", "ThirdPartyNotices.txt":
            (licences / text).write_bytes(wheel.read(f"{name}/{text}"))


async def install_from_conda_forge(group: str, prefix: Path) -> None:
    if wanted := [f"{name} =={' '.join(rest)}" for name, *rest in pins(group, "conda-forge")]:
        import rattler  # Installed by the "installer" group, which this script also handles.

        machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
        # Other machines than x86-64 take only headers from these groups.
        is_for_x86 = group in ("libraries", "dlpack")
        platforms = [rattler.Subdir("linux-64"), rattler.Subdir("noarch")] if is_for_x86 else None
        records = await rattler.solve(["conda-forge"], wanted, platforms=platforms, virtual_packages=machine)
        # Removing a package of conda's that pip has since replaced would leave half of each.
        if pins(group, "pypi"):
            shutil.rmtree(prefix, ignore_errors=True)
        await rattler.install(records, prefix, show_progress=False)
        keep_licences(prefix)


def keep_licences(prefix: Path) -> None:
    """Copies each package's licence texts, most of which stay in rattler's cache, to licences/PACKAGE."""
    for path in prefix.glob("conda-meta/*.json"):
        record, folder = json.loads(path.read_text()), prefix / "licences" / path.stem
        if folder.exists():
            continue
        if (cached := Path(record["extracted_package_dir"], "info/licenses")).exists():
            shutil.copytree(cached, folder)
        for file in record["files"]:
            if file.startswith("share/licenses/"):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(prefix / file, folder)


def main() -> None:
    folder, group = Path(sys.argv[1]).resolve(), sys.argv[2]
    print(f"Installing the {group} group into {folder}", flush=True)
    asyncio.run(install_from_conda_forge(group, folder / group))
    install_from_pypi(group, folder / group)
    install_runtime(group, folder / group)
    # rattler's threads sometimes crash the interpreter as it shuts down.
    os._exit(0)


if __name__ == "__main__":
    main()
