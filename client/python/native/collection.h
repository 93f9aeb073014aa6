/*
 * Collects results into their pending requests. The library gives the next result to whoever asks, so only
 * one thread at a time waits there; otherwise one could take the result that another has gone to sleep for.
 */
#pragma once

#include "client/python/native/connection.h"

/* These two need an entered connection. */

/* Collects what has arrived, without waiting. */
bool collection_drain(struct connection *self);

/* Returns when a pending request has ended, at the deadline, or earlier. */
bool collection_advance(struct connection *self, int64_t deadline);

/* Methods of Connection. */
PyObject *collection_wait(struct connection *self, PyObject *arguments);
PyObject *collection_poll(struct connection *self, PyObject *unused);
PyObject *collection_descriptor(struct connection *self, PyObject *unused);
