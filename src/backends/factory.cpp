#include "backends/factory.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "backends/cpu/cpu_backend.h"
#include "backends/cross_check.h"
#include "backends/gpus.h"
#include "backends/planned_gpu.h"
#include "backends/self_check.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/strings.h"

namespace burnish {
namespace {

std::vector<cpu::Level> levels_to_try(const std::string& wanted) {
  std::vector<std::string> names;
  for (const cpu::Level& level : cpu::supported_levels()) {
    if (level.name == wanted) return {level};
    names.emplace_back(level.name);
  }
  if (names.empty()) throw ResourceError("this processor is too old: Burnish needs SSE4.2 or NEON");
  if (wanted == "auto") return cpu::supported_levels();
  throw ResourceError("simd={}: this processor has only {}. Use one of those, or simd=auto", excerpt(wanted),
                      join(names));
}

// What a level makes of the key `precision`. bf16 that is not asked for is taken only where it is faster.
cpu::Arithmetic arithmetic_of(const cpu::Level& level, const BackendOptions& options) {
  using enum cpu::Dots;
  const std::string& precision = options.precision;
  const char* automatic = std::getenv("BURNISH_AUTO_PRECISION");
  const bool takes_bf16 = level.bf16_is_faster && options.may_take_bf16 &&
                          (automatic == nullptr || std::string_view(automatic) != "fp32");
  if (precision == "fp32") return {};
  if (precision == "bf16") return {level.best.bf16};
  return {takes_bf16 ? kNative : kNone, precision == "int8" ? level.best.bytes : kNone};
}

std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options, const Log& log) {
  for (const cpu::Level& level : levels_to_try(options.simd)) {
    const cpu::Arithmetic arithmetic = arithmetic_of(level, options);
    if (options.precision == "bf16" && arithmetic.bf16 == cpu::Dots::kNone) {
      if (options.simd == "auto") continue;
      throw ResourceError("precision=bf16: this processor's {} has none. Use simd=auto", level.name);
    }
    auto backend = std::make_unique<cpu::CpuBackend>(
        level, options.threads > 0 ? options.threads : usable_cores(), arithmetic);
    if (const std::optional<std::string> fault = self_check(*backend)) {
      log.warn("the {} kernels failed their self-check, and will not be used: {}", level.name, *fault);
      continue;
    }
    if (options.precision == "bf16" && !level.bf16_is_faster) {
      log.warn(
          "precision=bf16: {} has no fast instructions for it here, so it rounds as bf16 does, but is slower "
          "than precision=fp32",
          level.name);
    }
    if (options.precision == "fp16" || (options.precision == "int8" && arithmetic.bytes == cpu::Dots::kNone))
      log.warn("precision={}: this processor cannot multiply in that, so it computes in {}",
               options.precision, backend->precision());
    return backend;
  }
  throw RunError("no kernels passed their self-check. Please report this, with your compiler and processor");
}

std::unique_ptr<Backend> make_gpu_backend(const BackendOptions& options) {
  const std::vector<Gpu> gpus = list_gpus();
  const int index = options.device.starts_with("cuda:") ? *gpu_index(options.device)
                                                        : options.local_rank % std::ssize(gpus);
  if (index >= std::ssize(gpus)) {
    throw GpuUnavailable(fmt::format("this machine has {}", counted(std::ssize(gpus), "GPU")),
                         "They count from cuda:0, and `burnish doctor` lists them");
  }
  return open_gpu(gpus[index], gpus[index].operand_type(options.precision));
}

// Empty if all agree. A kernel that does not start has failed too.
std::string list_disagreements(Backend& backend, const KernelNeeds& needs) try {
  std::vector<std::string> faults;
  for (const OperationCheck& check :
       cross_check(backend, *make_cpu_backend({.precision = "fp32", .threads = 1}, {}), needs)) {
    if (check.passed()) continue;
    faults.push_back(
        fmt::format("{} gave {:.5g} for {:.5g}", check.operation, check.worst.found, check.worst.expected));
  }
  return join(faults, "; ");
} catch (const RunError& error) {
  return error.what();
}

}  // namespace

std::optional<int> gpu_index(const std::string& device) {
  if (device == "auto" || device == "cpu") return std::nullopt;
  if (device == "cuda") return 0;
  int index = -1;
  const char* end = device.data() + device.size();
  if (device.starts_with("cuda:") && std::from_chars(device.data() + 5, end, index).ptr == end &&
      index >= 0) {
    return index;
  }
  throw InputError("device: expected auto, cpu, cuda or cuda:N, found '{}'", excerpt(device));
}

std::unique_ptr<Backend> make_backend(const BackendOptions& options, const Log& log) {
  if (options.plan_for) return make_planned_gpu(*options.plan_for, options.precision);
  const std::optional<int> asked = gpu_index(options.device);
  try {
    if (options.device != "cpu") {
      auto backend = make_gpu_backend(options);
      if (options.precision == "int8")
        log.warn("precision=int8 is for the CPU. This GPU computes in {}",
                 precision_name(backend->operand_type()));
      return backend;
    }
  } catch (const GpuUnavailable& error) {
    if (asked) throw ResourceError("device={}: {}. Or use device=cpu", options.device, error.what());
    if (error.is_ordinary) {
      log.info("Using the CPU: {}", error.cause);
    } else {
      log.warn("using the CPU, because {}", error.what());
    }
  }
  return make_cpu_backend(options, log);
}

void keep_precision(Backend& backend, std::string_view earlier, bool is_asked, const Log& log) {
  if (backend.is_gpu() || backend.precision() == earlier) return;
  if (earlier != "fp32" || is_asked) {
    log.info("It began in {}, and goes on in {}", earlier, backend.precision());
    return;
  }
  log.info("It began in fp32, and goes on so, not in {}", backend.precision());
  backend.switch_to_fp32();
}

void verify_kernels(Backend& backend, const KernelNeeds& needs, const Log& log) {
  if (!backend.is_gpu() || backend.planned_budget()) return;
  const std::span<const std::string_view> tuned = backend.tuned_kernels();
  const auto set_all_aside = [&] {
    for (size_t i = 0; i < tuned.size(); ++i) backend.set_aside(i, true);
  };
  const char* plain_only = std::getenv("BURNISH_PLAIN_KERNELS");
  if (plain_only != nullptr && std::string_view(plain_only) == "1") set_all_aside();
  const std::string faults = list_disagreements(backend, needs);
  if (faults.empty()) return;
  set_all_aside();
  // After a kernel has crashed, everything fails until the program starts again.
  if (!list_disagreements(backend, needs).empty()) {
    throw RunError(
        "the GPU ({}) failed its self-check against the CPU, so nothing was run: {}. Try "
        "BURNISH_PLAIN_KERNELS=1 in the environment, precision=fp32 or device=cpu, and please report this "
        "with the output of `burnish doctor`",
        backend.description(), faults);
  }
  // Each comes back if all is still well with it, so the set that is left has passed as a whole.
  std::vector<std::string> faulty;
  for (size_t i = 0; i < tuned.size(); ++i) {
    backend.set_aside(i, false);
    if (list_disagreements(backend, needs).empty()) continue;
    backend.set_aside(i, true);
    faulty.emplace_back(tuned[i]);
  }
  // A fault that comes and goes cannot be pinned on any of them.
  if (faulty.empty()) set_all_aside();
  log.warn(
      "the GPU's tuned kernels failed their self-check ({}). Plain ones stand in for {}, so this job is "
      "right but slower. Please report this with the output of `burnish doctor`",
      faults, faulty.empty() ? "all of them" : join(faulty));
}

}  // namespace burnish
