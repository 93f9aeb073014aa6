/* The memory that a connection has lent: a list of Tensors, or NULL. An input is found in it by its address.
 */
#pragma once

#include "client/python/native/binding.h"

/* NULL past the last. */
imux_tensor *loan_list_at(PyObject *loans, Py_ssize_t index);

/* The buffer of the loan that holds the whole tensor, or NULL. It cannot fail. */
imux_buffer *loan_list_find(PyObject *loans, const imux_tensor *tensor);

/* Before the client closes: waits for the broker to let go of the loans that no request reads. */
void loan_list_reclaim_all(PyObject *loans);
