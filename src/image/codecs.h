#pragma once

#include <string>
#include <string_view>

#include "image/pixels.h"

namespace burnish {

inline constexpr int64_t kMostPixels = int64_t{1} << 26;  // 8,192 x 8,192

// A PNG, JPEG or WebP file as a viewer shows it: upright, and over white where it is transparent. Of an
// animation, the first frame. A fault is an InputError, and too many pixels are refused from the header.
Pixels decode_image(std::string_view file);

std::string encode_jpeg(const Pixels& pixels);

}  // namespace burnish
