#include "cluster/cluster.h"

#include <chrono>
#include <climits>
#include <cstring>
#include <numeric>

#include "base/stopwatch.h"

namespace burnish {

// Every collective is started, and then polled, so that the wait can end when the job does.
class Cluster::Group final : public Communicator {
 public:
  // With MPI's lock held.
  Group(Cluster& cluster, Mpi::Group group)
      : cluster_(cluster), mpi_(cluster.mpi_), group_(group), place_(mpi_.place_in(group)) {}

  int rank() const override { return place_.rank; }
  int size() const override { return place_.size; }

  std::unique_ptr<Communicator> split(int colour) override {
    sum({0});  // MPI's split cannot be abandoned, so all must be known to have come
    const std::lock_guard lock(mpi_.mutex());
    return std::make_unique<Group>(cluster_, mpi_.split(group_, colour));
  }

  std::vector<std::string> gather(const std::string& own) override {
    const auto bytes = static_cast<int64_t>(own.size());
    std::vector<int> sizes;
    int64_t total = 0;
    for (const std::string& theirs : gather({reinterpret_cast<const char*>(&bytes), sizeof bytes},
                                            std::vector<int>(size(), sizeof bytes))) {
      int64_t count = 0;
      std::memcpy(&count, theirs.data(), sizeof count);
      sizes.push_back(static_cast<int>(count));
      total += count;
    }
    if (total > INT_MAX)
      throw RunError("the ranks have over 2 GiB of results to exchange at once. Use smaller batches");
    return gather(own, std::move(sizes));
  }

  std::vector<float> sum(std::vector<float> values) override {
    return finish(start({.values = std::move(values)},
                        [&](Transfer& transfer) { return mpi_.start_sum(group_, transfer.values); }))
        .values;
  }

  void start_broadcast(std::vector<uint64_t> words, int root) override {
    broadcast_ = start({.words = std::move(words)}, [&](Transfer& transfer) {
      return mpi_.start_broadcast(group_, transfer.words, root);
    });
  }

  std::vector<uint64_t> finish_broadcast() override { return finish(broadcast_).words; }

  void throw_if_ended() const override {
    if (!cluster_.watchdog_->has_ended()) return;
    const Ending ending = cluster_.watchdog_->ending();
    if (ending.message.empty()) throw Cancelled();
    throw JobEnded("{}", ending.message);
  }

  void check_in() override {
    cluster_.watchdog_->note_progress();
    throw_if_ended();
    if (cluster_.watchdog_->stops_for_signal()) throw Cancelled();
  }

  void defer_signals(bool defers) override { cluster_.watchdog_->defer_signals(defers); }
  bool is_signalled() const override { return cluster_.watchdog_->is_signalled(); }

 private:
  using Place = std::list<Transfer>::iterator;

  std::vector<std::string> gather(std::string_view own, std::vector<int> sizes) {
    Transfer all{.sizes = std::move(sizes), .offsets = std::vector<int>(size())};
    std::exclusive_scan(all.sizes.begin(), all.sizes.end(), all.offsets.begin(), 0);
    all.bytes.resize(all.offsets.back() + all.sizes.back());
    own.copy(&all.bytes[all.offsets[rank()]], own.size());
    all = finish(start(std::move(all), [&](Transfer& transfer) {
      return mpi_.start_gather(group_, reinterpret_cast<std::byte*>(transfer.bytes.data()),
                               transfer.sizes.data(), transfer.offsets.data());
    }));
    std::vector<std::string> each(size());
    for (int i = 0; i < size(); ++i) each[i] = all.bytes.substr(all.offsets[i], all.sizes[i]);
    return each;
  }

  Place start(Transfer transfer, const std::function<Mpi::Request(Transfer&)>& call) {
    throw_if_ended();
    const Place place = cluster_.transfers_.insert(cluster_.transfers_.end(), std::move(transfer));
    const std::lock_guard lock(mpi_.mutex());
    place->request = call(*place);
    return place;
  }

  bool is_done(Transfer& transfer) {
    const std::lock_guard lock(mpi_.mutex());
    return mpi_.is_done(transfer.request);
  }

  // Most waits are short, and bytes move only while MPI is called. A long one leaves its core to others.
  Transfer finish(Place place) {
    constexpr double kBusySeconds = 0.02;
    Watchdog& watchdog = *cluster_.watchdog_;
    watchdog.set_waiting(true);
    for (const Stopwatch watch; !is_done(*place);) {
      throw_if_ended();
      watch.seconds() < kBusySeconds ? std::this_thread::yield()
                                     : std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    watchdog.note_progress();
    watchdog.set_waiting(false);
    Transfer done = std::move(*place);
    cluster_.transfers_.erase(place);
    return done;
  }

  Cluster& cluster_;
  Mpi& mpi_;
  Mpi::Group group_;
  Launch place_;
  Place broadcast_;
};

Cluster::Cluster(const Launch& launch, double timeout_seconds, WatchdogCallbacks callbacks) {
  const std::lock_guard lock(mpi_.mutex());
  watchdog_.emplace(mpi_, launch, timeout_seconds, std::move(callbacks));
  try {
    mpi_.start(launch);
  } catch (const Error&) {
    watchdog_.reset();  // before it gets the lock
    throw;
  }
  world_ = std::make_unique<Group>(*this, mpi_.world());
  watchdog_->note_progress();
  watchdog_->set_waiting(false);
}

// After an ending some transfers will never finish, and MPI would wait for them.
int Cluster::leave() {
  watchdog_->leave();
  if (watchdog_->has_ended()) return watchdog_->ending().status;
  const std::lock_guard lock(mpi_.mutex());
  mpi_.finish();
  return 0;
}

}  // namespace burnish
