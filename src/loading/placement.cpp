#include "loading/placement.h"

#include <algorithm>
#include <set>
#include <thread>

#include "base/machine.h"
#include "base/strings.h"
#include "device/device.h"
#include "model/adapter/parameter_set.h"
#include "model/split.h"

namespace burnish {
namespace {

// Each has a "host".
using RankReports = std::vector<Json>;

std::string rank_named(const RankReports& all, size_t rank) {
  return fmt::format("rank {} on {}", rank, all[rank]["host"].get<std::string>());
}

// The ranks before `end` whose `fields` are those of `own`.
int count_alike(const RankReports& all, const Json& own, std::initializer_list<const char*> fields,
                size_t end = SIZE_MAX) {
  return std::ranges::count_if(std::span(all).first(std::min(end, all.size())), [&](const Json& other) {
    return std::ranges::all_of(fields, [&](const char* field) { return other[field] == own[field]; });
  });
}

void require_same_field(const RankReports& all, const char* field, std::string_view remedy) {
  const Json leader = all.front()[field].flatten();
  for (size_t rank = 1; rank < all.size(); ++rank) {
    const Json theirs = all[rank][field].flatten();
    Json both = leader;
    both.update(theirs);
    for (const auto& item : both.items()) {
      const std::string found = dump_json(theirs.value(item.key(), Json()));
      const std::string expected = dump_json(leader.value(item.key(), Json()));
      if (found == expected) continue;
      std::string key = item.key().substr(1);
      std::ranges::replace(key, '/', '.');
      throw InputError("{} is {} for {}, and {} for {}. {}", key, excerpt(found, 200), rank_named(all, rank),
                       excerpt(expected, 200), rank_named(all, 0), remedy);
    }
  }
}

// For two ranks or fewer, mpirun gives each one core.
void warn_of_idle_cores(const RankReports& all, const Json& own, const Log& log) {
  std::set<int> used;
  for (const Json& other : all) {
    if (other["host"] == own["host"]) used.merge(other["cores"].get<std::set<int>>());
  }
  const size_t cores = std::thread::hardware_concurrency();
  if (used.size() > own["cores"].size() && 2 * used.size() < cores) {
    log.warn(
        "the launcher has bound this host's ranks to {} of its {} cores. mpirun --bind-to none frees the "
        "rest",
        used.size(), cores);
  }
}

// "4 heads and 2 key heads"
std::string what_is_split(const ModelSpec& spec) {
  std::vector<std::string> counts;
  const auto add = [&](const std::string& count) {
    if (std::ranges::count(counts, count) == 0) counts.push_back(count);
  };
  for (const AttentionSpec& attention : spec.mixers<AttentionSpec>()) {
    add(counted(attention.heads, "head"));
    add(counted(attention.key_heads, "key head"));
  }
  for (const DeltaNetSpec& net : spec.mixers<DeltaNetSpec>()) add(counted(net.key_heads, "linear key head"));
  return counts.empty() ? "widths" : join(counts, " and ");
}

void require_suitable_mesh(const Mesh& mesh, int ranks, const ModelSpec& spec) {
  if (mesh.size() == ranks && can_split(spec, mesh.tp)) return;
  std::vector<std::string> suitable;
  for (const Mesh& other : meshes_of(ranks)) {
    if (can_split(spec, other.tp)) suitable.push_back(other.text());
  }
  const std::string cause =
      mesh.size() != ranks
          ? fmt::format(
                "it needs {0}, and the job has {1}. Start it with mpirun -n {2} or srun -n {2}, or choose",
                counted(mesh.size(), "rank"), ranks, mesh.size())
          : fmt::format("tp={} does not divide the model's {}. Choose", mesh.tp, what_is_split(spec));
  throw InputError("model.mesh_shape={}: {} a mesh that suits {}: {}", mesh.text(), cause,
                   counted(ranks, "rank"), join(suitable, "  "));
}

// Why GPUs cannot reach each other directly, if they cannot.
std::optional<std::string> obstacle_to_direct_links(const RankReports& all) {
  for (size_t rank = 0; rank < all.size(); ++rank) {
    const Json& library = all[rank]["library"];
    if (library.is_null()) return rank_named(all, rank) + " has no NCCL of version 2.13 or later";
    if (library != all.front()["library"])
      return fmt::format("{} has {}, and rank 0 has {}", rank_named(all, rank), library.get<std::string>(),
                         all.front()["library"].get<std::string>());
    if (count_alike(all, all[rank], {"host", "address"}, rank) > 0)
      return rank_named(all, rank) + " shares its GPU with another, which NCCL does not allow";
  }
  return std::nullopt;
}

// A number goes through each kind of collective that the job will use, in a tensor of `count` of them.
void try_links(const Ranks& ranks, Backend& backend, int64_t count) {
  const Mesh& mesh = ranks.mesh();
  Device device(backend, count * sizeof(float));
  const Tensor values = device.tensor(1, count);
  const auto expect = [&](std::string_view name, float given, float expected, const auto& exchange) {
    for_each_piece(values, [&](const Tensor& piece, int64_t /*first*/) {
      device.upload(std::vector<float>(piece.columns, given), piece);
    });
    exchange();
    for_each_piece(values, [&](const Tensor& piece, int64_t /*first*/) {
      if (std::ranges::count(device.download(piece), expected) == piece.columns) return;
      throw RunError(
          "a trial {} between the ranks gave wrong numbers. Check the network; with GPUs, set "
          "NCCL_DEBUG=WARN",
          name);
    });
  };
  expect("sum", 1, mesh.size(), [&] { ranks.sum(values); });
  expect("sum", 1, mesh.tp, [&] { ranks.sum_parts(values); });
  if (mesh.has_replicas()) expect("sum", 1, mesh.dp, [&] { ranks.sum_replicas(values); });
  if (mesh.fsdp == 1) return;
  expect("sum", 1, ranks.shard() == 0 ? mesh.fsdp : 0, [&] { ranks.reduce(values, 0); });
  expect("broadcast", ranks.shard() + 1, mesh.fsdp, [&] {
    ranks.start_fetch(values, mesh.fsdp - 1);
    ranks.finish_fetch();
  });
}

// NCCL chooses its algorithm by a tensor's size, and each takes memory at its first use. So sizes up to the
// job's own are tried before any plan counts what is left. A layer's 16-bit weights stand for those: fsdp
// sends just that, and an adapter's gradient and a pass's rows are of the same order.
std::vector<int64_t> trial_sizes(const ModelSpec& spec, bool is_direct) {
  constexpr int64_t kSmallest = 1024;
  constexpr int64_t kLargest = 1 << 26;  // 256 MiB, far past the last change of algorithm
  std::vector<int64_t> sizes = {kSmallest};
  int64_t count = round_up(std::min(kLargest, spec.parameters() / std::ssize(spec.layers) / 2), kSmallest);
  for (; is_direct && count > kSmallest; count = round_up(count / 8, kSmallest)) sizes.push_back(count);
  return sizes;
}

}  // namespace

std::unique_ptr<Backend> open_backend(BackendOptions options, const ClusterOptions& cluster, const Log& log) {
  if (cluster.world == nullptr) return make_backend(options, log);
  Communicator& world = *cluster.world;
  const Json own = {{"host", host_name()},
                    {"cores", allowed_cores()},
                    {"program", {{"the version of Burnish", BURNISH_VERSION}}},
                    {"config", cluster.config}};
  RankReports all = gather_json(world, own);
  require_same_field(all, "program", "Install the same one on every host");
  require_same_field(all, "config",
                     "Give every rank the same command, the same conf/ and the same run folders");

  options.local_rank = count_alike(all, own, {"host"}, world.rank());
  const bool chose_threads = options.threads > 0;
  if (!chose_threads)
    options.threads = std::max(1, usable_cores() / count_alike(all, own, {"host", "cores"}));
  std::unique_ptr<Backend> backend = make_backend(options, log);
  if (!backend->is_gpu() && !chose_threads) warn_of_idle_cores(all, own, log);

  const Json device = {{"host", host_name()},
                       {"kind", {{"the device", backend->is_gpu() ? "a GPU" : "the CPU"}}},
                       {"precision", precision_name(backend->operand_type())}};
  all = gather_json(world, device);
  require_same_field(all, "kind", "`burnish doctor` says why a host has no GPU; or set device=cpu");
  if (count_alike(all, device, {"precision"}) == world.size()) return backend;
  if (backend->is_gpu()) {
    log.info("Some of the GPUs lack bf16, so all of them use fp16");
    options.precision = "fp16";
  } else {
    log.info("Some of the processors lack fast bf16, so all of them use fp32 in its place");
    options.may_take_bf16 = false;
  }
  backend.reset();
  return make_backend(options, log);
}

Placement place_rank(Backend& backend, const ModelSpec& spec, const ClusterOptions& cluster, const Log& log) {
  if (cluster.world == nullptr) {
    const Mesh mesh = cluster.mesh.value_or(Mesh());
    require_suitable_mesh(mesh, cluster.only_plans ? mesh.size() : 1, spec);
    return {Ranks(mesh)};
  }
  Communicator& world = *cluster.world;
  const Mesh mesh = cluster.mesh.value_or(Mesh{.dp = world.size()});
  require_suitable_mesh(mesh, world.size(), spec);

  const std::optional<std::string> library = backend.link_library();
  const Json own = {{"host", host_name()},
                    {"device", (backend.is_gpu() ? backend.name() + ", " : "") + backend.description()},
                    {"address", backend.bus_address()},
                    {"library", value_or_null(library)}};
  const RankReports all = gather_json(world, own);
  const std::optional<std::string> obstacle = obstacle_to_direct_links(all);
  log.info("Burnish {} on {}, as the mesh {}, over {}", BURNISH_VERSION, counted(world.size(), "rank"),
           mesh.text(), obstacle ? "MPI" : *library);
  for (size_t rank = 0; rank < all.size(); ++rank)
    log.info("  {}: {}", rank_named(all, rank), all[rank]["device"].get<std::string>());
  if (obstacle && backend.is_gpu())
    log.warn("{}, so tensors go through the hosts' memory, which is slower", *obstacle);

  Placement placement{Ranks(mesh, world, backend, !obstacle), count_alike(all, own, {"host"}),
                      count_alike(all, own, {"host", "address"})};
  for (const int64_t count : trial_sizes(spec, !obstacle)) try_links(placement.ranks, backend, count);
  return placement;
}

void require_same_on_all(const Ranks& ranks, const Json& own, std::string_view remedy) {
  if (ranks.is_linked())
    require_same_field(ranks.gather({{"host", host_name()}, {"own", own}}), "own", remedy);
}

}  // namespace burnish
