#pragma once

#include <string_view>

#include "grammar/characters.h"

namespace burnish::grammar {

// The strings in which an ECMAScript regular expression finds a match. What an automaton cannot follow, such
// as a lookahead, is an InputError that names it.
Strings strings_matching(std::string_view pattern);

// The pattern of one of JSON Schema's formats. It may admit fewer strings than the format does.
std::string pattern_of_format(const std::string& format);

}  // namespace burnish::grammar
