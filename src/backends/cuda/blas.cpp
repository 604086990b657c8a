#include "backends/cuda/blas.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <optional>

#include "backends/cuda/libraries.h"
#include "backends/gpus.h"

namespace burnish::cuda {
namespace {

void* open_cublas() {
  const std::string name = fmt::format("libcublasLt.so.{}", CUDART_VERSION / 1000);
  std::string reason;
  if (void* library = open_nvidia_library(name, "cublas", reason)) return library;
  throw GpuUnavailable(
      fmt::format("cuBLAS is missing ({})", reason),
      fmt::format("Install cuBLAS for CUDA {}, or add the folder that holds {} to LD_LIBRARY_PATH",
                  CUDART_VERSION / 1000, name));
}

cudaDataType_t cublas_type(DType type) {
  return type == DType::kBf16 ? CUDA_R_16BF : type == DType::kF16 ? CUDA_R_16F : CUDA_R_32F;
}

// Unless it is told otherwise, cuBLAS may choose a kernel that needs 256.
uint32_t alignment_of(const Tensor& tensor) {
  return 1U << std::countr_zero(tensor.address | tensor.stride * size_of(tensor.type) | 256U);
}

void* pointer_to(const Tensor& tensor) { return reinterpret_cast<void*>(tensor.address); }

template <typename Handle>
using Descriptor = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

using PlanKey = std::array<int64_t, 23>;

PlanKey key_of(const op::Product& product) {
  PlanKey key = {product.transpose_a, product.transpose_b, product.addend.address == product.y.address};
  for (int64_t* next = &key[3]; const Tensor& tensor : {product.a, product.b, product.addend, product.y}) {
    const int64_t fields[] = {static_cast<int64_t>(tensor.type), tensor.rows, tensor.columns, tensor.stride,
                              alignment_of(tensor)};
    next = std::ranges::copy(fields, next).out;
  }
  return key;
}

bool is_refusal(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
}

}  // namespace

// The library is never closed: it has handlers to run at exit.
struct Blas::Library {
  // All that cuBLAS is told of a product but its addresses and scales. y^T = b^T a^T, so b is its left
  // operand.
  struct Plan {
    Descriptor<cublasLtMatmulDesc_t> operation;
    Descriptor<cublasLtMatrixLayout_t> left;
    Descriptor<cublasLtMatrixLayout_t> right;
    Descriptor<cublasLtMatrixLayout_t> y;
    Descriptor<cublasLtMatrixLayout_t> addend;  // null if it is y itself
    std::optional<cublasLtMatmulAlgo_t> algorithm;

    cublasLtMatrixLayout_t addend_layout() const { return addend ? addend.get() : y.get(); }
  };

  void* const file = open_cublas();

  void* find(const char* name) const {
    if (void* function = dlsym(file, name)) return function;
    throw GpuUnavailable(fmt::format("this cuBLAS has no {}", name), "Install cuBLAS again");
  }

#define BURNISH_IMPORT(member, name) \
  decltype(&(name)) const member = reinterpret_cast<decltype(&(name))>(find(#name))
  BURNISH_IMPORT(create, cublasLtCreate);
  BURNISH_IMPORT(destroy, cublasLtDestroy);
  BURNISH_IMPORT(describe_status, cublasLtGetStatusString);
  BURNISH_IMPORT(create_layout, cublasLtMatrixLayoutCreate);
  BURNISH_IMPORT(destroy_layout, cublasLtMatrixLayoutDestroy);
  BURNISH_IMPORT(create_product, cublasLtMatmulDescCreate);
  BURNISH_IMPORT(destroy_product, cublasLtMatmulDescDestroy);
  BURNISH_IMPORT(set_product, cublasLtMatmulDescSetAttribute);
  BURNISH_IMPORT(create_preference, cublasLtMatmulPreferenceCreate);
  BURNISH_IMPORT(destroy_preference, cublasLtMatmulPreferenceDestroy);
  BURNISH_IMPORT(set_preference, cublasLtMatmulPreferenceSetAttribute);
  BURNISH_IMPORT(choose_algorithm, cublasLtMatmulAlgoGetHeuristic);
  BURNISH_IMPORT(multiply, cublasLtMatmul);
#undef BURNISH_IMPORT

  cublasLtHandle_t handle = nullptr;
  std::map<PlanKey, Plan> plans;

  void check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_ALLOC_FAILED) refuse_for_memory("running cuBLAS");
    if (status != CUBLAS_STATUS_SUCCESS) {
      throw RunError("cuBLAS failed: {}. `burnish doctor` tests the GPU", describe_status(status));
    }
  }

  // cuBLAS is column-major, so it sees each tensor as its transpose.
  Descriptor<cublasLtMatrixLayout_t> layout_of(const Tensor& tensor) const {
    cublasLtMatrixLayout_t layout = nullptr;
    check(create_layout(&layout, cublas_type(tensor.type), tensor.columns, tensor.rows, tensor.stride));
    return {layout, destroy_layout};
  }

  Descriptor<cublasLtMatmulDesc_t> product_of(bool transpose_left, bool transpose_right) const {
    cublasLtMatmulDesc_t created = nullptr;
    check(create_product(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    Descriptor<cublasLtMatmulDesc_t> product(created, destroy_product);
    const int32_t left = transpose_left ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int32_t right = transpose_right ? CUBLAS_OP_T : CUBLAS_OP_N;
    check(set_product(created, CUBLASLT_MATMUL_DESC_TRANSA, &left, sizeof(left)));
    check(set_product(created, CUBLASLT_MATMUL_DESC_TRANSB, &right, sizeof(right)));
    return product;
  }

  Descriptor<cublasLtMatmulPreference_t> preference_for(const Tensor& left, const Tensor& right,
                                                        const Tensor& addend, const Tensor& y,
                                                        uint64_t workspace_bytes) const {
    cublasLtMatmulPreference_t created = nullptr;
    check(create_preference(&created));
    Descriptor<cublasLtMatmulPreference_t> preference(created, destroy_preference);
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(set_preference(created, attribute, &value, sizeof(value)));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    // A sum that is split is put together in fp32, and in a fixed order.
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(left));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(right));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend));
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(y));
    return preference;
  }

  // Every layer has the same few shapes, and so has every token of decoding.
  Plan& plan_for(const op::Product& product, uint64_t workspace_bytes) {
    constexpr size_t kMostPlans = 1024;  // training passes differ in their rows, so shapes never run out
    const PlanKey key = key_of(product);
    if (const auto known = plans.find(key); known != plans.end()) return known->second;
    if (plans.size() == kMostPlans) plans.clear();
    Plan plan{product_of(product.transpose_b, product.transpose_a),
              layout_of(product.b),
              layout_of(product.a),
              layout_of(product.y),
              {nullptr, destroy_layout}};
    if (product.addend.address != product.y.address) plan.addend = layout_of(product.addend);
    const auto preference = preference_for(product.b, product.a, product.addend, product.y, workspace_bytes);
    cublasLtMatmulHeuristicResult_t choice{};
    int found = 0;
    const cublasStatus_t search =
        choose_algorithm(handle, plan.operation.get(), plan.left.get(), plan.right.get(),
                         plan.addend_layout(), plan.y.get(), preference.get(), 1, &choice, &found);
    if (search == CUBLAS_STATUS_SUCCESS && found > 0) plan.algorithm = choice.algo;
    return plans.emplace(key, std::move(plan)).first->second;
  }
};

Blas::Blas() : library_(std::make_unique<Library>()) {
  const cublasStatus_t status = library_->create(&library_->handle);
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) refuse_for_memory("starting cuBLAS");
  throw GpuUnavailable(fmt::format("cuBLAS does not start: {}", library_->describe_status(status)),
                       "Stop the other programs that use the GPU, and check that cuBLAS came with this CUDA");
}

Blas::~Blas() { library_->destroy(library_->handle); }

bool Blas::try_run(const op::Product& product, const Tensor& workspace, cudaStream_t stream) {
  op::Product full = product;
  if (!product.addend) full.addend = product.y;
  const float addend_scale = product.addend ? 1 : 0;
  Library::Plan& plan = library_->plan_for(full, workspace.bytes());
  const auto multiply = [&] {
    return library_->multiply(library_->handle, plan.operation.get(), &full.scale, pointer_to(full.b),
                              plan.left.get(), pointer_to(full.a), plan.right.get(), &addend_scale,
                              pointer_to(full.addend), plan.addend_layout(), pointer_to(full.y), plan.y.get(),
                              plan.algorithm ? &*plan.algorithm : nullptr, pointer_to(workspace),
                              workspace.bytes(), stream);
  };
  cublasStatus_t status = multiply();
  // Given no algorithm, cuBLAS searches again without our preferences.
  if (is_refusal(status) && std::exchange(plan.algorithm, std::nullopt)) status = multiply();
  if (is_refusal(status)) return false;
  library_->check(status);
  return true;
}

}  // namespace burnish::cuda
