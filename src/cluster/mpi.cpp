#include "cluster/mpi.h"

#include <dlfcn.h>

#include <array>

#include "base/error.h"

namespace burnish {
namespace {

// As in Open MPI's mpi.h.
constexpr int kMpiThreadSerialized = 2;
constexpr uintptr_t kMpiInPlace = 1;
constexpr int kMpiErrorBytes = 256;

// Global, because Open MPI's plug-ins look for its symbols there.
void* open_mpi() {
  if (void* library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL)) return library;
  throw ResourceError(
      "a launcher started several ranks, and Open MPI is missing ({}). Install openmpi-bin on every host, or "
      "add the folder that holds libmpi.so.40 to LD_LIBRARY_PATH",
      dlerror());
}

}  // namespace

// It is never closed: it has handlers to run at exit.
struct Mpi::Library {
  using Handle = const void*;  // a type, an operation or an error handler

  void* const file = open_mpi();

  void* find(const char* name) const {
    if (void* symbol = dlsym(file, name)) return symbol;
    throw ResourceError("libmpi.so.40 has no {}, so it is not Open MPI. Install Open MPI 3 or later", name);
  }

  // A function, which throws unless it succeeds.
  template <typename... Parameters>
  struct Call {
    Call(const Library* owner, const char* symbol)
        : library(*owner),
          name(symbol),
          function(reinterpret_cast<int (*)(Parameters...)>(owner->find(symbol))) {}

    void operator()(Parameters... arguments) const {
      const int status = function(arguments...);
      if (status == 0) return;
      std::array<char, kMpiErrorBytes> text{};
      int length = 0;
      library.describe.function(status, text.data(), &length);
      throw RunError("{} failed: {}. Check the network between the hosts, and MPI's own messages", name,
                     text.data());
    }

    // For a function whose last parameter receives the request that it starts.
    Request start(auto... arguments) const {
      Request request = nullptr;
      (*this)(arguments..., &request);
      return request;
    }

    const Library& library;
    const char* name;
    int (*function)(Parameters...);
  };

  Call<int, char*, int*> describe{this, "MPI_Error_string"};
  Call<int*, char***, int, int*> start{this, "MPI_Init_thread"};
  Call<> finish{this, "MPI_Finalize"};
  Call<Group, Handle> set_error_handler{this, "MPI_Comm_set_errhandler"};
  Call<Group, int*> rank{this, "MPI_Comm_rank"};
  Call<Group, int*> size{this, "MPI_Comm_size"};
  Call<Group, int, int, Group*> split{this, "MPI_Comm_split"};
  Call<const void*, int, Handle, void*, const int*, const int*, Handle, Group, Request*> gather{
      this, "MPI_Iallgatherv"};
  Call<const void*, void*, int, Handle, Handle, Group, Request*> reduce{this, "MPI_Iallreduce"};
  Call<void*, int, Handle, int, Group, Request*> broadcast{this, "MPI_Ibcast"};
  Call<const void*, int, Handle, int, int, Group, Request*> send{this, "MPI_Isend"};
  Call<void*, int, Handle, int, int, Group, Request*> receive{this, "MPI_Irecv"};
  Call<Request*, int*, void*> test{this, "MPI_Test"};
  Call<Request*> cancel{this, "MPI_Cancel"};

  Group world = static_cast<Group>(find("ompi_mpi_comm_world"));
  Handle byte_type = find("ompi_mpi_byte");
  Handle word_type = find("ompi_mpi_uint64_t");
  Handle float_type = find("ompi_mpi_float");
  Handle addition = find("ompi_mpi_op_sum");
  Handle errors_return = find("ompi_mpi_errors_return");
  const void* in_place = reinterpret_cast<const void*>(kMpiInPlace);
};

Mpi::Mpi() : library_(std::make_unique<Library>()) {}
Mpi::~Mpi() = default;

void Mpi::start(const Launch& launch) {
  int provided = 0;
  library_->start(nullptr, nullptr, kMpiThreadSerialized, &provided);
  library_->set_error_handler(world(), library_->errors_return);
  if (provided < kMpiThreadSerialized)
    throw ResourceError("this Open MPI was built without threads. Use your system's, or build it with them");
  if (const Launch found = place_in(world()); found.size != launch.size || found.rank != launch.rank) {
    throw ResourceError(
        "the launcher started this process as rank {} of {}, and Open MPI sees rank {} of {}. Use the mpirun "
        "that came with this libmpi.so.40, or srun --mpi=pmix with an Open MPI that was built for PMIx",
        launch.rank, launch.size, found.rank, found.size);
  }
}

Mpi::Group Mpi::split(Group group, int colour) {
  Group part = nullptr;
  library_->split(group, colour, place_in(group).rank, &part);
  return part;
}

void Mpi::finish() { library_->finish(); }

Mpi::Group Mpi::world() const { return library_->world; }

Launch Mpi::place_in(Group group) const {
  Launch place;
  library_->rank(group, &place.rank);
  library_->size(group, &place.size);
  return place;
}

Mpi::Request Mpi::start_gather(Group group, std::byte* all, const int* sizes, const int* offsets) {
  const Library& mpi = *library_;
  return mpi.gather.start(mpi.in_place, 0, mpi.byte_type, all, sizes, offsets, mpi.byte_type, group);
}

Mpi::Request Mpi::start_sum(Group group, std::span<float> values) {
  const Library& mpi = *library_;
  return mpi.reduce.start(mpi.in_place, values.data(), std::ssize(values), mpi.float_type, mpi.addition,
                          group);
}

Mpi::Request Mpi::start_broadcast(Group group, std::span<uint64_t> words, int root) {
  return library_->broadcast.start(words.data(), std::ssize(words), library_->word_type, root, group);
}

Mpi::Request Mpi::start_send(std::span<const std::byte> bytes, int to) {
  return library_->send.start(bytes.data(), std::ssize(bytes), library_->byte_type, to, 0, world());
}

Mpi::Request Mpi::start_receive(std::span<std::byte> bytes, int from) {
  return library_->receive.start(bytes.data(), std::ssize(bytes), library_->byte_type, from, 0, world());
}

bool Mpi::is_done(Request& request) {
  if (request == nullptr) return true;
  int done = 0;
  library_->test(&request, &done, nullptr);
  if (done != 0) request = nullptr;
  return done != 0;
}

void Mpi::cancel(Request& request) {
  if (request != nullptr) library_->cancel(&request);
  is_done(request);
}

}  // namespace burnish
