#pragma once

#include <stdexcept>
#include <utility>

#include "base/message.h"

namespace burnish {

// A message names the file, row or key, then the cause, then the remedy.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : Error(compose_message(format, fmt::make_format_args(args...))) {}
  explicit Error(Message message) : std::runtime_error(message.text), key(std::move(message.key)) {}

  // The same fault, told with where it is.
  Message at(std::string_view where) const { return {fmt::format("{}: {}", where, what()), key}; }

  std::string key;  // of the config: the one at fault, or the first that would help. It may be empty
};

// Bad config, data or model files: the user can correct it.
class InputError : public Error {
 public:
  using Error::Error;
};

// The job does not fit, or the device asked for is missing.
class ResourceError : public Error {
 public:
  using Error::Error;
};

// The job was sound and failed: a full disk, a lost connection, a loss that is not finite.
class RunError : public Error {
 public:
  using Error::Error;
};

// One whose message may hold a secret, such as another program's output. It is shown, and never stored.
class PrivateError : public RunError {
 public:
  PrivateError(std::string safe_summary, const std::string& message)
      : RunError("{}", message), summary(std::move(safe_summary)) {}

  std::string summary;
};

// The caller's cancel callback asked to stop, at a point where there was nothing to save.
class Cancelled : public Error {
 public:
  Cancelled() : Error("cancelled") {}
};

}  // namespace burnish
