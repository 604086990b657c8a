#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace burnish::emulator {

// The computer that is emulated. A test may change it between backends.
struct Machine {
  int driver_version = 0;  // 0 for none
  int gpus = 0;
  int architecture = 0;
  bool is_integrated = false;
  uint64_t memory_bytes = 256 << 20;
  bool hides_resident_memory = false;  // what cudaMalloc gives is not in the process's, as on an older Jetson
  bool reads_pageable_memory = false;  // so that a copy does not wait
  bool has_machine_code = true;
  bool has_cublas = true;
  std::string cublas_folder;               // if set, the only place where it is
  bool cublas_refuses_its_choice = false;  // of an algorithm
  bool cublas_adds_only_in_place = false;
  bool has_faulty_cublas = false;
  bool has_faulty_tensor_cores = false;  // in our own kernels
  bool has_faulty_ldmatrix = false;
  int nccl_version = 0;      // 0 for none
  int nccl_calls_left = -1;  // before its network fails
  int refusals_left = 0;     // of cudaMalloc, as on a Jetson whose page cache is full
  // The status that a function of the runtime or of cuBLASLt returns, by its name. Only some look here.
  std::map<std::string_view, int> failures;

  int failure_of(std::string_view function) const {
    return failures.contains(function) ? failures.at(function) : 0;
  }
  uint64_t most_shared_bytes() const;
};

// "sm_75" is a T4, "sm_87" a Jetson Orin, and "sm_90" an H100. "server_sm_75" and "server_sm_80" have four
// cards and NCCL. Anything else is a computer without a driver.
Machine machine_named(std::string_view name);

// At the start, the one that $BURNISH_EMULATED_GPU names.
Machine& machine();

struct Counts {
  int64_t launches = 0;  // by the host: a graph is one
  int64_t host_waits = 0;
  int64_t allocations = 0;
  int64_t graphs = 0;
  int64_t algorithm_searches = 0;
  uint64_t blocks = 0;           // that kernels have run
  uint64_t allocated_bytes = 0;  // at present
};

Counts& counts();

}  // namespace burnish::emulator
