#include "device/ranks.h"

#include <algorithm>

#include "base/stopwatch.h"

namespace burnish {

struct Ranks::Links {
  Communicator& world;
  Backend& backend;
  // Each is null along an axis of 1.
  std::unique_ptr<Communicator> copy;
  std::unique_ptr<Communicator> shards;
  std::unique_ptr<Communicator> parts;
  std::unique_ptr<Communicator> replicas;  // only beside shards
  std::unique_ptr<Collective> world_tensors;
  std::unique_ptr<Collective> shard_tensors;
  std::unique_ptr<Collective> part_tensors;
  std::unique_ptr<Collective> replica_tensors;
  std::vector<Tensor> exposed;
  bool counts_exactly = false;
  Traffic traffic;

  template <typename Work>
  void counted(uint64_t bytes, const Work& work) {
    if (counts_exactly) backend.wait();
    const Stopwatch watch;
    work();
    if (counts_exactly) backend.wait();
    traffic.waiting_seconds += watch.seconds();
    traffic.bytes += bytes;
  }

  // The device finishes first, so that no rank waits in MPI while another waits for its part in a collective
  // of NCCL, and so that a device which hangs is not taken for a rank that waits.
  template <typename Work>
  void on_host(const Work& work) {
    backend.wait();
    counted(0, work);
  }
};

Ranks::Ranks(Mesh mesh, Communicator& world, Backend& backend, bool directly)
    : mesh_(mesh), rank_(world.rank()), links_(std::make_shared<Links>(Links{world, backend})) {
  const auto connect = [&](Communicator& group) {
    return directly ? backend.connect(group) : make_staged_collective(backend, group);
  };
  const int copy = data_rank() / mesh.fsdp;
  links_->world_tensors = connect(world);
  if (mesh.fsdp * mesh.tp > 1) links_->copy = world.split(copy);
  if (mesh.fsdp > 1) {
    links_->shards = world.split(copy * mesh.tp + part());
    links_->shard_tensors = connect(*links_->shards);
  }
  if (mesh.tp > 1) {
    links_->parts = world.split(data_rank());
    links_->part_tensors = connect(*links_->parts);
  }
  if (mesh.has_replicas()) {
    links_->replicas = world.split(shard());
    links_->replica_tensors = connect(*links_->replicas);
  }
}

std::vector<Json> gather_json(Communicator& group, const Json& own) {
  std::string bytes;
  Json::to_cbor(own, bytes);
  std::vector<Json> all;
  for (const std::string& theirs : group.gather(bytes)) all.push_back(Json::from_cbor(theirs));
  return all;
}

std::vector<Json> Ranks::gather(const Json& own) const {
  if (!links_) return std::vector<Json>(1, own);
  std::vector<Json> all;
  links_->on_host([&] { all = gather_json(links_->world, own); });
  return all;
}

void Ranks::sum(const Tensor& tensor) const {
  if (links_) links_->counted(tensor.bytes(), [&] { links_->world_tensors->sum(tensor); });
}

void Ranks::check_in() const {
  if (links_ && !links_->backend.is_gpu()) links_->world.check_in();
}

void Ranks::defer_signals(bool defers) const {
  if (links_) links_->world.defer_signals(defers);
}

bool Ranks::is_any_signalled() const {
  return links_ && std::ranges::count(gather(links_->world.is_signalled()), Json(true)) > 0;
}

void Ranks::throw_if_ended() const {
  if (links_) links_->world.throw_if_ended();
}

void Ranks::sum_parts(const Tensor& tensor) const {
  if (links_ && links_->parts && tensor.size() > 0)
    links_->counted(tensor.bytes(), [&] { links_->part_tensors->sum(tensor); });
}

std::vector<int32_t> Ranks::from_first_part(std::vector<int32_t> values) const {
  if (!links_ || !links_->parts || values.empty()) return values;
  links_->on_host([&] {
    links_->parts->start_broadcast({values.begin(), values.end()}, 0);
    std::ranges::copy(links_->parts->finish_broadcast(), values.begin());
  });
  return values;
}

void Ranks::start_fetch(const Tensor& bytes, int owner) const {
  if (links_) links_->counted(bytes.bytes(), [&] { links_->shard_tensors->start_broadcast(bytes, owner); });
}

void Ranks::finish_fetch() const {
  if (links_) links_->counted(0, [&] { links_->shard_tensors->finish_broadcast(); });
}

void Ranks::reduce(const Tensor& tensor, int owner) const {
  if (!links_) return;
  links_->counted(tensor.bytes(), [&] { links_->shard_tensors->sum(tensor); });
  if (owner != shard()) links_->backend.run(op::Zero{tensor});
}

std::vector<double> Ranks::sum_shards(std::vector<double> values) const {
  if (!links_ || !links_->shards) return values;
  std::vector<Json> all;
  links_->on_host([&] { all = gather_json(*links_->shards, values); });
  std::ranges::fill(values, 0);
  for (const Json& theirs : all) {
    for (size_t i = 0; i < values.size(); ++i) values[i] += theirs[i].get<double>();
  }
  return values;
}

void Ranks::sum_replicas(const Tensor& tensor) const {
  if (links_ && links_->replicas)
    links_->counted(tensor.bytes(), [&] { links_->replica_tensors->sum(tensor); });
}

void Ranks::expose(const Tensor& tensor) const {
  if (links_) links_->exposed.push_back(tensor);
}

// An arena reuses addresses, so the newest tensor that holds the part is the one that is meant.
std::string Ranks::read_from(int shard, const Tensor& part) const {
  size_t index = links_->exposed.size() - 1;
  while (part.address - links_->exposed[index].address >= links_->exposed[index].bytes()) --index;
  return exchange(from_leader({{"rank", shard * mesh_.tp},
                               {"tensor", index},
                               {"offset", part.address - links_->exposed[index].address},
                               {"bytes", part.bytes()}}));
}

void Ranks::finish_reads() const {
  for (Json read = from_leader(nullptr); !read.is_null(); read = from_leader(nullptr)) exchange(read);
}

std::string Ranks::exchange(const Json& read) const {
  const int holder = read["rank"];
  std::string bytes;
  if (holder == rank_) {
    const int64_t count = read["bytes"];
    const uintptr_t address = links_->exposed.at(read["tensor"]).address + read["offset"].get<uintptr_t>();
    bytes.resize(count);
    links_->backend.download({address, DType::kU8, 1, count, count},
                             std::as_writable_bytes(std::span(bytes)));
  }
  links_->on_host([&] { bytes = std::move(links_->world.gather(bytes)[holder]); });
  return bytes;
}

int Ranks::lowest_choice(int choice, int choices) const {
  if (!links_ || !links_->copy) return choice;
  std::vector<float> votes(choices);
  votes[choice] = 1;
  links_->on_host([&] { votes = links_->copy->sum(std::move(votes)); });
  return std::ranges::find_if(votes, [](float count) { return count > 0; }) - votes.begin();
}

void Ranks::start_counting(bool exactly) const {
  if (!links_) return;
  links_->counts_exactly = exactly;
  links_->traffic = {};
}

Traffic Ranks::traffic() const { return links_ ? links_->traffic : Traffic{}; }

}  // namespace burnish
