#include "broker/backends/onnx/engine_cache.h"

#include <stdio.h>
#include <string.h>

#include "broker/cache/folders.h"
#include "shared/util/error.h"
#include "shared/util/ort_loader.h"
#include "shared/util/text.h"

static imux_status make(const struct built_in_config *model, char folder[PATH_MAX], imux_error *error)
{
    TRY(folders_open_cache("tensorrt", folder, error));
    text_append(folder, PATH_MAX, "/%s/%.100s-%.16s/", ort_version, basename(model->source), model->identity);
    return folders_make(folder, error);
}

/* The runtime tells engines apart by the graph's names alone, and would reuse one that has older weights. */
imux_status onnx_engine_cache_make(const struct built_in_config *model, char folder[PATH_MAX],
                                   imux_error *error)
{
    return error_within(
        make(model, folder, error), error,
        "cannot cache engines (set XDG_CACHE_HOME, or the option tensorrt/trt_engine_cache_path)");
}
