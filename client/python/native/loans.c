#include "client/python/native/loans.h"

#include "client/python/native/loan_list.h"
#include "client/python/native/tensor.h"

static PyObject *lend(struct connection *self, struct tensor *span, int file)
{
    imux_tensor lent = span->described;
    imux_error error;
    imux_status status;
    if (lent.memory == IMUX_DEVICE)
        WITHOUT_GIL(status = imux_lend_device(self->client, lent.data, lent.size, &lent.buffer, &error));
    else
        WITHOUT_GIL(status = imux_lend_file(self->client, file, lent.data, lent.size, &lent.buffer, &error));
    PyObject *loan = succeeded(status, &error) ? tensor_adopt(&lent) : NULL;
    if (!loan)
        return NULL;
    ((struct tensor *)loan)->owner = Py_NewRef(&span->base);
    if ((!self->loans && !(self->loans = PyList_New(0))) || PyList_Append(self->loans, loan) < 0)
        Py_CLEAR(loan);
    return loan;
}

PyObject *loans_lend(struct connection *self, PyObject *arguments)
{
    struct tensor *span;
    int file;
    if (!PyArg_ParseTuple(arguments, "O!i", tensor_type, &span, &file) || !connection_enter(self))
        return NULL;
    PyObject *loan = lend(self, span, file);
    connection_leave(self);
    return loan;
}

/* Meanwhile the loan has no buffer, so that other threads neither find it nor reclaim it too. */
static bool reclaim(imux_tensor *loan)
{
    imux_buffer *buffer = loan->buffer;
    imux_error error;
    imux_status status = IMUX_OK;
    loan->buffer = NULL;
    if (buffer)
        WITHOUT_GIL(status = imux_reclaim(buffer, &error));
    if (status != IMUX_OK)
        loan->buffer = buffer;
    return succeeded(status, &error);
}

PyObject *loans_reclaim(struct connection *self, PyObject *arguments)
{
    struct tensor *loan;
    if (!PyArg_ParseTuple(arguments, "O!", tensor_type, &loan) || !reclaim(&loan->described))
        return NULL;
    for (Py_ssize_t i = 0; loan_list_at(self->loans, i); i++)
        if (loan_list_at(self->loans, i) == &loan->described && PySequence_DelItem(self->loans, i) < 0)
            return NULL;
    return none();
}
