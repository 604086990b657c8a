#include "backends/cuda/libraries.h"

#include <cuda_runtime.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/strings.h"

namespace burnish::cuda {
namespace {

namespace fs = std::filesystem;

// Every Python on the path, an active environment first, keeps its packages beside its `bin`.
std::vector<fs::path> python_package_folders() {
  std::vector<fs::path> folders;
  const char* search_path = std::getenv("PATH");
  for (const std::string& entry : split_at(search_path != nullptr ? search_path : "", ":")) {
    if (!entry.starts_with('/')) continue;  // code must not be loaded from wherever the job was started
    std::error_code absent;
    for (const auto& version : fs::directory_iterator(fs::path(entry) / ".." / "lib", absent)) {
      if (!version.path().filename().string().starts_with("python3")) continue;
      for (const char* packages : {"site-packages", "dist-packages"})
        folders.push_back(version.path() / packages);
    }
  }
  return folders;
}

}  // namespace

void* open_nvidia_library(const std::string& name, const std::string& package, std::string& reason) {
  void* library = nullptr;
  const auto opens_in = [&](const fs::path& folder) {
    library = dlopen((folder / name).c_str(), RTLD_NOW | RTLD_LOCAL);
    const char* error = library == nullptr ? dlerror() : nullptr;
    if (error != nullptr && reason.empty()) reason = error;
    return library != nullptr;
  };
  if (opens_in("") || opens_in(BURNISH_CUDA_LIBRARY_FOLDER) || opens_in("/usr/local/cuda/lib64"))
    return library;
  // From CUDA 13 on, most of NVIDIA's packages share one folder.
  for (const fs::path& packages : python_package_folders()) {
    if (opens_in(packages / "nvidia" / fmt::format("cu{}", CUDART_VERSION / 1000) / "lib") ||
        opens_in(packages / "nvidia" / package / "lib")) {
      break;
    }
  }
  return library;
}

}  // namespace burnish::cuda
