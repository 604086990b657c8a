#include "backends/cuda/links.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <exception>
#include <utility>

#include "backends/cuda/libraries.h"
#include "backends/cuda/nccl_interface.h"

#if defined(BURNISH_HAS_NCCL_HEADER)
#include <nccl.h>

static_assert(burnish::nccl::kSuccess == ncclSuccess && burnish::nccl::kSum == ncclSum);
static_assert(burnish::nccl::kUint8 == ncclUint8 && burnish::nccl::kFloat16 == ncclFloat16);
static_assert(burnish::nccl::kFloat32 == ncclFloat32 && burnish::nccl::kBfloat16 == ncclBfloat16);
static_assert(burnish::nccl::kOldestVersion == NCCL_VERSION(2, 13, 0));
static_assert(sizeof(burnish::nccl::UniqueId) == sizeof(ncclUniqueId));
static_assert(sizeof(ncclResult_t) == sizeof(int) && sizeof(ncclDataType_t) == sizeof(int) &&
              sizeof(ncclRedOp_t) == sizeof(int));
#endif

namespace burnish::cuda {
namespace {

void make_event(Owned<cudaEvent_t>& owner) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  owner.reset(event);
}

}  // namespace

// It is never closed: it has threads of its own. Any NCCL has the first function, and a new enough one all.
struct Nccl::Library {
  template <typename Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(file, name));
  }

  int version() const {
    int code = 0;
    return get_version != nullptr && get_version(&code) == nccl::kSuccess ? code : 0;
  }

  void check(nccl::Result result, const char* doing, nccl::Handle handle = nullptr) const {
    if (result == nccl::kSuccess) return;
    throw RunError(
        "NCCL failed while {}: {} ({}). NCCL_DEBUG=WARN shows more, and NCCL_SOCKET_IFNAME chooses its "
        "network",
        doing, describe(result), last_error(handle));
  }

  void* file;
  nccl::GetVersion* get_version = find<nccl::GetVersion>("ncclGetVersion");
  nccl::GetErrorString* describe = find<nccl::GetErrorString>("ncclGetErrorString");
  nccl::GetLastError* last_error = find<nccl::GetLastError>("ncclGetLastError");
  nccl::GetUniqueId* make_id = find<nccl::GetUniqueId>("ncclGetUniqueId");
  nccl::CommInitRank* join = find<nccl::CommInitRank>("ncclCommInitRank");
  nccl::CommGetAsyncError* late_error = find<nccl::CommGetAsyncError>("ncclCommGetAsyncError");
  nccl::CommDestroy* destroy = find<nccl::CommDestroy>("ncclCommDestroy");
  nccl::CommAbort* abort = find<nccl::CommAbort>("ncclCommAbort");
  nccl::AllReduce* reduce = find<nccl::AllReduce>("ncclAllReduce");
  nccl::Broadcast* broadcast = find<nccl::Broadcast>("ncclBroadcast");
};

class Nccl::Group final : public Collective {
 public:
  Group(const Nccl& owner, Communicator& group) : owner_(owner), library_(*owner.library_) {
    enter();
    nccl::UniqueId id{};
    if (group.rank() == 0) library_.check(library_.make_id(&id), "starting");
    std::memcpy(id.bytes, group.gather({id.bytes, sizeof id.bytes}).front().data(), sizeof id.bytes);
    library_.check(library_.join(&handle_, group.size(), id, group.rank()), "linking the GPUs");
  }

  // Destroying waits for the other ranks, who may be gone if this one is failing.
  ~Group() override {
    if (handle_ == nullptr) return;
    cudaSetDevice(owner_.gpu_);
    std::uncaught_exceptions() > 0 ? library_.abort(handle_) : library_.destroy(handle_);
  }
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  void sum(const Tensor& tensor) override {
    finish_broadcast();  // of any group
    void* values = reinterpret_cast<void*>(tensor.address);
    const nccl::Type type = tensor.type == DType::kBf16  ? nccl::kBfloat16
                            : tensor.type == DType::kF16 ? nccl::kFloat16
                                                         : nccl::kFloat32;
    check_call(library_.reduce(values, values, tensor.size(), type, nccl::kSum, handle_, owner_.stream_),
               "summing");
  }

  void start_broadcast(const Tensor& tensor, int root) override {
    enter();
    cudaStream_t side = owner_.side_stream_.get();
    void* bytes = reinterpret_cast<void*>(tensor.address);
    check(cudaEventRecord(owner_.computed_.get(), owner_.stream_), "ordering its streams");
    check(cudaStreamWaitEvent(side, owner_.computed_.get(), 0), "ordering its streams");
    check_call(library_.broadcast(bytes, bytes, tensor.bytes(), nccl::kUint8, root, handle_, side),
               "sending weights");
    check(cudaEventRecord(owner_.arrived_.get(), side), "ordering its streams");
  }

  // An event that was never recorded holds nothing up.
  void finish_broadcast() override {
    enter();
    check(cudaStreamWaitEvent(owner_.stream_, owner_.arrived_.get(), 0), "ordering its streams");
  }

 private:
  void enter() const { check(cudaSetDevice(owner_.gpu_), "being chosen"); }

  // A call returns once its work is queued, so a failure of the network shows only at a later one.
  // What is queued then never ends, and freeing memory would wait for it, unless it is aborted.
  void check_call(nccl::Result result, const char* doing) try {
    library_.check(result, doing, handle_);
    library_.check(library_.late_error(handle_, &result), doing, handle_);
    library_.check(result, doing, handle_);
  } catch (const RunError&) {
    library_.abort(std::exchange(handle_, nullptr));
    throw;
  }

  const Nccl& owner_;
  const Library& library_;
  nccl::Handle handle_ = nullptr;
};

std::unique_ptr<Nccl> Nccl::load(int gpu, cudaStream_t stream) {
  // Or NCCL would connect each algorithm at its first use, and take memory for that after the plan was made.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  std::string unused;
  void* file = open_nvidia_library("libnccl.so.2", "nccl", unused);
  if (file == nullptr) return nullptr;
  auto library = std::make_unique<const Library>(Library{file});
  if (library->version() < nccl::kOldestVersion) return nullptr;
  return std::make_unique<Nccl>(std::move(library), gpu, stream);
}

Nccl::Nccl(std::unique_ptr<const Library> library, int gpu, cudaStream_t stream)
    : library_(std::move(library)), gpu_(gpu), stream_(stream) {
  cudaStream_t side = nullptr;
  check(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking), "making a stream");
  side_stream_.reset(side);
  make_event(computed_);
  make_event(arrived_);
}

Nccl::~Nccl() = default;

std::string Nccl::version() const {
  const int code = library_->version();
  return fmt::format("NCCL {}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

std::unique_ptr<Collective> Nccl::connect(Communicator& group) {
  return std::make_unique<Group>(*this, group);
}

}  // namespace burnish::cuda
