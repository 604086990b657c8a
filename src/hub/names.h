#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace burnish {

// Names come from users, servers and index files. None becomes part of a path or a URL unchecked.

// "name" or "owner/name", by the hub's rules.
bool is_repository_name(std::string_view name);

// A relative path that stays below the folder it is joined to.
bool is_contained_path(std::string_view path);

bool is_hex_digest(std::string_view text, size_t digits);
inline bool is_commit(std::string_view text) { return is_hex_digest(text, 40); }

// Percent-encodes all but letters, digits, -._~ and the characters in `kept`.
std::string url_encode(std::string_view text, std::string_view kept = "");

}  // namespace burnish
