#pragma once

#include <memory>
#include <vector>

#include "base/json.h"
#include "device/backend.h"
#include "device/collective.h"
#include "device/mesh.h"

namespace burnish {

// What a rank has spent on its collectives.
struct Traffic {
  double waiting_seconds = 0;
  uint64_t bytes = 0;  // of the tensors
};

// One rank's place in a mesh, and all that it does together with the others. Copies share their links.
// Without links, as on one device or in a plan, each collective gives back what it was given.
class Ranks {
 public:
  Ranks() = default;
  explicit Ranks(Mesh mesh, int rank = 0) : mesh_(mesh), rank_(rank) {}
  // Every rank of `world` calls this. With `directly`, tensors go by the backend's own library.
  Ranks(Mesh mesh, Communicator& world, Backend& backend, bool directly);

  Ranks unlinked() const { return Ranks(mesh_, rank_); }
  bool is_linked() const { return links_ != nullptr; }

  const Mesh& mesh() const { return mesh_; }
  int rank() const { return rank_; }
  // The one that writes.
  bool leads() const { return rank_ == 0; }
  int data_rank() const { return rank_ / mesh_.tp; }
  int shard() const { return data_rank() % mesh_.fsdp; }
  int part() const { return rank_ % mesh_.tp; }
  // This rank's items, out of some that every rank knows.
  std::vector<size_t> share_of(std::span<const int64_t> costs) const {
    return deal(costs, mesh_.data_ranks(), data_rank());
  }

  // ---- All the ranks

  std::vector<Json> gather(const Json& own) const;
  Json from_leader(const Json& own) const { return gather(leads() ? own : Json()).front(); }
  void sum(const Tensor& tensor) const;
  void throw_if_ended() const;
  // Between layers, since a CPU's pass may take minutes. A GPU's is left to end: stopping in it could leave
  // the leader inside a collective, unable to save.
  void check_in() const;
  // See Communicator::defer_signals.
  void defer_signals(bool defers) const;
  bool is_any_signalled() const;

  // ---- The parts of a layer (tp)

  void sum_parts(const Tensor& tensor) const;
  // Unlike devices round differently, and the parts must not draw different tokens.
  std::vector<int32_t> from_first_part(std::vector<int32_t> values) const;

  // ---- The shards of the weights (fsdp)

  void start_fetch(const Tensor& bytes, int owner) const;
  void finish_fetch() const;
  // The owner is left with the sum of the shards' tensors, and the others with zeros.
  void reduce(const Tensor& tensor, int owner) const;
  std::vector<double> sum_shards(std::vector<double> values) const;
  // Over the ranks that hold the same shard.
  void sum_replicas(const Tensor& tensor) const;

  // The leader can read another shard's counterpart of a tensor, if all have exposed theirs in the same
  // order. The others serve it from within `finish_reads`, which they leave once the leader calls that too.
  void expose(const Tensor& tensor) const;
  std::string read_from(int shard, const Tensor& part) const;
  void finish_reads() const;

  // ---- The ranks of one copy of the model (fsdp and tp)

  // The lowest of the choices that they make, each of which is below `choices`.
  int lowest_choice(int choice, int choices) const;

  // With `exactly`, each collective from now on waits for the device, so that its time is its own.
  void start_counting(bool exactly) const;
  Traffic traffic() const;

 private:
  struct Links;

  std::string exchange(const Json& read) const;

  Mesh mesh_;
  int rank_ = 0;
  std::shared_ptr<Links> links_;
};

// Values keep their bits on the way, also NaN and text that is not UTF-8.
std::vector<Json> gather_json(Communicator& group, const Json& own);

}  // namespace burnish
