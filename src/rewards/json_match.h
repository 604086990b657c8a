#pragma once

#include <map>
#include <optional>

#include "base/json.h"

namespace burnish {

// Nothing if the text is not JSON.
std::optional<Json> json_in(std::string_view text);

// For each field of either value, whether both have it alike. A field within another is "address.city", and a
// list counts as one field. A value that is no object is the field "".
std::map<std::string, bool> match_fields(const Json& expected, const std::optional<Json>& given);

}  // namespace burnish
