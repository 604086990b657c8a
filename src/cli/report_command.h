#pragma once

#include "cli/invocation.h"

namespace burnish {

void report_command(const Invocation& call);

}  // namespace burnish
