#include "base/machine.h"

#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <limits>
#include <optional>

#include "base/files.h"

namespace burnish {
namespace {

// The number that follows the word `key` in a file, or the file's first word if `key` is empty.
std::optional<uint64_t> number_in_file(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  int64_t value = 0;
  return file >> value && value >= 0 ? std::optional<uint64_t>(value) : std::nullopt;
}

// Every folder whose limits on `controller` bind this process: its cgroup and those above, in versions 1
// and 2.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    folders.push_back(root / "sys/fs/cgroup" / controllers);
    for (const fs::path& part : fs::path(path).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::vector<int> allowed_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return {0};
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

int usable_cores(const fs::path& root) {
  double cores = std::ssize(allowed_cores());
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    double quota = 0;
    double period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      quota = number_in_file(folder / "cpu.cfs_quota_us").value_or(0);
      period = number_in_file(folder / "cpu.cfs_period_us").value_or(0);
    }
    if (quota > 0 && period > 0) cores = std::min(cores, std::ceil(quota / period));
  }
  return static_cast<int>(cores);
}

uint64_t available_memory(const fs::path& root) {
  const std::optional<uint64_t> kibibytes = number_in_file(root / "proc/meminfo", "MemAvailable:");
  uint64_t bytes = kibibytes ? *kibibytes << 10 : std::numeric_limits<int64_t>::max();
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    const bool version2 = fs::exists(folder / "memory.max");
    const auto limit = number_in_file(folder / (version2 ? "memory.max" : "memory.limit_in_bytes"));
    // Cached files are given back on demand, so only anonymous memory counts as used.
    const uint64_t used = number_in_file(folder / "memory.stat", version2 ? "anon" : "total_rss").value_or(0);
    if (limit) bytes = std::min(bytes, *limit - std::min(used, *limit));
  }
  return bytes;
}

uint64_t available_address_space() {
  uint64_t bytes = std::numeric_limits<int64_t>::max();
  for (const auto& [resource, field] : {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    const uint64_t used = number_in_file("/proc/self/status", field).value_or(0) << 10;
    bytes = std::min<uint64_t>(bytes, limit.rlim_cur - std::min<uint64_t>(used, limit.rlim_cur));
  }
  return bytes;
}

void forget_peak_memory() { std::ofstream("/proc/self/clear_refs") << "5"; }

void reclaim_page_cache(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (pages != MAP_FAILED) munmap(pages, bytes);
}

void return_freed_memory() { malloc_trim(0); }

uint64_t resident_memory() { return number_in_file("/proc/self/status", "VmRSS:").value_or(0) << 10; }

uint64_t peak_resident_memory() {
  return std::max(number_in_file("/proc/self/status", "VmHWM:").value_or(0) << 10, resident_memory());
}

}  // namespace burnish
