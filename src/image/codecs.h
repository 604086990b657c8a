#pragma once

#include <string>
#include <string_view>

#include "image/pixels.h"

namespace burnish {

inline constexpr int64_t kMostPixels = int64_t{1} << 26;  // 8,192 x 8,192

// Of an image that is sent to a running model, whose plan cannot know it.
inline constexpr int64_t kMostSentPixels = int64_t{1} << 24;  // 4,096 x 4,096

// A PNG, JPEG or WebP file as a viewer shows it: upright, and over white where it is transparent. Of an
// animation, the first frame. A fault is an InputError, and too many pixels are refused from the header.
Pixels decode_image(std::string_view file, int64_t most_pixels = kMostPixels);

bool has_image_signature(std::string_view file);

std::string encode_jpeg(const Pixels& pixels);

}  // namespace burnish
