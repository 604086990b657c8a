#include "base/message.h"

#include <fmt/format.h>

namespace burnish {
namespace {

std::map<std::string, std::string>& own_names() {
  static std::map<std::string, std::string> names;
  return names;
}

// The start of `text` that is made of `characters`, without a full stop at its end.
std::string leading(std::string_view text, std::string_view characters) {
  const std::string_view run = text.substr(0, text.find_first_not_of(characters));
  return std::string(run.substr(0, run.find_last_not_of('.') + 1));
}

}  // namespace

Message compose_message(fmt::string_view format, fmt::format_args args) {
  constexpr std::string_view kOfKeys = "abcdefghijklmnopqrstuvwxyz0123456789_.";
  constexpr std::string_view kOfSettings =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.=";
  Message message;
  std::string plain(format.data(), format.size());
  for (size_t at = 0; (at = plain.find('@', at)) != std::string::npos; ++at) {
    const std::string key = leading(std::string_view(plain).substr(at + 1), kOfKeys);
    const std::string setting = leading(std::string_view(plain).substr(at + 1), kOfSettings);
    if (key.find('.') == std::string::npos && setting.find('=') == std::string::npos)
      continue;  // as in @package
    if (message.key.empty()) message.key = key;
    const std::string& named = own_names().contains(setting) ? setting : key;
    plain.replace(at, 1 + named.size(), spelled(named));
  }
  message.text = fmt::vformat(plain, args);
  return message;
}

std::string spelled(std::string_view key) {
  const auto found = own_names().find(std::string(key));
  return found == own_names().end() ? std::string(key) : found->second;
}

void spell_keys_as(std::map<std::string, std::string> names) { own_names() = std::move(names); }

}  // namespace burnish
