"""The man pages are well formed, and leave out no option, key or function."""

import re
import shutil

import pytest
from installation import attempt, run


def missing_from(page, names):
    assert names
    words = re.findall(r"[\w-]+", page.read_text().replace("\\-", "-"))
    return set(names) - set(words)


@pytest.mark.skipif(not shutil.which("groff"), reason="groff is not installed")
def test_groff_has_no_warning(made):
    pages = list(made.prefix.glob("share/man/man*/*"))
    assert pages
    for page in pages:
        result = attempt("groff", "-man", "-ww", "-z", page)
        assert (result.returncode, result.stderr) == (0, "")
        assert "@VERSION@" not in page.read_text()


def test_each_program_has_a_page_with_its_options(made):
    for program in made.programs.iterdir():
        options = re.findall(r"--[a-z-]+", run(program, "--help"))
        assert not missing_from(made.prefix / f"share/man/man1/{program.name}.1", [program.name, *options])


def test_the_config_page_has_every_key(made):
    _, reference = (made.prefix / "share/doc/infermux/config.md").read_text().split("\n## The file\n")
    keys = re.findall(r"^\| `([a-z_]+)", reference, re.MULTILINE)
    assert not missing_from(made.prefix / "share/man/man5/infermux.yaml.5", keys)


def test_the_library_page_has_every_function(made):
    functions = re.findall(r"imux_\w+", run("nm", "--dynamic", made.prefix / "lib/libinfermux.so"))
    assert not missing_from(made.prefix / "share/man/man3/libinfermux.3", functions)
