/*
 * Names the GPU that the tests will run on, or says why there is none. With --hold it keeps a context until
 * its input ends: a driver that is not persistent starts the GPU anew for each process that finds it unused.
 */
#include <stdio.h>
#include <string.h>

#include "shared/cuda_driver.h"
#include "shared/error.h"

static imux_status use_first_device(bool holds, imux_error *error)
{
    CUdevice device;
    CUcontext context;
    char name[256];
    TRY(cuda_load(error));
    TRY(cuda_check(cuda.device_get(&device, 0), "finding the first GPU", error));
    TRY(cuda_check(cuda.device_get_name(name, sizeof name, device), "naming the GPU", error));
    if (!holds) {
        printf("GPU: %s\n", name);
        return IMUX_OK;
    }
    TRY(cuda_check(cuda.primary_retain(&context, device), "opening the GPU's context", error));
    while (getchar() != EOF)
        ;
    return cuda_check(cuda.primary_release(device), "closing the GPU's context", error);
}

int main(int argc, char **argv)
{
    imux_error error;
    if (use_first_device(argc > 1 && strcmp(argv[1], "--hold") == 0, &error) != IMUX_OK) {
        log_line("these tests need a GPU: %s", error.message);
        return 1;
    }
    return 0;
}
