#pragma once

// The commands that generate.

#include "cli/invocation.h"
#include "answering/generation_plan.h"

namespace burnish {

// Throws a ResourceError afterwards if it does not fit.
void print_plan(const Invocation& call, const GenerationPlan& plan);

void generate_command(const Invocation& call);
void chat_command(const Invocation& call);

}  // namespace burnish
