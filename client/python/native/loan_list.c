#include "client/python/native/loan_list.h"

#include "client/python/native/tensor.h"

imux_tensor *loan_list_at(PyObject *loans, Py_ssize_t index)
{
    if (!loans || index >= PyList_Size(loans))
        return NULL;
    return &((struct tensor *)PyList_GetItem(loans, index))->described;
}

imux_buffer *loan_list_find(PyObject *loans, const imux_tensor *tensor)
{
    const imux_tensor *loan;
    for (Py_ssize_t i = 0; (loan = loan_list_at(loans, i)); i++) {
        size_t offset = (uintptr_t)tensor->data - (uintptr_t)loan->data;
        if (loan->memory == tensor->memory && offset < loan->size && tensor->size <= loan->size - offset)
            return loan->buffer;
    }
    return NULL;
}

void loan_list_reclaim_all(PyObject *loans)
{
    imux_tensor *loan;
    for (Py_ssize_t i = 0; (loan = loan_list_at(loans, i)); i++)
        if (loan->buffer && imux_reclaim(loan->buffer, NULL) == IMUX_OK)
            loan->buffer = NULL;
}
