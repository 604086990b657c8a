#pragma once

#include "device/device.h"
#include "model/spec.h"

namespace burnish {

// RoPE's cosines and sines for a batch's tokens. The two are usually one tensor.
struct RopeAngles {
  Tensor queries;
  Tensor keys;
};

// A RopeSpec's frequencies, in the device's memory.
class RopeTable {
 public:
  RopeTable(Device& device, const RopeSpec& rope);

  // In the current arena scope.
  RopeAngles angles(Device& device, const Tensor& origins) const;

 private:
  RopeSpec rope_;
  Tensor frequencies_;  // as op::RotaryAngles takes them
  Tensor axes_;
};

}  // namespace burnish
