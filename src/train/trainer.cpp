#include "train/trainer.h"

#include <fmt/format.h>

#include <cmath>

#include "base/stopwatch.h"
#include "model/decoder.h"
#include "model/vision/vision.h"
#include "train/fault_finder.h"

namespace burnish {
namespace {

constexpr const char* kOptimizerFile = "optimizer.safetensors";

}  // namespace

Trainer::Trainer(Device& device, const Model& model, Objective& objective, const TrainerOptions& options)
    : device_(device),
      model_(model),
      objective_(objective),
      options_(options),
      optimizer_(device, model.trained(), options.optimizer),
      balance_(device, model, options.balance_weight) {
  if (options.plan.spill)
    spill_ = device.tensor_on_host(std::ssize(model.spec.layers) * options.plan.tokens, model.spec.hidden);
}

Pass Trainer::make_pass(const Batch& batch, bool counts_routes) const {
  return {.device = device_,
          .model = model_,
          .batch = model_.upload(device_, batch),
          .dropout = Random(options_.seed, Random::Stream::kDropout).fork(steps_done_),
          .noise_alpha = static_cast<float>(options_.noise_alpha),
          .gradient = optimizer_.gradient(),
          .temperature = objective_.temperature(),
          .mlp_tile = plan().mlp_tile,
          .spill = spill_,
          .routers = balance_.tally_for(batch, counts_routes)};
}

// With `micro_batches`, the batch is one of so many, and its own forward pass counts its routes.
double Trainer::run_pass(const Batch& batch, size_t part, std::optional<int64_t> micro_batches) {
  const auto scope = device_.scope();
  device_.begin_phase("forward");
  const Pass pass = make_pass(batch, micro_batches.has_value());
  if (micro_batches) balance_.start_micro_batch();
  const Decoder decoder(pass, plan().recompute ? Keep::kLayerInputs : Keep::kEverything);
  device_.begin_phase("head");
  if (objective_.needs_preview(part)) {
    const auto of_preview = device_.scope();
    objective_.preview(
        part, device_.download(score_targets(pass, decoder.output(), plan().head_chunk, nullptr).log_probs));
  }
  const Coefficients coefficients = objective_.coefficients(pass, part);
  const TargetScores scores = score_targets(pass, decoder.output(), plan().head_chunk, coefficients);
  const double of_balance = micro_batches ? balance_.settle(*micro_batches, pass.gradient.scale) : 0;
  device_.begin_phase("backward");
  decoder.backward(decoder.output());
  return objective_.loss(batch, part, device_.download(scores.log_probs)) + of_balance;
}

// The balance's gradient needs the routes of the whole micro-batch. If that takes several passes, they run
// forward once more, first.
double Trainer::run_micro_batch(const Step& step, size_t first, size_t end,
                                const TrainerCallbacks& callbacks) {
  const auto stop_if_cancelled = [&] {
    if (!callbacks.cancelled || !callbacks.cancelled()) return;
    optimizer_.discard_gradient();
    throw Cancelled();
  };
  const bool counts_first = balance_.has_loss() && end - first > 1;
  double loss = 0;
  if (counts_first) {
    device_.begin_phase("routing");
    balance_.start_micro_batch();
    for (size_t part = first; part < end; ++part) {
      stop_if_cancelled();
      const auto scope = device_.scope();
      const Pass pass = make_pass(step.batches[part], true);
      const Decoder counting(pass, Keep::kNothing);
    }
    loss = balance_.settle(step.micro_batches, optimizer_.gradient().scale);
  }
  for (size_t part = first; part < end; ++part) {
    stop_if_cancelled();
    loss +=
        run_pass(step.batches[part], part, counts_first ? std::nullopt : std::optional(step.micro_batches));
  }
  return loss;
}

void Trainer::rehearse(const Batch& batch) {
  accumulate(batch);
  if (!device_.may_overflow()) return;
  const auto wide = device_.widen();
  accumulate(batch);
}

// Each target was weighted for the whole step, so shares simply add: those of other rows, and of other parts
// of a layer. Ranks that hold the same values then have the same gradient, and make the same update.
void Trainer::sum_over_ranks(const Step& step, double loss, StepMetrics& metrics) {
  int64_t targets = 0;
  int64_t images = 0;
  for (const Batch& batch : step.batches) {
    targets += std::ssize(batch.targets.rows);
    images += std::ssize(batch.images);
  }
  if (model_.ranks().is_linked()) device_.begin_phase("other ranks");
  metrics.loss = 0;
  metrics.trained_tokens = 0;
  for (const Json& share : model_.pool({loss, targets, images})) {
    metrics.loss += share[0].get<double>();
    metrics.trained_tokens += share[1].get<int64_t>();
    metrics.has_images = metrics.has_images || share[2] > 0;
  }
  model_.trained().sum_gradient(optimizer_.gradient().values);
}

void Trainer::run_passes(const Step& step, StepMetrics& metrics, const TrainerCallbacks& callbacks) {
  double loss = 0;
  balance_.start_step();
  const std::vector<size_t> ends =
      balance_.has_loss() ? step.micro_batch_ends : std::vector{step.batches.size()};
  for (size_t first = 0; const size_t end : ends)
    loss += run_micro_batch(step, std::exchange(first, end), end, callbacks);
  sum_over_ranks(step, loss, metrics);
  device_.begin_phase("optimizer");
  metrics.gradient_norm = optimizer_.gradient_norm();
}

// fp16 skips no step. A gradient that overflowed is found again at a lower scale; and if that is no cure, or
// an activation overflowed, then in fp32.
void Trainer::find_gradient(const Step& step, StepMetrics& metrics, const TrainerCallbacks& callbacks) {
  const float scale = optimizer_.gradient().scale;
  const auto run_again = [&] {
    optimizer_.discard_gradient();
    run_passes(step, metrics, callbacks);
  };
  run_passes(step, metrics, callbacks);
  while (std::isfinite(metrics.loss) && !metrics.is_finite() && optimizer_.lower_gradient_scale())
    run_again();
  if (metrics.is_finite() || !device_.may_overflow()) return;
  optimizer_.set_gradient_scale(scale);  // it was not the cause
  const auto wide = device_.widen();
  run_again();
  if (metrics.is_finite() && !std::exchange(has_widened_, true)) {
    callbacks.log.info("Step {} passed fp16's range, and was done again in fp32. So will any other that does",
                       metrics.step);
  }
}

// So that decoding runs ahead of the passes, and on into the next step.
void Trainer::expect_images(const Step& step) {
  Vision* vision = model_.weights.vision;
  if (vision == nullptr || !vision->demand) return;
  const auto expect = [&](const Step& coming) {
    for (const Batch& batch : coming.batches) vision->expect(batch.images, model_);
  };
  expect(step);
  if (objective_.knows_steps_ahead() && steps_done_ + 1 < options_.schedule.steps)
    expect(objective_.step(steps_done_ + 1, options_.plan));
}

void Trainer::run(const TrainerCallbacks& callbacks) {
  while (steps_done_ < options_.schedule.steps) {
    const Stopwatch watch;
    device_.begin_phase("batching");
    const Step step = objective_.step(steps_done_, options_.plan);
    expect_images(step);
    StepMetrics metrics{
        .step = steps_done_ + 1, .learning_rate = options_.schedule.rate(steps_done_), .tokens = step.tokens};
    find_gradient(step, metrics, callbacks);
    if (!metrics.is_finite()) skip_update(step, metrics, callbacks.log);
    // The last wait for other ranks, which may throw, comes before anything that a checkpoint holds changes.
    const Json of_experts = balance_.finish_step();
    metrics.others = objective_.finish_step();
    metrics.others.update(of_experts);
    if (metrics.is_finite()) {
      optimizer_.update(metrics.learning_rate, metrics.gradient_norm, metrics.has_images);
      skipped_in_a_row_ = 0;
    }
    ++steps_done_;
    metrics.seconds = watch.seconds();
    device_.begin_phase("");
    if (callbacks.on_step) callbacks.on_step(metrics);
  }
}

// One bad step may be a bad row. Several in a row, or all there are, mean that nothing will be learned.
void Trainer::skip_update(const Step& step, const StepMetrics& metrics, const Log& log) {
  constexpr int64_t kMostInARow = 3;
  const auto wide = device_.widen();  // or an overflow could pass for the fault
  const std::string evidence = fmt::format(
      "step {} has loss {:.4g} and gradient norm {:.4g}, {}", metrics.step, metrics.loss,
      metrics.gradient_norm, find_fault(device_, model_, objective_, step, plan(), optimizer_.gradient()));
  optimizer_.discard_gradient();
  const std::string remedy =
      fmt::format("{}{}",
                  ++skipped_in_a_row_ == metrics.step
                      ? "No update has been made yet, so check those rows, and the model's weights for NaN"
                      : phrase("Lower @optimizer.learning_rate"),
                  device_.backend().operand_type() == DType::kF16 ? ", or try precision=fp32" : "");
  if (skipped_in_a_row_ >= std::min(kMostInARow, options_.schedule.steps))
    throw Diverged("{}, and training cannot go on. {}", evidence, remedy);
  log.warn("{}. Its update is skipped. {}", evidence, remedy);
}

Json Trainer::save(const fs::path& folder) const {
  return {{"steps_done", steps_done_},
          {"skipped_in_a_row", skipped_in_a_row_},
          {"optimizer", optimizer_.save(folder / kOptimizerFile)},
          {"objective", objective_.state()}};
}

void Trainer::restore(const fs::path& folder, const Json& state) {
  steps_done_ = state.at("steps_done");
  skipped_in_a_row_ = state.at("skipped_in_a_row");
  optimizer_.restore(folder / kOptimizerFile, state.at("optimizer"));
  objective_.restore(state.at("objective"));
}

}  // namespace burnish
