#pragma once

#include <unordered_map>

#include "image/tile_queue.h"
#include "model/pass.h"
#include "model/vision/feature_cache.h"
#include "model/vision/spec.h"

namespace burnish {

// A model's tower in the device's memory, and the way by which a job's images come to it.
class Vision {
 public:
  // A dry run only takes the room, and can do without a checkpoint.
  Vision(Device& device, const ModelSpec& model, const Checkpoint* checkpoint, int threads = 1);

  // How many pictures are decoded at once, beside the one that is in use.
  static int64_t pictures_ahead(int threads) { return std::clamp(threads / 2, 1, 4); }

  // Has the images decoded ahead of their turn, unless their features are cached.
  void expect(std::span<const PlacedImage> images, const Model& model);
  // Null where the model's adapter changes the tower, or nothing is kept.
  FeatureCache* cache_for(const Model& model);
  // A row of the table of positions. It is read when it is first used, since most of Gemma 4's never are.
  std::span<const float> position_row(int64_t row);

  std::shared_ptr<const VisionSpec> spec;
  std::vector<LayerWeights> stages;
  std::vector<RopeTable> ropes;
  Tensor ones;  // as wide as the tower

  ImageDemand demand;
  TileQueue tiles;
  std::optional<FeatureCache> cache;

 private:
  std::optional<StoredTensor> positions_;
  std::unordered_map<int64_t, std::vector<float>> position_rows_;
};

}  // namespace burnish
