#pragma once

// Cameras store pixels as the sensor lay, and say in an EXIF tag how to turn them.

#include <string_view>

#include "image/pixels.h"

namespace burnish {

inline constexpr std::string_view kExifHeader{"Exif\0\0", 6};

// From 1, which is upright, to 8. Damaged EXIF data says nothing, as in viewers.
int orientation_in(std::string_view exif);

Pixels upright(Pixels stored, int orientation);

}  // namespace burnish
