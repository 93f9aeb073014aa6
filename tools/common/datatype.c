#include "tools/common/datatype.h"

#include <string.h>

#include "shared/util/tensor.h"
#include "shared/util/util.h"

static const char *const names[] = {
    [IMUX_BOOL] = "BOOL",     [IMUX_UINT8] = "UINT8",  [IMUX_UINT16] = "UINT16", [IMUX_UINT32] = "UINT32",
    [IMUX_UINT64] = "UINT64", [IMUX_INT8] = "INT8",    [IMUX_INT16] = "INT16",   [IMUX_INT32] = "INT32",
    [IMUX_INT64] = "INT64",   [IMUX_FLOAT16] = "FP16", [IMUX_FLOAT32] = "FP32",  [IMUX_FLOAT64] = "FP64",
    [IMUX_BFLOAT16] = "BF16", [IMUX_STRING] = "BYTES",
};

const char *datatype_name(imux_dtype dtype)
{
    return (size_t)dtype < COUNT_OF(names) ? names[dtype] : NULL;
}

const char *datatype_label(imux_dtype dtype)
{
    return datatype_name(dtype) ? datatype_name(dtype) : dtype_name(dtype);
}

imux_dtype datatype_find(const char *label)
{
    for (imux_dtype dtype = IMUX_FLOAT32; dtype_bits(dtype); dtype++)
        if (strcmp(label, datatype_label(dtype)) == 0)
            return dtype;
    return 0;
}

bool datatype_is_float(imux_dtype dtype)
{
    return dtype == IMUX_FLOAT32 || dtype == IMUX_FLOAT64 || dtype == IMUX_FLOAT16 || dtype == IMUX_BFLOAT16;
}

bool datatype_is_signed(imux_dtype dtype)
{
    return dtype == IMUX_INT8 || dtype == IMUX_INT16 || dtype == IMUX_INT32 || dtype == IMUX_INT64;
}
