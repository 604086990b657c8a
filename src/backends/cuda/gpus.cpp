// Finding GPUs, and telling apart the reasons for which one cannot be used.

#include "backends/gpus.h"

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/kernels/kernels.h"
#include "base/strings.h"

namespace burnish {
namespace {

std::string version_text(int version) {
  return version > 0 ? fmt::format("{}.{}", version / 1000, version % 1000 / 10) : "";
}

[[noreturn]] void explain_driver_error(cudaError_t status) {
  const CudaVersions versions = cuda_versions();
  if (status == cudaErrorNoDevice) {
    throw GpuUnavailable("the NVIDIA driver finds no GPU",
                         "Check CUDA_VISIBLE_DEVICES; in Colab, choose a GPU runtime", true);
  }
  // The static runtime reports a missing driver as one that is too old.
  if (status == cudaErrorStubLibrary || (status == cudaErrorInsufficientDriver && versions.driver.empty())) {
    throw GpuUnavailable(
        "no NVIDIA driver is installed",
        "If this machine has an NVIDIA GPU, install its driver; start a container with --gpus all", true);
  }
  if (status == cudaErrorInsufficientDriver) {
    throw GpuUnavailable(
        fmt::format("the NVIDIA driver is too old: it serves CUDA {}, and this build uses {}",
                    versions.driver, versions.runtime),
        fmt::format("Update the driver, or build with the CUDA {} toolkit", versions.driver));
  }
  throw GpuUnavailable(
      fmt::format("the NVIDIA driver does not start: {}", cudaGetErrorString(status)),
      "Restart the machine if the driver was just updated; on a Jetson, join the group 'video'");
}

// Which of these comes depends on the driver, and on whether it loads kernels lazily.
bool means_no_machine_code(cudaError_t status) {
  return status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
         status == cudaErrorSymbolNotFound || status == cudaErrorInvalidKernelImage ||
         status == cudaErrorInvalidSource;
}

void require_machine_code(const Gpu& gpu) {
  constexpr int kOldestArchitecture = 75;
  if (gpu.architecture < kOldestArchitecture) {
    throw GpuUnavailable(
        fmt::format("{} is sm_{}, and Burnish needs sm_75 or later", gpu.name, gpu.architecture),
        "Use a newer GPU");
  }
  cudaError_t status = cudaSetDevice(gpu.index);  // makes the context, which takes memory
  if (status == cudaSuccess) status = cuda::probe_machine_code();
  if (status == cudaSuccess) return;
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) cuda::refuse_for_memory("starting");
  if (means_no_machine_code(status)) {
    throw GpuUnavailable(
        fmt::format("{} is sm_{}, and this build has machine code only for {}", gpu.name, gpu.architecture,
                    cuda_versions().architectures),
        fmt::format("Build it with CUDAARCHS={} ./run.sh, and a CUDA toolkit that knows this GPU",
                    gpu.architecture));
  }
  throw GpuUnavailable(fmt::format("{} cannot be opened: {}", gpu.name, cudaGetErrorString(status)),
                       "Stop the other programs that use it");
}

}  // namespace

CudaVersions cuda_versions() {
  int driver = 0;
  cudaDriverGetVersion(&driver);  // 0 if there is none
  return {version_text(CUDART_VERSION), version_text(driver), BURNISH_GPU_ARCHITECTURES};
}

std::vector<Gpu> list_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0)
    explain_driver_error(status == cudaSuccess ? cudaErrorNoDevice : status);
  std::vector<Gpu> gpus;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, index), "describing itself");
    gpus.push_back({index, properties.name, properties.major * 10 + properties.minor,
                    properties.multiProcessorCount, properties.totalGlobalMem, properties.integrated != 0,
                    properties.pageableMemoryAccess != 0,
                    fmt::format("{:04x}:{:02x}:{:02x}", properties.pciDomainID, properties.pciBusID,
                                properties.pciDeviceID)});
  }
  return gpus;
}

std::unique_ptr<Backend> open_gpu(const Gpu& gpu, DType operand_type) {
  require_machine_code(gpu);
  return std::make_unique<cuda::CudaBackend>(gpu, operand_type, cuda::scratch_bytes(gpu.total_bytes));
}

}  // namespace burnish
