#pragma once

#include <string>

#include "backends/diagnosis.h"
#include "commands/command.h"

namespace burnish {

struct DoctorResult {
  std::string version;
  std::string compiler;
  std::string system;  // "Linux 5.15.148-tegra aarch64"
  uint64_t available_bytes = 0;
  Diagnosis backends;
  // Names and values that a bug report needs: the distribution, the processor, disks, and variables. Of one
  // that may hold a secret, it says only that it is set.
  std::vector<std::pair<std::string, std::string>> surroundings;

  Json to_json() const;
};

DoctorResult run_doctor(const BackendOptions& options);

extern const Command kDoctorCommand;
extern const Command kCheckGpuCommand;

}  // namespace burnish
