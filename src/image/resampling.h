#pragma once

#include "image/pixels.h"

namespace burnish {

// With Pillow's numbers, which a processor's `resample` uses.
enum class Resampling { kLanczos = 1, kBilinear = 2, kBicubic = 3 };

// The same bytes as Pillow's resize gives.
Pixels resize(const Pixels& pixels, ImageSize size, Resampling filter);

}  // namespace burnish
