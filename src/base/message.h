#pragma once

// A message names a key of the config with an at sign: "Lower @optimizer.learning_rate". The command shows
// the key as it is, and the Python package shows its own argument. Only a format is searched for keys, so the
// user's text, which comes as arguments, is never changed.

#include <fmt/core.h>

#include <map>
#include <string>

namespace burnish {

struct Message {
  std::string text;
  std::string key;  // the first that it names, if any
};

Message compose_message(fmt::string_view format, fmt::format_args args);

// For a part of a message.
template <typename... Args>
std::string phrase(fmt::format_string<Args...> format, Args&&... args) {
  return compose_message(format, fmt::make_format_args(args...)).text;
}

// As the front end calls it.
std::string spelled(std::string_view key);

// For a front end with names of its own, before it starts any job. A name may be for a key, or for a key with
// its value: "model.quantization=nf4".
void spell_keys_as(std::map<std::string, std::string> names);

}  // namespace burnish
