#pragma once

// As much of NCCL's interface as Burnish uses, so that the build needs no nccl.h, which a Jetson lacks. Where
// there is one, links.cpp holds this to it.

#include <cuda_runtime.h>

#include <cstddef>

namespace burnish::nccl {

using Result = int;
inline constexpr Result kSuccess = 0;

using Type = int;
inline constexpr Type kUint8 = 1;
inline constexpr Type kFloat16 = 6;
inline constexpr Type kFloat32 = 7;
inline constexpr Type kBfloat16 = 9;

using Reduction = int;
inline constexpr Reduction kSum = 0;

// The first with ncclGetLastError, as ncclGetVersion gives it.
inline constexpr int kOldestVersion = 21300;

struct UniqueId {
  char bytes[128];
};

using Handle = struct State*;  // a communicator

using GetVersion = Result(int* version);
using GetErrorString = const char*(Result result);
using GetLastError = const char*(Handle handle);
using GetUniqueId = Result(UniqueId* id);
using CommInitRank = Result(Handle* handle, int ranks, UniqueId id, int rank);
using CommGetAsyncError = Result(Handle handle, Result* error);
using CommDestroy = Result(Handle handle);
using CommAbort = Result(Handle handle);
using AllReduce = Result(const void* from, void* to, size_t count, Type type, Reduction reduction,
                         Handle handle, cudaStream_t stream);
using Broadcast = Result(const void* from, void* to, size_t count, Type type, int root, Handle handle,
                         cudaStream_t stream);

}  // namespace burnish::nccl
