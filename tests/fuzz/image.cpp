// The input is an image's file, its EXIF data, or a data: URL. The libraries decode; the rest is ours.

#include "fuzz.h"
#include "image/codecs.h"
#include "image/data_url.h"
#include "image/orientation.h"

void burnish::fuzz::try_input(std::string_view input) {
  const int orientation = orientation_in(input);
  require(orientation >= 1 && orientation <= 8, "an orientation is one of eight");
  require(bytes_of_data_url(to_data_url("image/png", input)) == input, "a data: URL keeps its bytes");
  const Pixels pixels = decode_image(is_data_url(input) ? bytes_of_data_url(input) : input);
  require(pixels.size.area() > 0 && std::ssize(pixels.values) == pixels.size.area() * Pixels::kChannels,
          "an image has all its pixels");
}
