#include "commands/doctor.h"

#include <sys/utsname.h>

#include <fstream>

#include "base/files.h"
#include "base/machine.h"
#include "base/strings.h"
#include "hub/settings.h"

namespace burnish {
namespace {

Json text_or_null(const std::optional<std::string>& text) {
  return text && !text->empty() ? Json(*text) : Json();
}

// What follows `start` on the first such line of a file.
std::string line_in(const char* path, std::string_view start) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(start)) continue;
    std::erase_if(line, [](char c) { return c == '"' || c == '\0'; });
    return std::string(
        trim(line.substr(std::min(line.find_first_not_of("\t :=", start.size()), line.size()))));
  }
  return "";
}

std::string free_space(const fs::path& folder) {
  std::error_code error;
  const fs::space_info space = fs::space(nearest_existing(folder), error);
  return error ? error.message() : format_bytes(space.available) + " free";
}

std::string describe_hub() try {
  const HubSettings hub = HubSettings::from_environment();
  return fmt::format("cache in {}, {}; {}{}", hub.cache.string(), free_space(hub.cache),
                     hub.token.empty() ? "no token" : "a token is set", hub.offline ? "; offline" : "");
} catch (const InputError&) {
  return "its HF_ variables are malformed; a download says how";
}

// An address may have a password in it.
std::string describe_variables() {
  std::vector<std::string> set;
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "CUDA_MODULE_LOADING", "LD_LIBRARY_PATH", "LD_PRELOAD"}) {
    if (const char* value = std::getenv(name)) set.push_back(fmt::format("{}={}", name, excerpt(value, 300)));
  }
  for (const char* name :
       {"HF_ENDPOINT", "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY",
        "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (std::getenv(name) != nullptr) set.push_back(fmt::format("{} is set", name));
  }
  return join(set);
}

std::vector<std::pair<std::string, std::string>> survey_surroundings() {
  std::vector<std::pair<std::string, std::string>> found = {
      {"Linux", line_in("/etc/os-release", "PRETTY_NAME")},
      {"Processor", line_in("/proc/cpuinfo", "model name")},
      {"Board", line_in("/proc/device-tree/model", "")},
      {"JetPack", line_in("/etc/nv_tegra_release", "#")},
      {"Driver", line_in("/proc/driver/nvidia/version", "NVRM version")},
      {"Memory", line_in("/proc/meminfo", "MemTotal")},
      {"Disk", free_space(".") + " in the working folder"},
      {"Hub", describe_hub()},
      {"Variables", describe_variables()}};
  std::erase_if(found, [](const auto& entry) { return entry.second.empty(); });
  return found;
}

Json gpu_json(const GpuDiagnosis& found) {
  Json precisions = Json::object();
  for (const PrecisionDiagnosis& tested : found.precisions) {
    Json checks = Json::array();
    for (const OperationCheck& check : tested.checks) {
      checks.push_back({{"operation", check.operation},
                        {"error", check.worst.error},
                        {"tolerance", check.tolerance},
                        {"passed", check.passed()}});
    }
    precisions[tested.precision] = {{"checks", checks}, {"fault", text_or_null(tested.fault)}};
  }
  return {{"index", found.gpu.index},
          {"name", found.gpu.name},
          {"architecture", fmt::format("sm_{}", found.gpu.architecture)},
          {"integrated", found.gpu.is_integrated},
          {"total_bytes", found.gpu.total_bytes},
          {"available_bytes", found.available_bytes},
          {"obstacle", text_or_null(found.obstacle)},
          {"precisions", precisions}};
}

}  // namespace

DoctorResult run_doctor(const BackendOptions& options) {
#if defined(__clang__)
  constexpr const char* kCompiler = __VERSION__;
#else
  constexpr const char* kCompiler = "GCC " __VERSION__;
#endif
  utsname system{};
  uname(&system);
  return {BURNISH_VERSION,
          kCompiler,
          fmt::format("{} {} {}", system.sysname, system.release, system.machine),
          available_memory(),
          diagnose(options),
          survey_surroundings()};
}

Json DoctorResult::to_json() const {
  Json levels = Json::array();
  for (const auto& [level, fault] : backends.levels)
    levels.push_back({{"level", level}, {"fault", text_or_null(fault)}});
  Json gpus = Json::array();
  for (const GpuDiagnosis& gpu : backends.gpus) gpus.push_back(gpu_json(gpu));
  Json around = Json::object();
  for (const auto& [name, value] : surroundings) around[ascii_lower(name)] = value;
  return {{"version", version},
          {"compiler", compiler},
          {"system", system},
          {"available_bytes", available_bytes},
          {"surroundings", around},
          {"cpu", {{"backend", backends.cpu}, {"simd", levels}}},
          {"cuda",
           {{"runtime", text_or_null(backends.cuda.runtime)},
            {"driver", text_or_null(backends.cuda.driver)},
            {"machine_code", text_or_null(backends.cuda.architectures)},
            {"obstacle", text_or_null(backends.why_no_gpu)}}},
          {"gpus", gpus},
          {"passed", backends.failures() == 0}};
}

constinit const Command kDoctorCommand = {
    .name = "doctor",
    .summary = "Show versions, processors and memory, and test each backend",
    .examples =
        "  burnish doctor                 the CPU, and every GPU in every precision\n"
        "  burnish doctor device=cuda:1   one GPU, with status 3 if it cannot be used\n",
    .keys = [] { return Keys().add(declare_backend_keys); },
    .on_ranks = OnRanks::kRepeats};

constinit const Command kCheckGpuCommand = {.name = "check-gpu",
                                            .summary = "The same as doctor",
                                            .examples = "  burnish check-gpu\n",
                                            .keys = [] { return kDoctorCommand.keys(); },
                                            .on_ranks = OnRanks::kRepeats};

}  // namespace burnish
