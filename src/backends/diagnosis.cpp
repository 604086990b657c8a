#include "backends/diagnosis.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "backends/self_check.h"

namespace burnish {
namespace {

GpuDiagnosis diagnose_gpu(const Gpu& gpu, const std::string& precision, Backend& cpu) {
  const KernelNeeds everything{.head_sizes = {64, 96, 128, 256, 512},
                               .has_recurrences = true,
                               .has_experts = true,
                               .image_head_sizes = {64, 72, 256}};
  GpuDiagnosis result{gpu};
  for (const DType type : {DType::kBf16, DType::kF16, DType::kF32}) {
    if ((type == DType::kBf16 && !gpu.has_bf16()) ||
        (precision != "auto" && precision != precision_name(type)))
      continue;
    PrecisionDiagnosis tested{precision_name(type)};
    try {
      const std::unique_ptr<Backend> backend = open_gpu(gpu, type);
      result.available_bytes = backend->available_bytes();
      tested.checks = cross_check(*backend, cpu, everything);
    } catch (const GpuUnavailable& error) {
      result.obstacle = error.what();
      break;
    } catch (const RunError& error) {
      tested.fault = error.what();
    }
    result.precisions.push_back(std::move(tested));
  }
  if (result.precisions.empty() && !result.obstacle) result.obstacle = "it has no bf16. Use precision=auto";
  return result;
}

}  // namespace

int64_t Diagnosis::failures() const {
  int64_t count =
      std::ranges::count_if(levels, [](const SimdDiagnosis& level) { return level.fault.has_value(); });
  for (const GpuDiagnosis& gpu : gpus) {
    for (const PrecisionDiagnosis& tested : gpu.precisions) {
      count += tested.fault ? 1 : std::ranges::count(tested.checks, false, &OperationCheck::passed);
    }
  }
  return count;
}

Diagnosis diagnose(const BackendOptions& options) {
  const std::optional<int> asked = gpu_index(options.device);
  if (asked) make_backend(options, {});  // refuses as a job would
  const std::unique_ptr<Backend> cpu = make_backend({"cpu", "auto", options.simd, options.threads}, {});
  Diagnosis result{.cpu = cpu->description(), .cuda = cuda_versions()};
  cpu->switch_to_fp32();  // GPUs are held to it
  for (const cpu::Level& level : cpu::supported_levels()) {
    std::optional<std::string> fault;
    for (const cpu::Arithmetic& arithmetic :
         {cpu::Arithmetic{}, {level.best.bf16}, {.bytes = level.best.bytes}, level.best}) {
      cpu::CpuBackend backend(level, 2, arithmetic);
      if (!fault) fault = self_check(backend);
    }
    result.levels.push_back({std::string(level.name), fault});
  }
  if (options.device == "cpu") return result;
  try {
    for (const Gpu& gpu : list_gpus()) {
      if (gpu.index == asked.value_or(gpu.index))
        result.gpus.push_back(
            diagnose_gpu(gpu, options.precision == "int8" ? "auto" : options.precision, *cpu));
    }
  } catch (const GpuUnavailable& error) {
    result.why_no_gpu = error.what();
  }
  return result;
}

}  // namespace burnish
