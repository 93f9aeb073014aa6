/* The part of Triton's back end interface that backend.c uses. Its PyPI package has no headers. */
#pragma once

#include <stdint.h>

/* Handles are opaque. Every function returns an error's, or NULL. */
typedef void *triton_handle;

enum { TRITON_CPU_MEMORY = 0, TRITON_FINAL_RESPONSE = 1, TRITON_RELEASE_ALL = 1 };

const char *TRITONSERVER_ErrorMessage(triton_handle error);
int TRITONSERVER_StringToDataType(const char *name);

triton_handle TRITONBACKEND_ModelRepository(triton_handle model, int *kind, const char **folder);
triton_handle TRITONBACKEND_ModelInstanceState(triton_handle instance, void **state);
triton_handle TRITONBACKEND_ModelInstanceSetState(triton_handle instance, void *state);
triton_handle TRITONBACKEND_RequestInput(triton_handle request, const char *name, triton_handle *input);
triton_handle TRITONBACKEND_RequestRelease(triton_handle request, uint32_t flags);
triton_handle TRITONBACKEND_InputProperties(triton_handle input, const char **name, int *datatype,
                                            const int64_t **shape, uint32_t *rank, uint64_t *size,
                                            uint32_t *part_count);
triton_handle TRITONBACKEND_InputBuffer(triton_handle input, uint32_t part, const void **data, uint64_t *size,
                                        int *memory, int64_t *device);
triton_handle TRITONBACKEND_ResponseNew(triton_handle *response, triton_handle request);
triton_handle TRITONBACKEND_ResponseOutput(triton_handle response, triton_handle *output, const char *name,
                                           int datatype, const int64_t *shape, uint32_t rank);
triton_handle TRITONBACKEND_OutputBuffer(triton_handle output, void **data, uint64_t size, int *memory,
                                         int64_t *device);
triton_handle TRITONBACKEND_ResponseSend(triton_handle response, uint32_t flags, triton_handle error);

/* What a back end defines. */
triton_handle TRITONBACKEND_ModelInitialize(triton_handle model);
triton_handle TRITONBACKEND_ModelInstanceInitialize(triton_handle instance);
triton_handle TRITONBACKEND_ModelInstanceExecute(triton_handle instance, triton_handle *requests,
                                                 uint32_t count);
