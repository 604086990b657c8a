#include "model/vision/pass_images.h"

#include <algorithm>

#include "model/vision/tower.h"

namespace burnish {
namespace {

bool are_finite_features(std::span<const std::byte> bytes, DType type) {
  float piece[1024];
  for (size_t count = 0; !bytes.empty(); bytes = bytes.subspan(count * size_of(type))) {
    count = std::min(std::size(piece), bytes.size() / size_of(type));
    widen(type, bytes.data(), {piece, count});
    if (!std::all_of(piece, piece + count, [](float value) { return std::isfinite(value); })) return false;
  }
  return true;
}

}  // namespace

PassImages::PassImages(const Pass& pass, Keep keep)
    : pass_(pass),
      keep_(keep),
      vision_(pass.model.weights.vision),
      width_(pass.model.spec.hidden),
      images_(pass.batch.images) {
  if (pass.device.is_dry_run() && vision_ != nullptr && vision_->demand)
    images_ = {{.run = {.rows = 1, .columns = static_cast<int32_t>(vision_->demand.tile_tokens)}}};
  if (images_.empty()) return;
  if (vision_ == nullptr) throw std::logic_error("the job has images, and did not plan for them");
  pixels_.resize(images_.size());
  const int64_t layers = std::ssize(vision_->spec->projectors) - 1;
  if (layers == 0) return;
  deep_ = pass.device.tensor(pass.batch.tokens.rows, layers * width_);
  pass.device.run(op::Zero{deep_});
}

bool PassImages::are_trained() const {
  return keep_ != Keep::kNothing && !images_.empty() && pass_.model.adapter->tunes_tower();
}

Tensor PassImages::make_features(const PlacedImage& image) const {
  return pass_.device.tensor(image.run.tokens(), width_ + deep_.columns);
}

void PassImages::run_tower(size_t image, const Tensor& features) {
  const ImageRun& run = images_[image].run;
  const TileQueue::Tiles tiles = run.picture ? vision_->tiles.take(run.picture) : nullptr;
  if (are_trained()) pixels_[image] = tiles;
  const auto scope = pass_.device.scope();
  const Tower forward(pass_, run, images_[image].example, tiles ? &(*tiles)[run.tile] : nullptr,
                      Keep::kNothing, features);
}

// In bf16 the features are rounded, which halves their files. A tuned tower's are too, so that it starts
// equal to the frozen one.
void PassImages::find_features(size_t image, const Tensor& features) {
  Device& device = pass_.device;
  const ImageRun& run = images_[image].run;
  const bool rounds = device.operand_type() == DType::kBf16;
  const Tensor stored = rounds ? device.operand(features.rows, features.columns) : features;
  FeatureCache* cache = vision_->cache_for(pass_.model);
  std::vector<std::byte> bytes(cache != nullptr ? stored.bytes() : 0);
  if (cache != nullptr && cache->load(run, bytes)) {
    device.upload(bytes, stored);
  } else {
    run_tower(image, features);
    if (rounds) device.run(op::Copy{features, stored});
    if (cache != nullptr && cache->takes_more()) {
      device.backend().download(stored, bytes);
      if (are_finite_features(bytes, stored.type)) cache->save(run, bytes);
    }
  }
  if (rounds) device.run(op::Copy{stored, features});
}

void PassImages::embed(const Tensor& x) {
  Device& device = pass_.device;
  if (!images_.empty() && !device.is_dry_run()) vision_->expect(images_, pass_.model);
  for (size_t i = 0; i < images_.size(); ++i) {
    const auto scope = device.scope();
    const PlacedImage& image = images_[i];
    const Tensor features = make_features(image);
    find_features(i, features);
    const Tensor own = features.slice_rows(image.skipped, image.count);
    device.run(op::Copy{own.slice_columns(0, width_), x.slice_rows(image.row, image.count)});
    if (deep_)
      device.run(
          op::Copy{own.slice_columns(width_, deep_.columns), deep_.slice_rows(image.row, image.count)});
  }
}

void PassImages::add_after(size_t layer, const Tensor& y) const {
  if (reaches(layer)) pass_.device.run(op::Scale{deep_of(layer), 1, y, y});
}

void PassImages::note_gradient(size_t layer, const Tensor& dy) const {
  if (reaches(layer) && are_trained()) pass_.device.run(op::Copy{dy, deep_of(layer)});
}

// Every part of a layer has the same dx, so only the first adds to the tower's gradient.
void PassImages::backward(const Tensor& dx) const {
  Device& device = pass_.device;
  for (size_t i = 0; i < images_.size(); ++i) {
    const PlacedImage& image = images_[i];
    const Tensor own = dx.slice_rows(image.row, image.count);
    if (are_trained() && pass_.model.ranks().part() == 0) {
      const auto scope = device.scope();
      const Tensor features = make_features(image);
      const Tower tower(pass_, image.run, image.example,
                        pixels_[i] ? &(*pixels_[i])[image.run.tile] : nullptr, keep_, features);
      device.run(op::Copy{own, features.slice_columns(0, width_)});
      if (deep_)
        device.run(op::Copy{deep_.slice_rows(image.row, image.count),
                            features.slice_columns(width_, deep_.columns)});
      tower.backward(features);
    }
    device.run(op::Zero{own});
  }
}

}  // namespace burnish
