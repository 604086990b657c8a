#include "hub/names.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/strings.h"

namespace burnish {
namespace {

bool is_name_part(std::string_view part) {
  constexpr size_t kLongest = 96;
  // The cache's folder names use -- for the slash.
  return !part.empty() && part.size() <= kLongest && is_name_letter(part.front()) &&
         is_name_letter(part.back()) &&
         std::ranges::all_of(part, [](char c) { return is_name_letter(c) || c == '-' || c == '.'; }) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

}  // namespace

bool is_repository_name(std::string_view name) {
  const size_t slash = name.find('/');
  if (slash != std::string_view::npos && !is_name_part(name.substr(0, slash))) return false;
  return is_name_part(name.substr(slash + 1)) && !name.ends_with(".git");
}

bool is_contained_path(std::string_view path) {
  constexpr size_t kLongestPart = 255;
  if (std::ranges::any_of(path, [](unsigned char c) { return c < 0x20 || c == 0x7f || c == '\\'; }))
    return false;
  return std::ranges::none_of(split_at(path, "/"), [](const std::string& part) {
    return part.empty() || part == "." || part == ".." || part.size() > kLongestPart;
  });
}

bool is_hex_digest(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string url_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    const bool plain =
        is_name_letter(c) || c == '-' || c == '.' || c == '~' || kept.find(c) != std::string_view::npos;
    encoded += plain ? std::string(1, c) : fmt::format("%{:02X}", c & 0xff);
  }
  return encoded;
}

}  // namespace burnish
