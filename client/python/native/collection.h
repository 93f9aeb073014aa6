/*
 * Collects results into their requests. Threads wait in the library, which collects nothing, and then poll
 * with the GIL held. So any thread may collect any result, and none sleeps on after another has taken its
 * own.
 */
#pragma once

#include "client/python/native/connection.h"

/* These three need an entered connection. */

/* Collects what has arrived, without waiting. */
bool collection_drain(struct connection *self);

/* Waits as imux_wait_progress does, or less, and collects a result if there is one. */
bool collection_advance(struct connection *self, uint64_t seen, int64_t deadline);

/* Collects until `*count` is no longer `seen`, or until the deadline. */
bool collection_await_change(struct connection *self, const uint64_t *count, uint64_t seen, int64_t deadline);

/* Methods of Connection. */
PyObject *collection_wait(struct connection *self, PyObject *arguments);
PyObject *collection_poll(struct connection *self, PyObject *unused);
PyObject *collection_descriptor(struct connection *self, PyObject *unused);
PyObject *collection_listen_for_room(struct connection *self, PyObject *arguments);
PyObject *collection_progress(struct connection *self, PyObject *unused);
