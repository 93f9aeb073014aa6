/* What the doctor learns by loading ONNX Runtime and the CUDA driver. The process then exits, freeing all. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shared/gpu/cuda_driver.h"
#include "shared/util/ort_loader.h"
#include "shared/util/text.h"
#include "shared/util/util.h"
#include "tools/common/report.h"
#include "tools/ctl/findings.h"
#include "tools/ctl/rpc.h"

static bool has_gpu_device(void)
{
    return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0 ||
           access("/dev/nvgpu", F_OK) == 0;
}

static void examine_providers(struct examination *examination)
{
    char **providers, list[IMUX_MAX_MESSAGE] = "";
    int count = 0;
    if (ort_check(ort->GetAvailableProviders(&providers, &count), IMUX_UNSUPPORTED, NULL) != IMUX_OK)
        count = 0;
    for (int i = 0; i < count; i++)
        text_append(list, sizeof list, "%s%s", i ? ", " : "", providers[i]);
    if (has_gpu_device() && !strstr(list, "CUDA"))
        find_warning(examination, "runtime", "install the GPU runtime: see docs/gpu.md",
                     "ONNX Runtime %s cannot use this machine's GPU; it has %s", ort_version, list);
    else
        find_ok(examination, "runtime", "ONNX Runtime %s, with %s", ort_version, list);
}

static void examine_libtorch(struct examination *examination, const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/libtorch_cpu.so", folder);
    if (access(path, R_OK) == 0)
        find_ok(examination, "runtime", "libtorch is in '%s'", folder);
    else
        find_problem(examination, "runtime", "set INFERMUX_LIBTORCH to PyTorch's torch/lib",
                     "there is no '%s'", path);
}

void examine_runtime(struct examination *examination)
{
    const char *libtorch = getenv("INFERMUX_LIBTORCH"), *library = examination->invocation->onnxruntime;
    imux_error error;
    ort_configure(library ? library : report_text(examination->report, "status.onnxruntime_path"));
    if (ort_load(&error) == IMUX_OK)
        examine_providers(examination);
    else
        find_problem(examination, "runtime", "install it, or give infermuxd --onnxruntime PATH", "%s",
                     error.message);
    if (libtorch && libtorch[0])
        examine_libtorch(examination, libtorch);
}

static void examine_missing_driver(struct examination *examination, const imux_error *error)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!has_gpu_device() && error->status == IMUX_UNSUPPORTED &&
        !report_text(examination->report, "status.device.name"))
        find_ok(examination, "driver", "there is no GPU here, so models run on the CPU (%s)", error->message);
    else
        find_warning(examination, "driver",
                     visible ? "unset or correct CUDA_VISIBLE_DEVICES"
                             : "install an NVIDIA driver for CUDA 12 or later, and give a container the GPU",
                     "this process cannot use the GPU: %s", error->message);
}

static imux_status open_first_gpu(struct examination *examination, CUdevice *device, imux_error *error)
{
    PFN_cuDriverGetVersion_v2020 get_version =
        (PFN_cuDriverGetVersion_v2020)cuda_function("cuDriverGetVersion", 2020);
    int version = 0, count = 0;
    char name[128], release[32] = "";
    TRY(cuda_check(cuda.device_get_count(&count), "counting GPUs", error));
    TRY(cuda_check(cuda.device_get(device, 0), "finding the GPU", error));
    TRY(cuda_check(cuda.device_get_name(name, sizeof name, *device), "reading the GPU's name", error));
    if (get_version && get_version(&version) == CUDA_SUCCESS)
        snprintf(release, sizeof release, " %d.%d", version / 1000, version % 1000 / 10);
    find_ok(examination, "driver", "CUDA%s; GPUs: %d, the first is %s", release, count, name);
    return IMUX_OK;
}

static imux_status try_export(CUdevice device, imux_error *error)
{
    CUcontext context;
    CUdeviceptr memory;
    TRY(cuda_check(cuda.primary_retain(&context, device), "opening the GPU's context", error));
    TRY(cuda_check(cuda.context_set(context), "using the GPU's context", error));
    TRY(cuda_check(cuda.mem_alloc(&memory, 2 * MIB), "allocating GPU memory", error));
    return cuda_check(cuda.ipc_export(&(CUipcMemHandle){0}, memory), "exporting GPU memory", error);
}

static void examine_export(struct examination *examination, CUdevice device)
{
    imux_error error;
    if (try_export(device, &error) == IMUX_OK)
        find_ok(examination, "ipc", "device memory can be exported by CUDA IPC");
    else
        find_warning(examination, "ipc", "none is needed on a Jetson: the broker then tries VMM descriptors",
                     "CUDA IPC does not work: %s", error.message);
}

/* The whole way that a client in this process's place would take. */
static void examine_lease(struct examination *examination)
{
    imux_tensor tensor = {.dtype = IMUX_UINT8, .memory = IMUX_DEVICE};
    imux_client *client;
    imux_error error;
    json_auto_t *status = NULL;
    if (rpc_connect(examination->invocation, &client, &error) == IMUX_OK &&
        imux_alloc(client, &tensor, &error) == IMUX_OK &&
        rpc_report(examination->invocation, "status", &status, &error) == IMUX_OK)
        find_ok(examination, "ipc", "opened a device arena; the broker exports by %s",
                report_text(status, "device.export"));
    else
        find_warning(examination, "ipc", "host tensors still work; see \"CUDA IPC and VMM\" in docs/gpu.md",
                     "cannot get device memory from the broker: %s", error.message);
    imux_release(tensor.buffer);
    imux_close(client);
}

void examine_gpu(struct examination *examination)
{
    const char *why_not = report_text(examination->report, "status.why_no_device");
    CUdevice device;
    imux_error error;
    if (cuda_load(&error) != IMUX_OK || open_first_gpu(examination, &device, &error) != IMUX_OK)
        examine_missing_driver(examination, &error);
    else if (report_text(examination->report, "status.device.name"))
        examine_lease(examination);
    else if (why_not)
        find_warning(examination, "driver", "start the broker with --device cuda, where it can see the GPU",
                     "the broker does not use the GPU: %s", why_not);
    else
        examine_export(examination, device);
}
