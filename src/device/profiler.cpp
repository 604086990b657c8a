#include "device/profiler.h"

#include <fmt/format.h>

#include <algorithm>

#include "device/batch.h"
#include "device/device.h"

namespace burnish {
namespace {

constexpr std::array kOperationNames = {"Zero",
                                        "Copy",
                                        "Scale",
                                        "CopyHeads",
                                        "Embed",
                                        "GatherRows",
                                        "ScatterRows",
                                        "Clamp",
                                        "SwapColumns",
                                        "ScaleColumns",
                                        "SumRows",
                                        "Matmul",
                                        "MatmulBackward",
                                        "Product",
                                        "ProductGroup",
                                        "LoraMatmul",
                                        "LoraMatmulBackward",
                                        "Norm",
                                        "NormBackward",
                                        "RotaryAngles",
                                        "Rotate",
                                        "RotateBackward",
                                        "Gate",
                                        "GateBackward",
                                        "Dropout",
                                        "AddNoise",
                                        "Attend",
                                        "AttendBackward",
                                        "AddSinks",
                                        "AppendKv",
                                        "Convolve",
                                        "ConvolveBackward",
                                        "DeltaRule",
                                        "DeltaRuleDecode",
                                        "DeltaRuleBackward",
                                        "Route",
                                        "RouteBackward",
                                        "Dispatch",
                                        "Combine",
                                        "ExpertMatmul",
                                        "ExpertMatmulBackward",
                                        "ExpertLower",
                                        "ExpertGradient",
                                        "WeightedGate",
                                        "WeightedGateBackward",
                                        "LogSoftmaxGather",
                                        "LogSoftmaxBackward",
                                        "Divergence",
                                        "DivergenceBackward",
                                        "PolicyGradient",
                                        "Sample",
                                        "SumOfSquares",
                                        "AdamW",
                                        "AdamW8"};
static_assert(kOperationNames.size() == std::variant_size_v<Operation>);

struct FlopCounter {
  Backend& backend;

  double operator()(const op::Matmul& op) const {
    double weights = 0;
    for (const op::MatmulPart& part : op.parts)
      weights += part.weight.rows * part.weight.columns + part.up.size();
    return 2 * weights * op.x.rows;
  }
  double operator()(const op::MatmulBackward& op) const {
    return 2.0 * op.dx.size() * (op.dy.columns + op.down.rows);
  }
  double operator()(const op::ProductGroup& op) const {
    double flops = 0;
    for (const op::Product& product : op.products) flops += (*this)(product);
    return flops;
  }
  double operator()(const op::Product& op) const {
    return 2.0 * op.y.size() * (op.transpose_a ? op.a.rows : op.a.columns);
  }
  double operator()(const op::Attend& op) const { return 4 * attended(op.in); }
  double operator()(const op::AttendBackward& op) const { return 8 * attended(op.in); }
  // By the recurrence, whose three products with the state are the least that any form needs.
  double operator()(const op::DeltaRule& op) const { return 6.0 * op.y.size() * op.in.key_size; }
  double operator()(const op::DeltaRuleDecode& op) const { return 6.0 * op.y.size() * op.in.key_size; }
  double operator()(const op::DeltaRuleBackward& op) const { return 12.0 * op.dy.size() * op.in.key_size; }
  double operator()(const op::ExpertMatmul& op) const {
    return 2.0 * op.y.size() * (op.x.columns + op.low.columns);
  }
  double operator()(const op::ExpertMatmulBackward& op) const {
    return 2.0 * op.dx.size() * (op.dy.columns + op.d_low.columns);
  }
  double operator()(const op::ExpertLower& op) const { return 2.0 * op.low.size() * op.x.columns; }
  double operator()(const op::ExpertGradient& op) const { return 2.0 * op.low.size() * op.x.columns; }
  double operator()(const auto& /*op*/) const { return 0; }

  // The elements of each query, times the keys that it sees.
  double attended(const op::AttentionInputs& in) const {
    std::vector<Segment> segments(in.segments.rows);
    backend.download(in.segments, std::as_writable_bytes(std::span(segments)));
    double pairs = 0;
    for (const Segment& segment : segments) {
      for (int64_t seen = segment.first_position + 1; seen <= segment.first_position + segment.length; ++seen)
        pairs += in.window > 0 ? std::min(seen, in.window) : seen;
    }
    return pairs * in.queries.columns;
  }
};

// The fastest of a few square products, on numbers that are not zeros, which a GPU would multiply faster.
double measure_peak(Backend& backend) {
  constexpr int kTries = 12;
  const int64_t size = std::min<int64_t>(backend.saturating_tokens(), 4096);
  std::vector<uint16_t> rows(Backend::kPackRows * size);
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i] = to_bf16(Random(0, Random::Stream::kData).uniform(i) / 8 - 0.0625F);
  double fastest = INFINITY;
  const auto work = [&](Device& device) {
    const op::MatmulPart part{device.matrix({.rows = size, .columns = size})};
    for (int64_t row = 0; row < size && !device.is_dry_run(); row += Backend::kPackRows)
      backend.pack(std::as_bytes(std::span(rows)), row, part.weight);
    const Tensor wide = device.tensor(size, size);
    const Tensor x = device.operand(size, size);
    device.run(op::Embed{part.weight, device.copy_of(std::vector<TokenId>(size)), 1, wide});
    device.run(op::Copy{wide, x});
    const Tensor y{wide.address, x.type, size, size, size};
    for (int i = 0; i < kTries && !device.is_dry_run(); ++i) {
      backend.wait();
      const Stopwatch watch;
      device.run(op::Matmul{.x = x, .parts = {&part, 1}, .y = y});
      backend.wait();
      fastest = std::min(fastest, watch.seconds());
    }
  };
  Device device(backend, dry_run(backend, work).total());
  work(device);
  return 2.0 * size * size * size / fastest;
}

void sort_by_time(std::vector<ProfileLine>& lines) {
  std::erase_if(lines, [](const ProfileLine& line) { return line.calls == 0; });
  std::ranges::sort(lines, std::greater(), &ProfileLine::seconds);
}

}  // namespace

Profiler::Profiler(Backend& inner) : inner_(inner), peak_(measure_peak(inner)) {
  for (const char* operation : kOperationNames) kernels_.push_back({operation});
  events_.reserve(kTraceBytes / sizeof(Event));
}

void Profiler::add_time(ProfileLine& line, double start, bool is_phase) {
  constexpr size_t kRoomForPhases = 8192;
  const double seconds = clock_.seconds() - start;
  line.seconds += seconds;
  ++line.calls;
  if (events_.size() + (is_phase ? 0 : kRoomForPhases) < events_.capacity())
    events_.push_back({&line, start, seconds, is_phase});
}

// Only what is inside a phase counts.
void Profiler::run(const Operation& operation) {
  if (phase_ == nullptr) return inner_.run(operation);
  double flops = 0;
  visit_steps(operation, [&](const auto& step) { flops += FlopCounter{inner_}(step); });
  kernels_[operation.index()].flops += flops;
  phase_->flops += flops;
  const double start = clock_.seconds();
  inner_.run(operation);
  inner_.wait();
  add_time(kernels_[operation.index()], start, false);
}

void Profiler::begin_phase(std::string_view name) {
  if (phase_ != nullptr) add_time(*phase_, phase_start_, true);
  phase_ = name.empty()
               ? nullptr
               : &phases_.try_emplace(std::string(name), ProfileLine{std::string(name)}).first->second;
  phase_start_ = clock_.seconds();
}

Profile Profiler::finish() {
  begin_phase("");
  Profile profile{peak_, {}, kernels_};
  for (const auto& entry : phases_) profile.phases.push_back(entry.second);
  sort_by_time(profile.phases);
  sort_by_time(profile.kernels);
  return profile;
}

void Profiler::write_trace(const fs::path& path) const {
  AtomicFile file(path);
  std::string text =
      R"({"traceEvents":[{"ph":"M","pid":1,"tid":1,"name":"thread_name","args":{"name":"Phases"}},)"
      R"({"ph":"M","pid":1,"tid":2,"name":"thread_name","args":{"name":"Kernels"}})";
  for (const Event& event : events_) {
    // In whole microseconds, rounded alike at both ends, so that neighbours never overlap.
    const auto start = static_cast<int64_t>(event.start * 1e6);
    const auto end = static_cast<int64_t>((event.start + event.seconds) * 1e6);
    text += fmt::format(",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":{},\"name\":\"{}\",\"ts\":{},\"dur\":{}}}",
                        event.is_phase ? 1 : 2, event.line->name, start, end - start);
    if (text.size() > 1 << 16) file.write(std::exchange(text, {}));
  }
  file.write(text + "]}\n");
  file.commit();
}

}  // namespace burnish
