// cuBLASLt: column-major, with its documented types, and an algorithm that uses all that its preference
// allows.

#include <cublasLt.h>
#include <dlfcn.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "cuda/emulator/device.h"
#include "cuda/emulator/machine.h"

// NOLINTBEGIN(readability-identifier-naming)
struct cublasLtContext {};

struct cublasLtMatrixLayoutOpaque_t {
  burnish::DType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;

  size_t bytes() const { return ((columns - 1) * leading + rows) * size_of(type); }
};

struct cublasLtMatmulDescOpaque_t {
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
};

struct cublasLtMatmulPreferenceOpaque_t {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = 7;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

extern "C" void* __real_dlopen(const char* file, int flags);
extern "C" void* __real_dlsym(void* library, const char* name);
// NOLINTEND(readability-identifier-naming)

namespace burnish::emulator {
namespace {

using Layout = cublasLtMatrixLayoutOpaque_t;

template <typename T>
cublasStatus_t set_attribute(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t dispose(T* handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t check_problem(const cublasLtMatmulDescOpaque_t& product, const Layout& a, const Layout& b,
                             const Layout& c, const Layout& d) {
  const auto [m, k] = product.transpose_a ? std::pair(a.columns, a.rows) : std::pair(a.rows, a.columns);
  const auto [depth, n] = product.transpose_b ? std::pair(b.columns, b.rows) : std::pair(b.rows, b.columns);
  if (k != depth || c.rows != m || c.columns != n || d.rows != m || d.columns != n)
    return CUBLAS_STATUS_INVALID_VALUE;
  const bool types_agree =
      a.type == b.type && c.type == d.type && (d.type == a.type || d.type == DType::kF32);
  const bool has_type = a.type != DType::kBf16 || machine().architecture >= 80;
  return types_agree && has_type ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

// Column-major and contiguous.
std::vector<float> read_matrix(const void* data, const Layout& layout, bool transpose) {
  std::vector<float> values(layout.rows * layout.columns);
  std::vector<float> column(layout.rows);
  for (int64_t j = 0; j < layout.columns; ++j) {
    widen(layout.type, static_cast<const std::byte*>(data) + j * layout.leading * size_of(layout.type),
          column);
    for (int64_t i = 0; i < layout.rows; ++i)
      values[transpose ? i * layout.columns + j : j * layout.rows + i] = column[i];
  }
  return values;
}

void write_element(float value, void* data, const Layout& layout, int64_t index) {
  if (layout.type == DType::kF32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<uint16_t*>(data)[index] = layout.type == DType::kBf16 ? to_bf16(value) : to_f16(value);
  }
}

cublasStatus_t planted_status(std::string_view function) {
  return static_cast<cublasStatus_t>(machine().failure_of(function));
}

cublasLtContext stand_in;  // also what dlopen returns

}  // namespace
}  // namespace burnish::emulator

using namespace burnish::emulator;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  if (planted_status(__func__) != CUBLAS_STATUS_SUCCESS) return planted_status(__func__);
  *handle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return dispose(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return dispose(layout); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return dispose(product); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return dispose(preference);
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "invalid value";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType_t type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  using enum burnish::DType;
  if (rows == 0 || columns == 0 || leading < static_cast<int64_t>(rows)) return CUBLAS_STATUS_INVALID_VALUE;
  *layout = new Layout{type == CUDA_R_32F   ? kF32
                       : type == CUDA_R_16F ? kF16
                                            : kBf16,
                       static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t /*compute*/,
                                        cudaDataType_t scale) {
  if (scale != CUDA_R_32F) return CUBLAS_STATUS_NOT_SUPPORTED;
  *product = new cublasLtMatmulDescOpaque_t;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t bytes) {
  return set_attribute(attribute == CUBLASLT_MATMUL_DESC_TRANSA ? product->transpose_a : product->transpose_b,
                       value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = new cublasLtMatmulPreferenceOpaque_t;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return set_attribute(preference->workspace_bytes, value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return set_attribute(preference->reductions, value, bytes);
  return set_attribute(preference->alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value,
                       bytes);
}

// The algorithm's data are the four alignments that it needs, and then its workspace.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  *found = 0;
  ++counts().algorithm_searches;
  if (planted_status(__func__) != CUBLAS_STATUS_SUCCESS) return planted_status(__func__);
  if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
  if (const cublasStatus_t status = check_problem(*product, *a, *b, *c, *d); status != CUBLAS_STATUS_SUCCESS)
    return status;
  const auto& [a_bytes, b_bytes, c_bytes, d_bytes] = preference->alignments;
  results[(*found)++].algo = {{a_bytes, b_bytes, c_bytes, d_bytes, preference->workspace_bytes}};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  if (planted_status(__func__) != CUBLAS_STATUS_SUCCESS) return planted_status(__func__);
  if ((machine().cublas_refuses_its_choice && algorithm != nullptr) ||
      (machine().cublas_adds_only_in_place && c != d))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const cublasLtMatmulAlgo_t undemanding{{1, 1, 1, 1}};
  if (algorithm == nullptr) algorithm = &undemanding;
  const std::array<Layout, 4> layouts = {*a_layout, *b_layout, *c_layout, *d_layout};
  const std::array<const void*, 4> pointers = {a, b, c, d};
  const cublasStatus_t status = check_problem(*product, *a_layout, *b_layout, *c_layout, *d_layout);
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  for (size_t i = 0; i < pointers.size(); ++i) {
    if (!is_device_memory(pointers[i], layouts[i].bytes()))
      fault("a matrix for cuBLAS is not in device memory");
    if (reinterpret_cast<uintptr_t>(pointers[i]) % algorithm->data[i] != 0)
      fault("a matrix is less aligned than cuBLAS was told");
  }
  if (d == a || d == b || (c == d && c_layout != d_layout))
    fault("cuBLAS works in place only on C, in D's layout");
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0 || workspace_bytes < algorithm->data[4] ||
      !is_device_memory(workspace, workspace_bytes)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }

  const auto work = [=, turns = *product, scale = *static_cast<const float*>(alpha),
                     addend_scale = *static_cast<const float*>(beta)] {
    std::memset(workspace, 0xff, std::min<size_t>(workspace_bytes, 256));
    const std::vector<float> rows = read_matrix(a, layouts[0], !turns.transpose_a);
    const std::vector<float> columns = read_matrix(b, layouts[1], turns.transpose_b);
    const std::vector<float> addend = read_matrix(c, layouts[2], false);
    const Layout& y = layouts[3];
    const int64_t depth = std::ssize(rows) / y.rows;
    const int64_t terms = machine().has_faulty_cublas ? depth / 2 : depth;
    for (int64_t j = 0; j < y.columns; ++j) {
      for (int64_t i = 0; i < y.rows; ++i) {
        double sum = 0;
        for (int64_t k = 0; k < terms; ++k) sum += rows[i * depth + k] * columns[j * depth + k];
        const double old = addend_scale == 0 ? 0 : addend_scale * addend[j * y.rows + i];
        write_element(scale * sum + old, d, y, j * y.leading + i);
      }
    }
  };
  return enqueue(stream, work) == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" void* __wrap_dlopen(const char* file, int flags) {
  if (file != nullptr && std::strstr(file, "libnccl.so.2") != nullptr)
    return machine().nccl_version > 0 ? &stand_in : nullptr;
  if (file == nullptr || std::strstr(file, "libcublasLt.so.12") == nullptr) return __real_dlopen(file, flags);
  const std::string& folder = machine().cublas_folder;
  const bool is_there = folder.empty() || std::filesystem::weakly_canonical(file).parent_path() == folder;
  return machine().has_cublas && is_there ? &stand_in : __real_dlopen("libcublasLt.so.missing", flags);
}

extern "C" void* __wrap_dlsym(void* library, const char* name) {
  if (library != &stand_in) return __real_dlsym(library, name);
#define BURNISH_EXPORT(function) \
  if (std::string_view(name) == #function) return reinterpret_cast<void*>(&(function))
  BURNISH_EXPORT(cublasLtCreate);
  BURNISH_EXPORT(cublasLtDestroy);
  BURNISH_EXPORT(cublasLtGetStatusString);
  BURNISH_EXPORT(cublasLtMatrixLayoutCreate);
  BURNISH_EXPORT(cublasLtMatrixLayoutDestroy);
  BURNISH_EXPORT(cublasLtMatmulDescCreate);
  BURNISH_EXPORT(cublasLtMatmulDescDestroy);
  BURNISH_EXPORT(cublasLtMatmulDescSetAttribute);
  BURNISH_EXPORT(cublasLtMatmulPreferenceCreate);
  BURNISH_EXPORT(cublasLtMatmulPreferenceDestroy);
  BURNISH_EXPORT(cublasLtMatmulPreferenceSetAttribute);
  BURNISH_EXPORT(cublasLtMatmulAlgoGetHeuristic);
  BURNISH_EXPORT(cublasLtMatmul);
#undef BURNISH_EXPORT
  return nccl_function(name);
}
// NOLINTEND(readability-identifier-naming)
