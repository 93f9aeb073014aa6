/**
 * libinfermux: the client of the infermux inference broker.
 *
 * Errors.   Fallible functions return an imux_status and describe a failure in `error`, which may be NULL.
 * Timeouts. In milliseconds; IMUX_FOREVER has no limit. Signals do not end a wait.
 * Threads.  Any function may be called from any thread, at once, except that nothing may use a client
 *           during or after imux_close. The library starts no thread.
 * Restarts. When the broker goes away, requests in flight fail with IMUX_BROKER_LOST, and are never rerun.
 *           The next call that needs a broker reconnects within its timeout, or that of imux_connect if it
 *           has none. With IMUX_FOREVER, that bounds only the time in which no broker answers.
 *           Host tensors stay valid; device tensors and links give IMUX_STATE_LOST.
 * Fork.     In a forked child a client reconnects on first use, with none of the parent's requests. Inherited
 *           results and buffers stay mapped and may be released, and the child's writes to them are private.
 *           What it has not written changes when the parent reuses that memory. CUDA does not survive a fork.
 */
#ifndef INFERMUX_H
#define INFERMUX_H

#include "shared/abi/public_types.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { IMUX_FOREVER = -1 };

/** The longest that the holder of an imux_ticket should wait before it tries again. */
enum { IMUX_RETRY_MS = 100 };

typedef struct imux_client imux_client;

/** Zero means the default in every field. */
typedef struct imux_options {
    const char *socket;     /**< default: $INFERMUX_SOCKET, else the broker's default socket */
    const char *name;       /**< shown by infermuxctl; default: the program's name */
    const char *class_name; /**< a class of the broker's config; default: its first */
    /**
     * Called about every 50 ms by a thread that is waiting for a result or for a broker to appear, and every
     * second by one that is waiting for any other answer, except in imux_reclaim. Returning true ends
     * that call like a timeout, with IMUX_INTERRUPTED. It may use the client.
     */
    bool (*interrupted)(void *user);
    void *user;
    void *reserved[5];
} imux_options;

/** Names one of a client's requests, from its submission until its result is released. It is never 0. */
typedef uint64_t imux_id;

/** A refused request's place among those that wait for room, or 0. See `ticket` in imux_request. */
typedef uint64_t imux_ticket;

/**
 * An input that is an output of the client's earlier request, finished or not. The tensor stays where it is.
 * If that request fails, or its result has been released, this one fails too. Once the link is submitted,
 * that result may be released at any time.
 */
typedef struct imux_link {
    const char *input;
    imux_id request;
    const char *output;
} imux_link;

/** Zero means the default in every field after the inputs. Nothing here is needed once the call returns. */
typedef struct imux_request { /* NOLINT(*.Padding): built programs depend on the order of the fields. */
    const char *model;
    /**
     * In any order. A tensor from imux_alloc, or an output of a result, is read in place and must not change
     * until the request ends; it may be released at once. Any other memory is copied before the call returns.
     */
    const imux_tensor *inputs;
    size_t input_count;
    /**
     * The CUstream or cudaStream_t on which work that fills the inputs may still be queued. The call waits
     * for that work, and only that, before it sends the request. Name the default stream as CU_STREAM_LEGACY.
     */
    void *stream;
    const imux_link *links; /**< further inputs */
    size_t link_count;
    const char *const *outputs; /**< the outputs wanted, in this order; default: all, in the model's order */
    size_t output_count;
    imux_memory output_memory; /**< a preference: each output's `memory` says where it is */
    /**
     * Leaves the outputs in the memory that the model runs in, for later requests, whatever `output_memory`
     * says. The client need not load CUDA; if it has not, outputs on the device have a NULL `data`.
     */
    bool outputs_stay;
    bool unordered; /**< imux_submit: deliver as soon as it ends, not in submission order */
    /**
     * If nonzero, the client's requests to this model that have the same value and have not started fail with
     * IMUX_REPLACED, and this one takes their turn. Give each camera a value of its own.
     */
    uint32_t latest_only;
    /** If it has not ended this long after the broker took it, it fails with IMUX_DEADLINE_EXCEEDED. */
    uint64_t deadline_us;
    /**
     * Puts the outputs in your own memory, at the cost of one copy. `allocate` runs in the thread that
     * receives the result, and `release` in the one that releases it.
     */
    const imux_allocator *allocator;
    void *user; /**< comes back in the result */
    /** If nonzero, and the model is at another version, the request fails with IMUX_NOT_FOUND. */
    uint64_t model_version;
    /** imux_submit: while the broker is away, return IMUX_UNAVAILABLE after one attempt to reconnect. */
    bool no_wait;
    /**
     * imux_submit and imux_alloc_inputs: wait for room in order, as imux_infer does. Start `*ticket` at 0.
     * After IMUX_WOULD_BLOCK it holds the request's place: pass it again on any progress, and at least every
     * IMUX_RETRY_MS, or give it to imux_withdraw. While it has not been passed for a second, others go ahead.
     * It is 0 after any other status, and if the broker has stopped reading its socket.
     */
    imux_ticket *ticket;
    /** The same calls: keep to this model's share of the window and the arenas, as imux_infer does. */
    bool leaves_room;
    void *reserved[2];
} imux_request;

/** The end of one request. It belongs to the caller until imux_result_release, even past imux_close. */
typedef struct imux_result {
    imux_id id;
    void *user;
    const imux_tensor *outputs; /**< complete, also on the device; none if the request failed */
    size_t output_count;
    imux_error error;         /**< `error.status` is IMUX_OK if the request succeeded */
    uint64_t weights_version; /**< of the weights that made the outputs: see imux_update_weights */
    uint64_t model_version;   /**< 1, and one more after each reload; 0 if the request reached no model */
    /**
     * The broker's time, from admission to completion: waiting, copying, and in the back end. Batch mates
     * share the last two. On a GPU, transfers that are queued on the model's stream count as running.
     */
    uint64_t queued_ns, copy_ns, run_ns;
} imux_result;

/* Connecting */

/**
 * Connects, waiting up to `timeout_ms` for a broker that is absent, starting or full, and then returning
 * IMUX_UNAVAILABLE. With 0 it tries once. A broker that is there but frozen gives IMUX_TIMEOUT.
 * `options` may be NULL.
 */
imux_status imux_connect(const imux_options *options, int timeout_ms, imux_client **client,
                         imux_error *error);

/** Abandons unfinished requests. Results and buffers stay valid until they are released. Accepts NULL. */
void imux_close(imux_client *client);

/* Models */

/** Lists the served models. `*names` ends with NULL; pass it to imux_free. */
imux_status imux_models(imux_client *client, int timeout_ms, const char ***names, imux_error *error);

/**
 * Describes a model's inputs and outputs. Pass `*signature` to imux_free. A model that is served on demand is
 * loaded for this the first time. If that outlasts the timeout, it gives IMUX_WOULD_BLOCK, and the load goes
 * on.
 */
imux_status imux_describe(imux_client *client, const char *model, int timeout_ms, imux_signature **signature,
                          imux_error *error);

/**
 * Gives the key-value pairs that a model's file carries, and may load it as imux_describe does. `*pairs` has
 * each key followed by its value, and ends with NULL; pass it to imux_free.
 */
imux_status imux_metadata(imux_client *client, const char *model, int timeout_ms, const char ***pairs,
                          imux_error *error);

void imux_free(void *memory);

typedef struct imux_model_info {
    uint64_t version;
    uint32_t max_batch; /**< the rows that it merges requests up to; 1 if it does not */
    uint32_t window;    /**< the requests that this client may have in flight, to all models together */
    bool is_ready;      /**< false while it is disabled, or the broker is shutting down */
    char backend[32];
    uint64_t output_room; /**< the bytes of host outputs that this client may hold at once */
    void *reserved[5];
} imux_model_info;

imux_status imux_inspect(imux_client *client, const char *model, int timeout_ms, imux_model_info *info,
                         imux_error *error);

/**
 * Replaces some or all of a model's weights between two batches, and gives their new version in `*version`,
 * which may be NULL. The model file's own are version 0. Requests submitted after it returns see the update,
 * and so does a restarted broker. The tensors are copied, from host or device memory. A refused update
 * changes nothing; after IMUX_TIMEOUT or IMUX_BROKER_LOST it may still take effect, as a whole.
 */
imux_status imux_update_weights(imux_client *client, const char *model, const imux_tensor *weights,
                                size_t count, int timeout_ms, uint64_t *version, imux_error *error);

/* Tensors */

/**
 * Allocates an input in place. From the tensor's `dtype`, `rank`, `shape` and `memory` it fills in `data`,
 * `size` and `buffer`; the contents are undefined. For IMUX_STRING, set `size` yourself.
 * A full arena gives IMUX_OUT_OF_MEMORY at once, unless imux_hold_for_stream keeps some of it: then this
 * thread first waits for those streams.
 * The first use of IMUX_DEVICE loads CUDA and opens the client's device arena in the primary context.
 */
imux_status imux_alloc(imux_client *client, imux_tensor *tensor, imux_error *error);

/**
 * Like imux_alloc for all inputs of one request, or none. They count against the share of the request's model
 * until they are freed, and earlier waiters go first. So it gives IMUX_WOULD_BLOCK where imux_submit would
 * for inputs that it had to copy, and IMUX_OUT_OF_MEMORY if waiting cannot help. It ignores
 * `request->inputs`.
 */
imux_status imux_alloc_inputs(imux_client *client, const imux_request *request, imux_tensor *inputs,
                              size_t count, imux_error *error);

/** IMUX_STATE_LOST for device memory that has gone with its broker, and must not be touched. Accepts NULL. */
imux_status imux_check_buffer(imux_buffer *buffer, imux_error *error);

/** Takes another reference, for example to keep one output after releasing its result. Accepts NULL. */
void imux_retain(imux_buffer *buffer);

/** Drops a reference that imux_alloc, imux_lend_* or imux_retain gave you; dropping any other aborts. The
 * memory is reused once the requests that read it have ended. Accepts NULL. */
void imux_release(imux_buffer *buffer);

/**
 * Keeps a buffer in the device arena from being reused until the work now queued on `stream` has run, so that
 * you may release it, or its result, while your kernels still read it. It does not wait. Accepts NULL.
 */
imux_status imux_hold_for_stream(imux_buffer *buffer, void *stream, imux_error *error);

/** Copies between two tensors of equal `size`, each in host or device memory, and waits for the copy. */
imux_status imux_copy(imux_client *client, const imux_tensor *to, const imux_tensor *from, imux_error *error);

/* Memory that already exists */

/**
 * Lends the broker the first `size` bytes of a memfd or POSIX shared-memory object, which you have mapped at
 * `data`. An input whose `buffer` is `*buffer` and whose `data` lies in that mapping is then read in place.
 * Only this client can name it. The descriptor stays yours. If the file shrinks, requests that read it fail.
 */
imux_status imux_lend_file(imux_client *client, int file, const void *data, size_t size, imux_buffer **buffer,
                           imux_error *error);

/**
 * The same for `size` bytes in one of your cuMemAlloc or cudaMalloc allocations on the broker's GPU. The
 * broker can see the whole allocation. Call imux_reclaim before you free it.
 */
imux_status imux_lend_device(imux_client *client, const void *data, size_t size, imux_buffer **buffer,
                             imux_error *error);

/**
 * Releases lent memory and waits until the broker has let go of it, which imux_release does not.
 * IMUX_WOULD_BLOCK while a request still reads it.
 */
imux_status imux_reclaim(imux_buffer *buffer, imux_error *error);

/* Requests */

/**
 * Runs one request and returns its status, without waiting for the client's other requests. `*result` is set
 * on success, and NULL otherwise. After IMUX_TIMEOUT or IMUX_INTERRUPTED the request is cancelled.
 * Calls that find no room wait for it in order, and those to one model leave some for other models.
 */
imux_status imux_infer(imux_client *client, const imux_request *request, int timeout_ms, imux_result **result,
                       imux_error *error);

/**
 * Starts a request. After IMUX_OK exactly one result follows, in submission order, and it reports whatever
 * is wrong with the request. After any other status none does: IMUX_WOULD_BLOCK means that the window or the
 * input arena is taken up by earlier requests, so collect a result and try again. `id` may be NULL.
 */
imux_status imux_submit(imux_client *client, const imux_request *request, imux_id *id, imux_error *error);

/** Gives up a ticket's place, and sets it to 0. Accepts 0, and a ticket that has been used. */
void imux_withdraw(imux_client *client, imux_ticket *ticket);

/**
 * Asks the broker to end a request with IMUX_CANCELLED: it never starts, or is stopped if its back end can.
 * Its result still comes, in its place, and is the real one if the request had ended already.
 */
imux_status imux_cancel(imux_client *client, imux_id id, imux_error *error);

/**
 * Collects the next result of imux_submit, successful or not, or returns IMUX_TIMEOUT.
 */
imux_status imux_wait(imux_client *client, int timeout_ms, imux_result **result, imux_error *error);

/** Like imux_wait, but returns IMUX_WOULD_BLOCK instead of waiting. */
imux_status imux_poll(imux_client *client, imux_result **result, imux_error *error);

/**
 * A count that grows when a result arrives or is collected, when an input is released, and when anything else
 * makes room after an IMUX_WOULD_BLOCK. Read it before imux_submit, for imux_wait_progress.
 */
uint64_t imux_progress(const imux_client *client);

/**
 * Waits until a result is ready or, since imux_progress returned `seen`, one has been collected or a request
 * that got IMUX_WOULD_BLOCK may fit. It collects nothing itself, and may return for any other progress.
 */
imux_status imux_wait_progress(imux_client *client, uint64_t seen, int timeout_ms, imux_error *error);

/**
 * Gives a descriptor for poll, epoll and the like, which is readable whenever imux_poll has something to say,
 * and now and then when it has not. When a request that got IMUX_WOULD_BLOCK may fit, it is readable until
 * imux_poll finds no result. It belongs to the client, and outlasts restarts. A forked child must ask again.
 */
imux_status imux_descriptor(imux_client *client, int *descriptor, imux_error *error);

/** Returns the output with this name, or NULL. */
const imux_tensor *imux_output(const imux_result *result, const char *name);

/** Releases a result and its reference to each output. Accepts NULL. */
void imux_result_release(imux_result *result);

/* Inspection */

/**
 * Asks the broker for a report, such as "status", or gives it a command in JSON; docs/admin.md lists both. It
 * takes no client slot, and works while the broker is starting. `socket` may be NULL. Pass `*json` to
 * imux_free.
 */
imux_status imux_admin(const char *socket, const char *command, int timeout_ms, char **json,
                       imux_error *error);

/** Static strings, such as "invalid_argument" and "float32"; "unknown" for any other number. */
const char *imux_status_name(imux_status status);
const char *imux_dtype_name(imux_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif /* INFERMUX_H */
