#ifndef INFERMUX_TYPES_H
#define INFERMUX_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define IMUX_VERSION "0.1.0"

enum {
    IMUX_MAX_RANK = 16,
    IMUX_MAX_INPUTS = 4096, /* of one model */
    IMUX_MAX_TENSORS = 256, /* outputs of one model, and links of one request */
    IMUX_MAX_NAME = 255,    /* bytes in the name of a model, tensor, class or client */
    IMUX_MAX_MESSAGE = 503
};

/** What every fallible function returns. The numbers are part of the wire protocol. */
typedef enum imux_status {
    IMUX_OK = 0,
    IMUX_INVALID_ARGUMENT = 1, /**< a wrong type, shape, size or setting */
    IMUX_NOT_FOUND = 2,        /**< no such model, tensor, class or file */
    IMUX_ALREADY_EXISTS = 3,   /**< done or taken before */
    IMUX_INVALID_STATE = 4,    /**< not allowed at this point of a lifecycle */
    IMUX_OUT_OF_MEMORY = 5,    /**< an arena, a staging area or the machine is full */
    IMUX_WOULD_BLOCK = 6,      /**< nothing happened; try again after a completion */
    IMUX_TIMEOUT = 7,          /**< the caller's time ran out */
    IMUX_UNAVAILABLE = 8,      /**< no broker, or one that is starting, full or stopping */
    IMUX_BROKER_LOST = 9,      /**< the connection ended while the request was in flight; it may have run */
    IMUX_PERMISSION_DENIED = 10,
    IMUX_UNSUPPORTED = 11,
    IMUX_EXECUTION_FAILED = 12, /**< the model refused these inputs, or failed */
    IMUX_CUDA_ERROR = 13,
    IMUX_PROTOCOL_ERROR = 14, /**< the other side sent something malformed */
    IMUX_SYSTEM_ERROR = 15,   /**< a system call failed */
    IMUX_INTERRUPTED = 16,    /**< the client's `interrupted` callback ended a wait */
    IMUX_CANCELLED = 17,
    IMUX_DEADLINE_EXCEEDED = 18,
    IMUX_REPLACED = 19,    /**< a newer `latest_only` request took its place */
    IMUX_STATE_LOST = 20,  /**< a device tensor or a link is from before the broker's restart */
    IMUX_QUARANTINED = 21, /**< the request, its sender or its model has crashed the broker */
    IMUX_EVICTED = 22      /**< an administrator has disconnected this client for good */
} imux_status;

/** Filled in on failure and left alone on success. The message is one line of printable UTF-8. */
typedef struct imux_error {
    imux_status status;
    uint32_t fatal; /**< nonzero if the process that raised it cannot use its GPU any more */
    char message[IMUX_MAX_MESSAGE + 1];
} imux_error;

/** Element types, numbered as in ONNX. Types narrower than a byte are packed, low bits first. */
typedef enum imux_dtype {
    IMUX_FLOAT32 = 1,
    IMUX_UINT8 = 2,
    IMUX_INT8 = 3,
    IMUX_UINT16 = 4,
    IMUX_INT16 = 5,
    IMUX_INT32 = 6,
    IMUX_INT64 = 7,
    IMUX_STRING = 8, /**< each element is a uint32_t length, unaligned, and that many bytes; host only */
    IMUX_BOOL = 9,
    IMUX_FLOAT16 = 10,
    IMUX_FLOAT64 = 11,
    IMUX_UINT32 = 12,
    IMUX_UINT64 = 13,
    IMUX_COMPLEX64 = 14,
    IMUX_COMPLEX128 = 15,
    IMUX_BFLOAT16 = 16,
    IMUX_FLOAT8_E4M3FN = 17,
    IMUX_FLOAT8_E4M3FNUZ = 18,
    IMUX_FLOAT8_E5M2 = 19,
    IMUX_FLOAT8_E5M2FNUZ = 20,
    IMUX_UINT4 = 21,
    IMUX_INT4 = 22,
    IMUX_FLOAT4_E2M1 = 23,
    IMUX_FLOAT8_E8M0 = 24,
    IMUX_UINT2 = 25,
    IMUX_INT2 = 26
} imux_dtype;

typedef enum imux_memory { IMUX_HOST = 0, IMUX_DEVICE = 1 } imux_memory;

/** A reference-counted piece of a client's arena. */
typedef struct imux_buffer imux_buffer;

/** A dense, row-major tensor. A scalar has rank 0. */
typedef struct imux_tensor {
    const char *name;
    imux_dtype dtype;
    imux_memory memory;  /**< with IMUX_DEVICE, `data` is a CUDA device pointer */
    void *data;          /**< may be NULL when `size` is 0 */
    size_t size;         /**< in bytes: what the type and shape imply, or what the strings take */
    imux_buffer *buffer; /**< set by the library when `data` lies in an arena, else NULL */
    uint32_t rank;
    int64_t shape[IMUX_MAX_RANK];
} imux_tensor;

enum { IMUX_ANY = -1 };

/** What a model accepts for one input, or produces for one output. */
typedef struct imux_tensor_spec {
    const char *name;
    imux_dtype dtype;
    int32_t rank;                       /**< IMUX_ANY if the model does not say */
    bool optional;                      /**< an input that a request may leave out */
    int64_t shape[IMUX_MAX_RANK];       /**< IMUX_ANY for a dynamic dimension */
    const char *symbols[IMUX_MAX_RANK]; /**< a dynamic dimension's name, or NULL */
} imux_tensor_spec;

typedef struct imux_signature {
    const imux_tensor_spec *inputs;
    size_t input_count;
    const imux_tensor_spec *outputs;
    size_t output_count;
    imux_memory memory; /**< where the model runs: tensors in this memory need no transfer */
} imux_signature;

/** One output that needs memory. For `query`, `name` may be NULL and `size` IMUX_UNKNOWN_SIZE. */
typedef struct imux_allocation_request {
    const char *name;
    size_t size;
    imux_memory preferred;
} imux_allocation_request;

#define IMUX_UNKNOWN_SIZE SIZE_MAX

typedef struct imux_allocation {
    void *data;         /**< may be NULL for zero bytes, and then gets no `release` */
    imux_memory memory; /**< where `data` really is; starts as the preferred memory */
    void *user;         /**< yours, handed back to `release` */
    size_t size;        /**< the requested size, filled in for you */
} imux_allocation;

/**
 * Decides where a request's outputs live. Callbacks may run in several threads at once. One that fails
 * returns a status and may write `error->message`.
 */
typedef struct imux_allocator {
    /** Runs once per output, even for zero bytes. A failure fails the request and releases the others. */
    imux_status (*allocate)(void *user, const imux_allocation_request *request, imux_allocation *allocation,
                            imux_error *error);
    /** Runs once per non-NULL allocation. A failure is logged and not retried. */
    imux_status (*release)(void *user, const imux_allocation *allocation, imux_error *error);
    /** Optional. Runs once per response, before any `allocate`. A failure is only logged. */
    imux_status (*start)(void *user, imux_error *error);
    /** Optional. Says in advance which memory `allocate` would choose; it is advice, not a promise. */
    imux_status (*query)(void *user, const imux_allocation_request *request, imux_memory *memory,
                         imux_error *error);
    void *user;
} imux_allocator;

#endif /* INFERMUX_TYPES_H */
