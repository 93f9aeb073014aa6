"""Each way of installing gives a broker that serves C and Python, with the source and its .deps gone."""

import json
import re
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from installation import attempt, loaded_libraries, run

ANSWER = "This is a 1\n"
GLIBC = re.compile(r"(ld-linux.*|lib(c|dl|m|pthread|rt))(-[\d.]+)?\.so.*")


def test_it_serves_a_c_client(installation, tmp_path):
    (libdir,) = installation.pkg_config("--variable=libdir")
    flags = installation.pkg_config("--cflags", "--libs")
    hello = installation.compile_hello(tmp_path / "hello", *flags, f"-Wl,-rpath,{libdir}")
    assert "[libinfermux.so.0]" in run("readelf", "--dynamic", hello)
    with installation.serve() as socket:
        assert run(hello, INFERMUX_SOCKET=socket) == ANSWER


def test_it_serves_a_static_c_client(installation, tmp_path):
    flags = installation.pkg_config("--cflags", "--libs", "--static")
    flags[flags.index("-linfermux")] = "-l:libinfermux.a"
    hello = installation.compile_hello(tmp_path / "hello", *flags)
    with installation.serve() as socket:
        assert run(hello, INFERMUX_SOCKET=socket) == ANSWER


def test_it_serves_a_python_client_with_its_own_libraries(installation):
    with installation.serve() as socket:
        assert installation.run_python_hello(INFERMUX_SOCKET=socket) == ANSWER
        assert "digits" in run(installation.programs / "infermuxctl", "models", "--socket", socket)
        loaded = loaded_libraries(installation, socket)
    for program in (installation.prefix / "bin").iterdir():
        loaded |= {Path(path).resolve() for path in re.findall(r"=> (.*) \(0x", run("ldd", program))}
    bundled = set((installation.prefix / "lib/infermux/libraries").iterdir())
    assert {library for library in loaded if not GLIBC.fullmatch(library.name)} == bundled


def test_it_serves_over_http(installation):
    with installation.serve() as socket:
        run(installation.programs / "infermuxctl", "wait", "--socket", socket)
        with (
            installation.gateway(socket) as url,
            build_opener(ProxyHandler({})).open(f"{url}/v2/models/digits") as answer,
        ):
            assert json.load(answer)["name"] == "digits"


def test_python_finds_the_broker_to_start(installation):
    assert installation.run_python_hello(installation.model) == ANSWER


def test_every_program_runs(installation):
    (number,) = installation.pkg_config("--modversion")
    for program in (installation.prefix / "bin").iterdir():
        assert run(installation.programs / program.name, "--version") == f"{program.name} {number}\n"
    assert "Accuracy" in run(installation.programs / "infermux-demo")
    brief = ["--seconds", "0.01", "--repeats", "1", "--lanes", "auto"]
    assert "in-process" in run(installation.programs / "infermux-bench", *brief, installation.model)


def test_it_serves_from_the_users_own_runtime(made):
    runtime = (
        Path(find_spec("onnxruntime").origin).with_name("capi")
        / f"libonnxruntime.so.{version('onnxruntime')}"
    )
    with made.serve("--onnxruntime", runtime) as socket:
        assert made.run_python_hello(INFERMUX_SOCKET=socket) == ANSWER
        assert {path for path in loaded_libraries(made, socket) if "libonnxruntime.so" in path.name} == {
            runtime.resolve()
        }


def test_a_library_that_is_no_runtime_is_refused(made, tmp_path):
    library = made.prefix / "lib/libinfermux.so.0"
    options = ["--device", "cpu", "--socket", tmp_path / "socket", "--onnxruntime", library]
    result = attempt(made.programs / "infermuxd", *options, made.model)
    assert result.returncode == 1
    assert f"cannot load ONNX Runtime: {library}" in result.stderr
