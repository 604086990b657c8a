#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "device/backend.h"

namespace burnish {

struct BackendOptions {
  std::string device = "auto";          // auto, cpu, cuda or cuda:N
  std::string precision = "auto";       // auto, fp32, bf16, fp16 or int8
  std::string simd = "auto";            // or a level's name
  int threads = 0;                      // 0 for every core that this process may use
  std::optional<std::string> plan_for;  // a machine to plan for, in place of this one
  int local_rank = 0;                   // among those of this host; it chooses the GPU unless `device` does
  bool may_take_bf16 = true;            // on the CPU, though `precision` does not ask for it
};

// The machines that `plan_for` can name.
std::vector<std::string> planned_machine_names();

// The GPU that `device` names, if it names one.
std::optional<int> gpu_index(const std::string& device);

// With device=auto this is a GPU, or else the CPU, and then the log says why. The CPU's kernels have
// passed their self-check.
std::unique_ptr<Backend> make_backend(const BackendOptions& options, const Log& log);

// For a job on the CPU that resumes what was begun in the precision `earlier`. What began in fp32 stays in
// fp32, unless another precision `is_asked` for anew. Any change is announced.
void keep_precision(Backend& backend, std::string_view earlier, bool is_asked, const Log& log);

// What a model uses, of the kernels that not all do.
struct KernelNeeds {
  std::vector<int64_t> head_sizes;  // of its attention
  bool has_recurrences = false;
  bool has_experts = false;               // or sinks
  std::vector<int64_t> image_head_sizes;  // of attention that is two-way within an image
};

// Holds a GPU to the CPU on the kernels that a model will use. Tuned kernels that disagree give way to plain
// ones, with a warning. If those disagree too, it throws a RunError that lists them.
void verify_kernels(Backend& backend, const KernelNeeds& needs, const Log& log);

}  // namespace burnish
