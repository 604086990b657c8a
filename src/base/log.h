#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "base/message.h"

namespace burnish {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Where the library's remarks go. The library itself never prints; a default Log discards them.
class Log {
 public:
  using Sink = std::function<void(LogLevel, std::string_view)>;

  Log() = default;
  explicit Log(Sink sink) : sink_(std::move(sink)) {}

  template <typename... Args>
  void debug(fmt::format_string<Args...> format, Args&&... args) const {
    if (sink_) sink_(LogLevel::kDebug, phrase(format, std::forward<Args>(args)...));
  }

  template <typename... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) const {
    if (sink_) sink_(LogLevel::kInfo, phrase(format, std::forward<Args>(args)...));
  }

  template <typename... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) const {
    if (sink_) sink_(LogLevel::kWarning, phrase(format, std::forward<Args>(args)...));
  }

  void pass_on(LogLevel level, std::string_view message) const {
    if (sink_) sink_(level, message);
  }

 private:
  Sink sink_;
};

}  // namespace burnish
