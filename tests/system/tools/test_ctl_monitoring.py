"""infermuxctl's metrics, top, help and completion."""

import fcntl
import json
import os
import re
import select
import shutil
import signal
import struct
import subprocess
import termios
import time
from pathlib import Path

import infermux
import pytest
from ctl_support import PROGRAM, ctl, ctl_json
from support import WAIT_LIMIT, Harness, directives, eventually

ODD = 'a "b" \\ {é}'
DOCS = Path(__file__).parents[3] / "docs"
SERIES = re.compile(r'([a-z_]+)(?:\{((?:[a-z]+="(?:[^"\\]|\\["\\])*",?)+)\})? (\d+(?:\.\d+)?)')


@pytest.fixture(scope="module")
def broker(serve, build, tmp_path_factory):
    models = [{"name": name, "path": f"{build}/tests/plugins/scripted.so"} for name in [ODD, "scripted"]]
    config = {"models": models, "classes": [{"name": "default"}, {"name": ODD}]}
    with Harness(serve, build, tmp_path_factory.mktemp("ctl"), config) as harness:
        yield harness.broker


def slow(delay_us):
    inputs = directives()
    inputs["directives"][1] = delay_us
    return inputs


def read_metrics(text):
    """Maps a name and its labels' values to the series' value."""
    series = {}
    for line in text.splitlines():
        if not line.startswith("#"):
            name, labels, value = SERIES.fullmatch(line).groups()
            key = (name, *map(json.loads, re.findall(r'"(?:[^"\\]|\\.)*"', labels or "")))
            assert key not in series
            series[key] = float(value)
    return series


def test_metrics_count_each_model_and_class(broker):
    with broker.connect(class_name=ODD) as client:
        results = [client.infer(ODD, slow(delay)) for delay in [0, 0, 20_000]]
        with pytest.raises(infermux.Error):
            client.infer(ODD, {})
    series = read_metrics(ctl(broker, "metrics"))
    assert series[("infermux_ready",)] == series["infermux_model_version", ODD] == 1
    assert series[("infermux_resident_memory_bytes",)] > 2**20
    for prefix in ["infermux_model_", "infermux_class_"]:
        own = {(key[0].removeprefix(prefix), *key[2:]): v for key, v in series.items() if key[1:2] == (ODD,)}
        assert own[("requests_succeeded_total",)] == own[("request_duration_seconds_count",)] == len(results)
        assert own[("requests_failed_total",)] == 1
        parts = [own[(f"{part}_seconds_total",)] for part in ["queue", "copy", "run"]]
        total = own[("request_duration_seconds_sum",)]
        assert parts[2] >= 0.02
        assert sum(parts) == pytest.approx(total)
        buckets = [
            (float(key[1]), v) for key, v in own.items() if key[0] == "request_duration_seconds_bucket"
        ]
        assert [count for _, count in sorted(buckets)] == sorted(count for _, count in buckets)
        assert all(count < 3 for bound, count in buckets if bound < 0.02)
        assert all(count == 3 for bound, count in buckets if bound > total)


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_metrics(broker):
    subprocess.run(["promtool", "check", "metrics"], input=ctl(broker, "metrics"), text=True, check=True)


def test_the_docs_list_every_metric(broker):
    page = (DOCS / "metrics.md").read_text()
    for name in re.findall(r"# TYPE infermux_(?:model_|class_)?(\w+)", ctl(broker, "metrics")):
        assert f"`{name}`" in page


def test_top_tells_of_each_interval_alone_and_outlasts_a_restart(broker):
    command = [PROGRAM, "--socket", broker.socket, "top", "--json", "--interval", "0.05", "--count", "0"]
    with broker.connect(name="camera") as client:
        for _ in range(200):
            client.infer("scripted", directives())
        top = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        with top:
            try:
                samples = (sample for sample in map(json.loads, top.stdout) if "error" not in sample)
                assert next(samples)["clients"][0]["p50_us"] is None
                client.infer("scripted", slow(20_000))
                busy = next(sample for sample in samples if sample["requests_per_second"] > 0)
                os.kill(busy["status"]["pid"], signal.SIGKILL)
                restarted = next(sample for sample in samples if sample["status"]["restarts"] == 1)
            finally:
                top.terminate()
    assert restarted["requests_per_second"] == 0
    assert (busy["clients"][0]["pid"], busy["clients"][0]["name"]) == (os.getpid(), "camera")
    assert busy["clients"][0]["process"] == Path("/proc/self/comm").read_text().strip()
    for row in busy["clients"][0], busy["models"][0], busy["classes"][0]:
        latency = row["mean_queued_us"] + row["mean_copy_us"] + row["mean_run_us"]
        assert row["requests_per_second"] == pytest.approx(1 / busy["seconds"])
        assert latency >= 20_000
        assert latency / 1.25 < row["p50_us"] < row["p99_us"] < latency * 1.25
    ctl(broker, "wait")


def test_top_fits_its_terminal_and_takes_keys(broker):
    ours, theirs = os.openpty()

    def resize(columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))

    def read_until(text):
        seen, deadline = b"", time.monotonic() + WAIT_LIMIT
        while text not in seen:
            assert time.monotonic() < deadline, seen[:3000]
            assert select.select([ours], [], [], WAIT_LIMIT)[0]
            seen += os.read(ours, 65536)
        return seen

    resize(50)
    command = [PROGRAM, "--socket", broker.socket, "top", "--interval", "0.05"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env={"TERM": "vt100"}) as top:
        try:
            assert b"DEVICE" not in read_until(b"CLIENT")
            resize(160)
            top.send_signal(signal.SIGWINCH)
            read_until(b"DEVICE")
            os.write(ours, b" ")
            read_until(b"PAUSED")
            os.write(ours, b"q")
            eventually(lambda: top.poll() == 0)
        finally:
            top.kill()
            os.close(ours)
            os.close(theirs)


def test_each_command_has_help_and_is_in_the_manuals(broker):
    pages = [(DOCS / name).read_text().replace("\\-", "-") for name in ["admin.md", "man/infermuxctl.1"]]
    for command in ctl_json(broker, "help"):
        text = ctl(broker, command["name"], "--help")
        assert text.startswith(f"Usage: infermuxctl {command['name']} ")
        for word in [command["name"], *(f"--{option['name']}" for option in command["options"])]:
            assert all(word in page for page in [text, *pages])


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("re", ["resources", "reload"]),
        ("unload scr", ["scripted"]),
        ("reload a", ['a\\ \\"b\\"\\ \\\\\\ \\{é\\}']),
        ("load --m", ["--max-batch"]),
        ("infer --timeout 3 scripted ", ["directives=", "x="]),
        ("infer scripted x=", ["files"]),
        ("infer scripted --class=d", ["default"]),
        ("status ", []),
    ],
)
def test_completion_in_bash(broker, typed, expected):
    script = """source <("$1" completion bash); compopt() { [[ $2 != default ]] || echo files; }
        COMP_LINE=$2 COMP_POINT=${#2}; _infermuxctl "$1" "${2##*[ =]}"
        for reply in "${COMPREPLY[@]}"; do echo "$reply"; done"""
    line = f"infermuxctl --socket {broker.socket} {typed}"
    environment = {"PATH": f"{PROGRAM.parent}:{os.defpath}", "LC_ALL": "C.UTF-8"}
    output = subprocess.check_output(
        ["bash", "-c", script, "bash", PROGRAM, line], env=environment, text=True
    )
    assert output.splitlines() == expected
