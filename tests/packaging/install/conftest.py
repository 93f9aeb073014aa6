"""Packs and installs a copy of the checkout in every way, then deletes the copy with its build and .deps."""

import shutil
import sys
from pathlib import Path

import pytest
from installation import CHECKOUT, Installation, run


def copy_checkout(source):
    """Commits the working tree, changes included, to a new repository."""
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in names.split("\0"):
        if (CHECKOUT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, source / name)
    run("git", "init", cwd=source)
    run("git", "add", "--all", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "Copy", cwd=source)


def pip_install(venv, requirement):
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/python", "-m", "pip", "install", "--no-compile", requirement)


def install_by_make(make, folder):
    make("install", f"PREFIX={folder / 'made'}")
    # As if an older version had installed one more file.
    (folder / "made/bin/infermux-gone").touch()
    with (folder / "made/share/infermux/manifest").open("a") as manifest:
        manifest.write("bin/infermux-gone\n")
    make("install", f"PREFIX={folder / 'made'}")
    make("install", f"DESTDIR={folder / 'destdir'}", f"PREFIX={folder / 'unused'}")


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Holds everything that was installed. Its name, and so every prefix, has a space and an accent."""
    folder = tmp_path_factory.mktemp("install") / "my café"
    source = folder / "source"
    copy_checkout(source)

    def make(*arguments):
        run("make", f"PYTHON_FOR_BUILD={sys.executable}", *arguments, cwd=source)

    # This one comes first, while the copy has no .deps.
    pip_install(folder / "git", f"git+{source.as_uri()}")
    install_by_make(make, folder)
    make("dist", "wheel")
    shutil.move(source / "build/dist", folder)
    assert run("git", "status", "--porcelain", cwd=source) == ""
    shutil.rmtree(source)

    (folder / "unpacked").mkdir()
    run("tar", "-xf", *folder.glob("dist/*.tar.gz"), "--strip-components=1", cwd=folder / "unpacked")
    pip_install(folder / "wheel", *folder.glob("dist/*.whl"))
    yield folder
    shutil.rmtree(folder)


def under_prefix(prefix):
    variables = {"PYTHONPATH": prefix / "lib/infermux/python"}
    return Installation(prefix, prefix / "bin", Path(sys.executable), variables)


@pytest.fixture(scope="session")
def made(folder):
    return under_prefix(folder / "made")


@pytest.fixture(scope="session", params=["made", "unpacked", "wheel", "git"])
def installation(request, folder):
    root = folder / request.param
    if request.param in ("made", "unpacked"):
        return under_prefix(root)
    (package,) = root.glob("lib/python*/site-packages/infermux")
    return Installation(package, root / "bin", root / "bin/python")
