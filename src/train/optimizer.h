#pragma once

#include <optional>

#include "base/files.h"
#include "base/json.h"
#include "model/adapter/parameter_set.h"

namespace burnish {

struct OptimizerOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  std::optional<double> max_gradient_norm = 1;
  double embedding_share = 1;  // of the learning rate, for the embedding and the head
  bool eight_bits = false;     // for each moment
};

// AdamW over a ParameterSet, which must outlive it.
class Optimizer {
 public:
  Optimizer(Device& device, const ParameterSet& parameters, const OptimizerOptions& options);

  // It is zero after each update. Its scale is 1, unless operands are fp16.
  const Gradient& gradient() const { return gradient_; }
  // Lowers the scale, after a gradient that was not finite. False if it is 1 already, and so not the cause.
  bool lower_gradient_scale();
  void set_gradient_scale(float scale) { gradient_.scale = scale; }
  // Without the scale.
  double gradient_norm() const;

  // Clips by `norm`, the gradient's, and updates the parameters. A step without images leaves the tower and
  // its moments alone, as PyTorch does a weight that has no gradient.
  void update(double learning_rate, double norm, bool has_images);
  void discard_gradient() { device_.run(op::Zero{gradient_.values}); }

  // Writes the moments to `file`, and returns the rest of the state.
  Json save(const fs::path& file) const;
  void restore(const fs::path& file, const Json& state);

 private:
  // A tensor of a checkpoint, and this rank's part of it. See ParameterSet::upload.
  struct Moment {
    std::string name;
    Tensor flat;
    DType stored_type;
    int64_t stored_size;
    int64_t grain = 1;
  };

  std::vector<Moment> moments() const;
  void update_places(op::AdamW adam, int64_t first, int64_t count);

  Device& device_;
  OptimizerOptions options_;
  float highest_scale_;
  Gradient gradient_;
  Tensor first_moment_;
  Tensor second_moment_;
  Tensor moment_scales_;  // with eight bits
  int64_t updates_ = 0;
  int64_t tower_updates_ = 0;
};

}  // namespace burnish
