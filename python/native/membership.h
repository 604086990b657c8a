#pragma once

#include "device/collective.h"
#include "native/call.h"

namespace burnish::python {

// The job's ranks, once this process has joined them; else null.
Communicator* joined_world();
// Shows the other ranks that this one does not hang.
void note_progress();

void bind_ranks(nb::module_& module);

}  // namespace burnish::python
