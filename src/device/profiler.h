#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/stopwatch.h"
#include "device/backend.h"

namespace burnish {

struct ProfileLine {
  std::string name;
  double seconds = 0;
  int64_t calls = 0;
  double flops = 0;  // of products and attention; a multiply-add is two
};

// One rank's part in the steps.
struct RankTime {
  double computing_seconds = 0;
  double waiting_seconds = 0;  // for the others, and for bytes on their way
  uint64_t bytes = 0;          // of the tensors that it summed, sent or received
};

struct Profile {
  double peak_flops_per_second = 0;  // measured, on one large product
  std::vector<ProfileLine> phases;   // the longest first, as are the kernels
  std::vector<ProfileLine> kernels;
  std::vector<RankTime> ranks;  // if there are several; the rest is the first one's
};

// Stands before another backend, and times each operation. It waits for each, and records no graphs, so a GPU
// runs somewhat slower under it.
class Profiler final : public Backend {
 public:
  // Measures the peak, in memory of its own that it gives back.
  explicit Profiler(Backend& inner);

  Profile finish();
  // The first operations and phases, in the Trace Event Format that Perfetto opens.
  void write_trace(const fs::path& path) const;
  // The most memory that a trace holds.
  static constexpr uint64_t kTraceBytes = 2 << 20;

  void run(const Operation& operation) override;
  void begin_phase(std::string_view name) override;

  std::string name() const override { return inner_.name(); }
  std::string description() const override { return inner_.description(); }
  bool is_gpu() const override { return inner_.is_gpu(); }
  DType operand_type() const override { return inner_.operand_type(); }
  uintptr_t reserve(size_t bytes) override { return inner_.reserve(bytes); }
  void release(uintptr_t address, size_t bytes) override { inner_.release(address, bytes); }
  uintptr_t reserve_on_host(size_t bytes) override { return inner_.reserve_on_host(bytes); }
  void release_on_host(uintptr_t address, size_t bytes) override { inner_.release_on_host(address, bytes); }
  uint64_t available_bytes() const override { return inner_.available_bytes(); }
  int64_t saturating_tokens() const override { return inner_.saturating_tokens(); }
  void upload(std::span<const std::byte> host, const Tensor& tensor) override { inner_.upload(host, tensor); }
  void download(const Tensor& tensor, std::span<std::byte> host) override { inner_.download(tensor, host); }
  size_t packed_bytes(const Matrix& matrix) const override { return inner_.packed_bytes(matrix); }
  void pack(std::span<const std::byte> rows, int64_t first_row, const Matrix& matrix) override {
    inner_.pack(rows, first_row, matrix);
  }
  void pack(const Nf4Matrix& values, const Matrix& matrix) override { inner_.pack(values, matrix); }

 private:
  struct Event {
    const ProfileLine* line;
    double start;
    double seconds;
    bool is_phase;
  };

  void add_time(ProfileLine& line, double start, bool is_phase);

  Backend& inner_;
  double peak_;
  Stopwatch clock_;
  std::map<std::string, ProfileLine, std::less<>> phases_;
  std::vector<ProfileLine> kernels_;  // by the operation's index
  ProfileLine* phase_ = nullptr;
  double phase_start_ = 0;
  std::vector<Event> events_;
};

}  // namespace burnish
