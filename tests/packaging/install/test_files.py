"""What is installed, where, and what uninstalling leaves."""

import re
import shutil

from installation import CHECKOUT, attempt, files_under, run


def binaries(prefix):
    return [*prefix.glob("bin/*"), *prefix.rglob("*.so*")]


def test_binaries_search_only_relative_paths(installation):
    paths = re.findall(r"\(R\w*PATH\).*\[(.*)\]", run("readelf", "--dynamic", *binaries(installation.prefix)))
    assert paths
    assert [path for path in ":".join(paths).split(":") if not path.startswith("$ORIGIN")] == []


def test_no_bundled_library_can_shadow_the_systems(installation):
    names = {path.name for path in (installation.prefix / "lib").iterdir()}
    assert names == {
        "infermux",
        "pkgconfig",
        "systemd",
        "sysusers.d",
        "libinfermux.a",
        "libinfermux.so",
        "libinfermux.so.0",
    }


def test_bundled_libraries_come_with_their_licences(installation):
    folders = list((installation.prefix / "share/doc/infermux/licences").iterdir())
    packages = {folder.name.rsplit("-", 2)[0] for folder in folders if files_under(folder)}
    assert packages >= {"jansson", "libgcc", "libstdcxx", "mbedtls", "nng", "onnxruntime", "yaml"}
    assert packages >= {"gnutls", "libmicrohttpd", "libzlib", "ncurses"}
    assert "dlpack" in packages
    assert len(packages) == len(folders)


def test_each_shell_gets_its_completions(installation):
    for name in (
        "bash-completion/completions/infermuxctl",
        "zsh/site-functions/_infermuxctl",
        "fish/vendor_completions.d/infermuxctl.fish",
    ):
        assert "infermuxctl" in (installation.prefix / "share" / name).read_text()


def test_each_header_stands_alone(made):
    for header in ("infermux.h", "infermux_backend.h"):
        run("cc", "-fsyntax-only", "-Wall", "-Werror", made.prefix / "include" / header)


def test_the_wheels_tag_names_the_glibc_that_it_needs(folder):
    (wheel,) = folder.glob("dist/*.whl")
    (package,) = folder.glob("wheel/lib/python*/site-packages/infermux")
    needed = re.findall(r"GLIBC_(?:2\.(\d+)|ABI_DT_RELR)", run("objdump", "-p", *binaries(package)))
    assert f"-cp310-abi3-manylinux_2_{max(int(minor or 36) for minor in needed)}_" in wheel.name


def test_destdir_takes_every_file(folder, made):
    staged = folder / "destdir" / (folder / "unused").relative_to("/")
    assert files_under(staged) == set((made.prefix / "share/infermux/manifest").read_text().splitlines())
    assert not (folder / "unused").exists()


def test_installing_again_removes_what_is_no_longer_shipped(made):
    assert not (made.programs / "infermux-gone").exists()


def test_uninstall_leaves_only_the_users_files(made, tmp_path):
    prefix = shutil.copytree(made.prefix, tmp_path / "a prefix", symlinks=True)
    run(made.python, "-c", "import infermux", PYTHONPATH=prefix / "lib/infermux/python")
    own_files = {"bin/infermux-mine", "lib/infermux/mine.so"}
    for name in own_files:
        (prefix / name).touch()
    run("make", "uninstall", f"PREFIX={prefix}", cwd=CHECKOUT)
    assert files_under(prefix) == own_files
    assert not (prefix / "share/infermux").exists()
    assert "is not installed in" in attempt("make", "uninstall", f"PREFIX={prefix}", cwd=CHECKOUT).stderr


def test_a_relative_prefix_is_refused():
    result = attempt("make", "uninstall", "PREFIX=here", cwd=CHECKOUT)
    assert result.returncode != 0
    assert "PREFIX is 'here', expected an absolute path" in result.stderr
