#include "tools/common/datatype.h"

#include "shared/util.h"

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
