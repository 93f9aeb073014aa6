#include "broker/backends/onnx/type.h"
#include "shared/util/tensor.h"

#include <string.h>

imux_status onnx_copy_text(const char *text, const char **copy, imux_error *error)
{
    *copy = strdup(text);
    return *copy ? IMUX_OK : error_from_errno(error, "cannot copy a name");
}

imux_status onnx_read_shape(const OrtTensorTypeAndShapeInfo *info, uint32_t *rank, int64_t *shape,
                            imux_error *error)
{
    size_t count;
    TRY_ORT(ort->GetDimensionsCount(info, &count));
    if (count > IMUX_MAX_RANK)
        return error_set(error, IMUX_UNSUPPORTED,
                         "rank %zu is above the limit of %d; merge dimensions with Reshape", count,
                         IMUX_MAX_RANK);
    *rank = (uint32_t)count;
    TRY_ORT(ort->GetDimensions(info, shape, count));
    return IMUX_OK;
}

/* Before 1.24 a scalar and a tensor of unknown rank look the same, so both accept any rank. */
static bool has_rank(const OrtTensorTypeAndShapeInfo *info, uint32_t rank)
{
    return rank > 0 || (ort_release >= 24 && ort->TensorTypeAndShape_HasShape(info));
}

static imux_status read_dimensions(const OrtTensorTypeAndShapeInfo *info, imux_tensor_spec *spec,
                                   imux_error *error)
{
    uint32_t rank;
    const char *symbols[IMUX_MAX_RANK];
    TRY(onnx_read_shape(info, &rank, spec->shape, error));
    TRY_ORT(ort->GetSymbolicDimensions(info, symbols, rank));
    spec->rank = has_rank(info, rank) ? (int32_t)rank : IMUX_ANY;
    for (uint32_t i = 0; i < rank; i++) {
        if (spec->shape[i] >= 0)
            continue;
        spec->shape[i] = IMUX_ANY;
        if (symbols[i][0])
            TRY(onnx_copy_text(symbols[i], &spec->symbols[i], error));
    }
    return IMUX_OK;
}

static imux_status refuse(ONNXType kind, imux_error *error)
{
    const char *way_round =
        kind == ONNX_TYPE_SEQUENCE ? "a nested sequence; export the inner sequences separately"
        : kind == ONNX_TYPE_MAP
            ? "a map; export the model with a tensor in its place, leaving out any DictVectorizer"
        : kind == ONNX_TYPE_OPTIONAL ? "an optional output; unwrap it with OptionalGetElement"
                                     : "a sparse or opaque value; export a dense tensor in its place";
    return error_set(error, IMUX_UNSUPPORTED, "only tensors and their sequences are served, and this is %s",
                     way_round);
}

static imux_status read_tensor(const OrtTypeInfo *type, imux_tensor_spec *spec, imux_error *error)
{
    ONNXType kind;
    const OrtTensorTypeAndShapeInfo *info;
    ONNXTensorElementDataType element;
    TRY_ORT(ort->GetOnnxTypeFromTypeInfo(type, &kind));
    if (kind != ONNX_TYPE_TENSOR)
        return refuse(kind, error);
    TRY_ORT(ort->CastTypeInfoToTensorInfo(type, &info));
    TRY_ORT(ort->GetTensorElementType(info, &element));
    spec->dtype = ort_to_dtype(element);
    return read_dimensions(info, spec, error);
}

/* The runtime's sequences of maps always hold floats, under strings or 64-bit integers. */
static imux_status read_map(const OrtMapTypeInfo *map, imux_tensor_spec *spec, imux_dtype *key_type,
                            imux_error *error)
{
    ONNXTensorElementDataType key;
    TRY_ORT(ort->GetMapKeyType(map, &key));
    *key_type = ort_to_dtype(key);
    spec->dtype = IMUX_FLOAT32;
    spec->rank = 2;
    spec->shape[0] = spec->shape[1] = IMUX_ANY;
    return IMUX_OK;
}

/* Maps are refused without a `key_type`. */
static imux_status read_element(const OrtTypeInfo *element, imux_tensor_spec *spec, imux_dtype *key_type,
                                imux_error *error)
{
    const OrtMapTypeInfo *map;
    const OrtTensorTypeAndShapeInfo *info;
    ONNXTensorElementDataType type;
    TRY_ORT(ort->CastTypeInfoToMapTypeInfo(element, &map));
    if (map)
        return key_type ? read_map(map, spec, key_type, error) : refuse(ONNX_TYPE_MAP, error);
    TRY_ORT(ort->CastTypeInfoToTensorInfo(element, &info));
    if (!info)
        return refuse(ONNX_TYPE_SEQUENCE, error);
    TRY_ORT(ort->GetTensorElementType(info, &type));
    spec->dtype = ort_to_dtype(type);
    spec->rank = 1;
    spec->shape[0] = IMUX_ANY;
    if (spec->dtype != IMUX_STRING && dtype_bits(spec->dtype) < 8)
        return error_set(error, IMUX_UNSUPPORTED, "sequences of %s are not served", dtype_name(spec->dtype));
    return IMUX_OK;
}

static imux_status read_value(const OrtTypeInfo *type, imux_tensor_spec *spec, bool *is_sequence,
                              imux_dtype *key_type, imux_error *error)
{
    const OrtSequenceTypeInfo *sequence;
    OrtTypeInfo *element;
    TRY_ORT(ort->CastTypeInfoToSequenceTypeInfo(type, &sequence));
    if (!(*is_sequence = sequence))
        return read_tensor(type, spec, error);
    TRY_ORT(ort->GetSequenceElementType(sequence, &element));
    imux_status status = read_element(element, spec, key_type, error);
    ort->ReleaseTypeInfo(element);
    return status;
}

imux_status onnx_type_read_input(const OrtTypeInfo *type, imux_tensor_spec *spec, bool *is_sequence,
                                 imux_error *error)
{
    const OrtOptionalTypeInfo *optional;
    OrtTypeInfo *contained;
    TRY_ORT(ort->CastTypeInfoToOptionalTypeInfo(type, &optional));
    if (!optional)
        return read_value(type, spec, is_sequence, NULL, error);
    spec->optional = true;
    TRY_ORT(ort->GetOptionalContainedTypeInfo(optional, &contained));
    imux_status status = read_value(contained, spec, is_sequence, NULL, error);
    ort->ReleaseTypeInfo(contained);
    return status;
}

imux_status onnx_type_read_output(const OrtTypeInfo *type, imux_tensor_spec *spec, bool *is_sequence,
                                  imux_dtype *key_type, imux_error *error)
{
    *key_type = 0;
    return read_value(type, spec, is_sequence, key_type, error);
}
