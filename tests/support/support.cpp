#include "support/support.h"

#include <cstdlib>

#include "base/error.h"
#include "base/files.h"

namespace burnish::test {
namespace {

// No test reads or fills the cache of the user who runs it. And a test that names no precision is held to
// fp32's numbers, on every processor.
class OwnSettings final : public testing::Environment {
  void SetUp() override {
    setenv("XDG_CACHE_HOME", folder_.emplace().path().c_str(), 1);
    setenv("BURNISH_AUTO_PRECISION", "fp32", 0);
  }
  void TearDown() override { folder_.reset(); }

  std::optional<TemporaryFolder> folder_;
};

[[maybe_unused]] const testing::Environment* const kOwnSettings =
    testing::AddGlobalTestEnvironment(new OwnSettings);

}  // namespace

fs::path fixture(std::string_view relative) {
  const char* folder = std::getenv("BURNISH_FIXTURES");  // for a program that was built elsewhere
  return fs::path(folder != nullptr ? folder : BURNISH_SOURCE_DIR "/tests/fixtures") / relative;
}

std::optional<fs::path> find_sample(std::string_view relative) {
  const char* folder = std::getenv("BURNISH_SAMPLES");
  const fs::path path =
      fs::path(folder != nullptr ? folder : BURNISH_SOURCE_DIR "/../shared/samples") / relative;
  return fs::exists(path) ? std::optional(path) : std::nullopt;
}

std::string input_error(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  ADD_FAILURE() << "expected an InputError";
  return {};
}

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "burnish-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw RunError("cannot make the folder {}", name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TemporaryFolder::write(std::string_view relative, std::string_view content) const {
  fs::path file = path_ / relative;
  fs::create_directories(file.parent_path());
  write_file(file, content);
  return file;
}

}  // namespace burnish::test
