#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"

namespace burnish::test {

// A path below tests/fixtures.
std::filesystem::path fixture(std::string_view relative);

// A path below the folder of real public files ($BURNISH_SAMPLES, or ../shared/samples), if it exists.
std::optional<std::filesystem::path> find_sample(std::string_view relative);

// Declares `name` as the path of a sample, or skips the test.
#define SAMPLE_OR_SKIP(name, relative)                                                     \
  if (!::burnish::test::find_sample(relative)) GTEST_SKIP() << "no sample " << (relative); \
  const std::filesystem::path name = *::burnish::test::find_sample(relative)

// The message of the InputError that `action` must throw.
std::string input_error(const std::function<void()>& action);

// Sets a variable, or unsets it for null, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    assign(value);
  }
  ~ScopedVariable() { assign(old_ ? old_->c_str() : nullptr); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

  void assign(const char* value) const { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

// A new folder, removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  // Writes a file, making the folders above it, and returns its path.
  std::filesystem::path write(std::string_view relative, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

// A log that keeps what it is told.
struct RecordingLog {
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  Log log{[this](LogLevel level, std::string_view message) {
    (level == LogLevel::kWarning ? warnings : notes).emplace_back(message);
  }};
};

}  // namespace burnish::test
