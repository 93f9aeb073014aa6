/* PendingRequest: a submitted request, and in the end its outputs or its error. */
#pragma once

#include "client/python/native/outputs.h"
#include "shared/util/list.h"

/* One connection's requests. */
struct pending_set {
    struct list unfinished; /* each with a reference */
    uint64_t ended;         /* how many have finished */
};

struct pending_request {
    PyObject base;
    struct list link;              /* in the set, until it ends */
    const struct pending_set *set; /* only compared */
    imux_id id;
    enum returns returns;
    uint64_t ended;      /* 0, and then its place among all that have ended */
    PyObject *listeners; /* NULL, or a list of what to call when it ends */

    /*
     * A capsule whose context is the imux_result, once there is one. `id` is valid for as long as somebody
     * holds it. The pending request lets go when it has made `outputs` of it, or has a `failure` instead.
     */
    PyObject *result;
    PyObject *outputs;
    const imux_error *failure;
    uint64_t output_size;
    PyObject *kept; /* NULL, or the names of the only outputs that anybody can still ask for */
};

extern PyType_Spec pending_request_spec;
extern PyTypeObject *pending_request_type;

/* Lists a new pending request in the set. The caller gets a reference too. */
struct pending_request *pending_request_create(struct pending_set *set, enum returns returns);

/* For a pending request that was never submitted. Drops both references. */
void pending_request_discard(struct pending_request *self);

/* Its outputs, or its error raised. */
PyObject *pending_request_outputs(struct pending_request *self, PyObject *unused);

/* Hands a result to its request. It may set an exception such as KeyboardInterrupt, but loses nothing. */
void pending_request_complete(struct pending_set *set, imux_result *result);

/* `reason` is static. Keeps any exception. */
void pending_requests_fail_all(struct pending_set *set, const imux_error *reason);
