"""Device memory, on the libcuda double. The model "gpu" adds 1 to a float32 vector."""

import asyncio
import ctypes
import weakref
from types import SimpleNamespace

import infermux
import numpy as np
import pytest
from driver import DlpackArray, Driver, InterfaceArray, Legacy, Versioned, open_capsule, take_over
from support import (
    WAIT_LIMIT,
    Gate,
    Harness,
    X,
    directives,
    echo,
    eventually,
    in_forked_child,
    kill_broker,
    run_script,
)

V = X.ravel()
ORDINAL = 1  # The broker's first GPU is this process's second.


@pytest.fixture(scope="module")
def harness(serve, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    plugins = [{"path": f"{build}/tests/plugins/{name}.so"} for name in ("gpu", "scripted")]
    arenas = {"count": 4, "input": "2MiB", "output": "2MiB"}
    config = {"models": [{**plugin, "device_staging": "1MiB"} for plugin in plugins]}
    config["classes"] = [{"device_arena": arenas}]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", f"{build}/tests/cuda_double")
        patch.setenv("CUDA_DOUBLE_STATE", str(folder))
        patch.setenv("CUDA_DOUBLE_PROFILE", "two-devices")
        with Harness(serve, build, folder, config, device="auto") as harness:
            patch.setenv("CUDA_DOUBLE_PROFILE", "two-devices-reversed")
            yield harness
    assert "cuda double:" not in harness.broker.log


@pytest.fixture(scope="module", autouse=True)
def driver(harness, build):
    driver = Driver(build / "tests/cuda_double/libcuda.so.1", ORDINAL)
    yield driver
    driver.close()


def on_device(client, array):
    device_array = client.device_empty(array.shape, array.dtype)
    device_array.copy_from(array)
    return device_array


def increased(client, x, **options):
    return client.infer("gpu", {"x": x}, timeout=WAIT_LIMIT, **options)["y"]


def sees_change(client, harness, x, change):
    with Gate(harness.folder) as gate:
        request = client.submit("gpu", {"x": x, "gate": gate.number})
        gate.wait()
        change()
    return set(request.result(WAIT_LIMIT)["y"]) == {1}


def test_outputs_stay_on_the_device_and_go_back_in(client):
    assert client.describe("gpu").on_device
    y = increased(client, V, returns="device")
    assert (type(y), y.shape, y.dtype, y.nbytes) == (infermux.DeviceArray, (8,), np.float32, 32)
    assert increased(client, y).tolist() == (V + 2).tolist()
    assert client.infer("scripted", directives(x=y))["y"].tolist() == (V + 1).tolist()
    assert increased(client, V[:0], returns="device").numpy().shape == (0,)


def test_slices_are_read_in_place(client, harness):
    rows = on_device(client, V).reshape(-1, 4)
    assert (len(rows), rows[-1].numpy().tolist(), rows[1:].shape) == (2, X[1].tolist(), (1, 4))
    assert sees_change(client, harness, rows[1], lambda: rows[1].copy_from([0] * 4))
    assert rows.numpy().tolist() == [X[0].tolist(), [0] * 4]


def test_another_type_is_converted_or_refused(client):
    assert increased(client, on_device(client, np.arange(3))).tolist() == [1, 2, 3]
    with pytest.raises(infermux.ConversionError, match="complex64 to float32"):
        increased(client, client.device_empty(1, np.complex64))


def test_misuse_is_explained(client):
    array = client.device_empty((2, 4))
    for use, error, words in [
        (lambda: np.asarray(array), TypeError, "numpy"),
        (lambda: array[::2], ValueError, "step 2"),
        (lambda: array[2], IndexError, "range"),
        (lambda: array.reshape(3), ValueError, "reshape"),
        (lambda: array.copy_from(V), ValueError, r"\[8\], expected \[2, 4\]"),
        (lambda: array.__dlpack__(copy=True), BufferError, "where it is"),
    ]:
        with pytest.raises(error, match=words):
            use()


@pytest.mark.parametrize(("kind", "max_version"), [(Legacy, None), (Legacy, (0, 8)), (Versioned, (1, 0))])
def test_a_capsule_describes_the_array_and_keeps_it_alive(client, driver, kind, max_version):
    array = on_device(client, X)
    assert array.__dlpack_device__() == (2, ORDINAL)
    unused, capsule = (array.__dlpack__(stream=1, max_version=max_version) for _ in range(2))
    managed = open_capsule(capsule, kind)
    take_over(capsule)
    alive = weakref.ref(array)
    del array, unused, capsule
    client.close()
    tensor = managed.tensor
    assert (list(tensor.device), tensor.code, tensor.bits, tensor.lanes) == ([2, ORDINAL], 2, 32, 1)
    assert (tensor.rank, tensor.shape[:2], tensor.strides[:2], tensor.offset) == (2, [2, 4], [4, 1], 0)
    assert kind is Legacy or (managed.version[0], managed.flags) == (1, 0)
    assert driver.download(tensor.data, 8) == V.tolist()
    assert alive().numpy().tolist() == X.tolist()
    managed.deleter(ctypes.addressof(managed))
    assert alive() is None


def test_dlpack_can_copy_to_the_host(client):
    assert np.from_dlpack(on_device(client, X), device="cpu").tolist() == X.tolist()


def test_the_cuda_array_interface(client, driver):
    interface = (y := increased(client, V, returns="device")).__cuda_array_interface__
    expected = {"version": 3, "shape": (8,), "typestr": "<f4", "strides": None, "stream": None}
    assert interface == {**expected, "data": (y.address, False)}
    assert driver.download(y.address, 8) == (V + 1).tolist()
    assert not hasattr(client.device_empty(1, "bfloat16"), "__cuda_array_interface__")


@pytest.mark.parametrize("stream", ["interface", None, -1, 2])
def test_an_array_with_an_unknown_consumer_waits_for_the_whole_gpu(client, driver, stream):
    array = on_device(client, V)
    assert array.__cuda_array_interface__ if stream == "interface" else array.__dlpack__(stream=stream)
    before = driver.device_synchronizations()
    driver.zero_slowly(array.address, array.nbytes)
    assert increased(client, array[4:]).tolist() == [1] * 4
    driver.zero_slowly(array.address, array.nbytes)
    del array
    assert (driver.is_idle(), driver.device_synchronizations()) == (True, before + 2)


def test_an_array_with_a_known_consumer_waits_for_that_stream_only(client, driver):
    array = on_device(client, V)
    before = driver.device_synchronizations()
    array.__dlpack__(stream=driver.stream.value)
    driver.zero_slowly(array.address, array.nbytes)
    assert increased(client, array[4:]).tolist() == [1] * 4
    del array
    assert driver.device_synchronizations() == before


def test_a_freed_array_is_kept_for_its_consumer_without_a_wait(client, driver):
    array = client.device_empty(8)
    address = array.address
    array.__dlpack__(stream=driver.stream.value)
    driver.hold.touch()
    try:
        driver.fill(address, array.nbytes, 0)
        del array
        assert not driver.is_idle()
        assert client.device_empty(8).address != address
    finally:
        driver.hold.unlink()
    eventually(lambda: client.device_empty(8).address == address)


def test_other_threads_run_while_closing_waits_for_a_consumer(client, driver):
    array = client.device_empty(8)
    array.__dlpack__(stream=driver.stream.value)
    driver.zero_slowly(array.address, array.nbytes)  # It takes another thread to let the stream go.
    del array
    client.close()
    assert driver.is_idle()


def test_an_output_may_be_freed_after_its_client(client, driver):
    y = increased(client, V, returns="device")
    kept = client.device_empty(1)
    y.__dlpack__(stream=driver.stream.value)
    client.close()
    before = driver.device_synchronizations()
    driver.zero_slowly(y.address, y.nbytes)
    del y
    assert (driver.is_idle(), driver.device_synchronizations()) == (True, before)
    del kept  # Closing the arena would have waited too.


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["own", "exported", "interface 2", "interface 3"])
def test_a_request_waits_for_its_stream_only(client, driver, kind, dtype):
    x = own = on_device(client, V.astype(dtype))
    if kind == "exported":
        assert own.__cuda_array_interface__
    elif kind != "own":
        x = InterfaceArray(driver, V.astype(dtype), version=int(kind[-1]))
    before = driver.device_synchronizations()
    driver.zero_slowly(x.address, own.nbytes)
    assert increased(client, x, stream=driver.stream.value).tolist() == [1] * 8
    assert driver.device_synchronizations() == before


@pytest.mark.parametrize("step", [1, 2])
def test_a_request_waits_for_a_stream_that_fills_host_memory(client, driver, step):
    source = on_device(client, V)
    with driver.pinned(8) as x:
        driver.zero_slowly(source.address, source.nbytes)
        driver.download_later(x, source.address)
        assert set(increased(client, x[::step], stream=driver.stream.value)) == {1}


def test_the_ways_to_name_a_stream(client, driver):
    x, handle = DlpackArray(driver, V), driver.stream.value
    increased(client, x, stream=SimpleNamespace(cuda_stream=handle))
    increased(client, x, stream=SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    client.submit("gpu", {"x": x}, stream=SimpleNamespace(ptr=handle)).result(WAIT_LIMIT)
    asyncio.run(client.infer_async("gpu", {"x": x}, stream=handle))
    increased(client, x, stream=SimpleNamespace(cuda_stream=0))
    assert x.streams == [handle] * 4 + [1]
    for stream, error in [("default", TypeError), (True, TypeError), (-1, infermux.InvalidArgumentError)]:
        with pytest.raises(error, match="CUDA stream"):
            increased(client, V, stream=stream)


@pytest.mark.parametrize("view", [V, V[2:], V[::-2], V[:0]])
def test_another_librarys_array_in_any_layout(client, driver, view):
    x = InterfaceArray(driver, V, view)
    assert increased(client, x).tolist() == (view + 1).tolist()
    assert client.infer("scripted", directives(x=x))["y"].tolist() == view.tolist()


def test_another_librarys_array_of_another_type(client, driver):
    assert increased(client, InterfaceArray(driver, np.arange(3.0))).tolist() == [1, 2, 3]


@pytest.mark.parametrize("protocol", ["dlpack", "interface 2", "interface 3"])
def test_an_input_waits_for_its_producers_stream(client, driver, protocol):
    extras = {"version": 2} if protocol == "interface 2" else {"stream": driver.stream.value}
    x = DlpackArray(driver, V) if protocol == "dlpack" else InterfaceArray(driver, V, **extras)
    client.device_empty(1)  # Opening the arena would give the stream time to finish.
    driver.zero_slowly(x.address, V.nbytes)
    assert increased(client, x).tolist() == [1] * 8
    assert protocol != "dlpack" or x.streams == [1]


def test_lent_device_memory_is_read_in_place(client, driver, harness):
    pool = DlpackArray(driver, V)

    def zero():
        driver.zero_slowly(pool.address, V.nbytes)
        driver.call("cuStreamSynchronize", driver.stream)

    with client.lend(pool):
        assert sees_change(client, harness, pool, zero)
    client.lend(InterfaceArray(driver, V))  # The double aborts if closing the client does not end this loan.


def test_a_forked_child_cannot_use_device_arrays(client):
    arrays = [on_device(client, V)]
    arrays[0].__dlpack__()

    def child():
        for use in (infermux.DeviceArray.numpy, lambda array: increased(client, array)):
            with pytest.raises(infermux.InvalidStateError, match="fork"):
                use(arrays[0])
        arrays.clear()
        assert increased(client, V).tolist() == (V + 1).tolist()

    in_forked_child(child)
    assert arrays[0].numpy().tolist() == V.tolist()


def test_resident_outputs_need_no_cuda_in_the_client(harness):
    source = """
import sys, infermux
client = infermux.connect(sys.argv[1])
state = client.infer("gpu", {"x": [0, 10]}, returns="resident")["y"]
request = client.submit("gpu", {"x": state}, returns="resident")
print(client.infer("gpu", {"x": request.output("y")})["y"], "libcuda" in open("/proc/self/maps").read())
try:
    state.numpy()
except infermux.InvalidStateError as error:
    print(error)
"""
    assert run_script(source, harness.broker.socket).startswith('[ 3. 13.] False\na "resident" output')


def test_without_a_gpu_outputs_come_as_views(serve, build):
    with serve({"float32": build / "tests/plugins/echo.so"}) as broker, broker.connect() as client:
        assert echo(client, "float32", V, returns="device").tolist() == V.tolist()
        with pytest.raises(infermux.UnsupportedError):
            client.device_empty(1)


def test_device_arrays_do_not_outlast_a_restart(harness, client):
    x = on_device(client, V)
    y = increased(client, x, returns="device")
    kill_broker(harness.broker)
    for use in y.numpy, y.__dlpack__, lambda: x.copy_from(V), lambda: increased(client, y[1:]):
        with pytest.raises(infermux.StateLostError):
            use()
    assert increased(client, on_device(client, V), returns="device").numpy().tolist() == (V + 1).tolist()
