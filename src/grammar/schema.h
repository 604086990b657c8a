#pragma once

#include "base/json.h"
#include "grammar/automaton.h"

namespace burnish::grammar {

// The compact JSON texts that a schema admits: an object has its properties in the schema's order, and a
// space may come at the start and after a colon or a comma. An InputError starts with `where`, and names the
// place in the schema and any keyword that is not supported.
Automaton compile_schema(const Json& schema, std::string_view where);

}  // namespace burnish::grammar
