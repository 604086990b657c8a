// tiles MODEL IMAGE...: prints a line of JSON for each image, with the values of its tiles as the tower gets
// them.

#include <iostream>

#include "base/error.h"
#include "loading/model_files.h"

namespace burnish {
namespace {

Json values_of(const Pixels& tile, const ImageProcessor& processor) {
  std::vector<float> values;
  for (const uint8_t byte : tile.values) {
    const size_t channel = values.size() % Pixels::kChannels;
    values.push_back(byte * processor.scales[channel] + processor.offsets[channel]);
  }
  return {{"shape", {tile.size.height, tile.size.width, Pixels::kChannels}}, {"values", values}};
}

void print_tiles(const std::string& name, std::span<char*> images) {
  const ModelSource source{.name = name};
  Repository model = open_model(source, {});
  const auto store =
      std::make_shared<PictureStore>(load_text_files(source, model, {})->images.processor.value());
  for (const char* image : images) {
    Json tiles = Json::array();
    for (const Pixels& tile : store->add_file(image).tiles())
      tiles.push_back(values_of(tile, store->processor()));
    std::cout << tiles << '\n';
  }
}

}  // namespace
}  // namespace burnish

int main(int argc, char** argv) {
  try {
    if (argc < 3) throw burnish::InputError("usage: tiles MODEL IMAGE...");
    burnish::print_tiles(argv[1], {argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
