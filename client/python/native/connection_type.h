/* The Python type Connection, which gathers the methods of the other files. */
#pragma once

#include "client/python/native/binding.h"

extern PyType_Spec connection_spec;
extern PyTypeObject *connection_type;
