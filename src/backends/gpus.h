#pragma once

// The way in to the CUDA backend. It needs no CUDA header, and no_cuda.cpp answers it in a build without one.

#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "device/backend.h"

namespace burnish {

// Why a job cannot have a GPU, and what to do about it.
class GpuUnavailable : public ResourceError {
 public:
  // `is_ordinary`: as on any machine that has none.
  GpuUnavailable(const std::string& why, const std::string& remedy, bool ordinary = false)
      : ResourceError("{}. {}", why, remedy), cause(why), is_ordinary(ordinary) {}

  std::string cause;
  bool is_ordinary;
};

struct Gpu {
  int index = 0;
  std::string name;
  int architecture = 0;  // 87 for sm_87
  int multiprocessors = 0;
  uint64_t total_bytes = 0;
  bool is_integrated = false;  // it shares the host's memory
  bool reads_pageable_memory = false;
  std::string bus_address;

  bool has_bf16() const { return architecture >= 80; }
  // For a value of the `precision` key.
  DType operand_type(const std::string& precision) const {
    if (precision == "bf16" && !has_bf16()) {
      throw ResourceError(
          "precision=bf16: {} is sm_{}, and bf16 needs sm_80. Use precision=auto, which takes fp16", name,
          architecture);
    }
    return precision == "fp32" ? DType::kF32 : precision != "fp16" && has_bf16() ? DType::kBf16 : DType::kF16;
  }
};

// Each is empty if there is none.
struct CudaVersions {
  std::string runtime;        // "12.6"
  std::string driver;         // the newest runtime that it serves
  std::string architectures;  // of this build's machine code: "sm_75, sm_87"
};

CudaVersions cuda_versions();

// Both throw GpuUnavailable. A list is never empty.
std::vector<Gpu> list_gpus();
std::unique_ptr<Backend> open_gpu(const Gpu& gpu, DType operand_type);

}  // namespace burnish
