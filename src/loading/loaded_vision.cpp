// LoadedModel's part for images: what a job expects, and the tower.

#include "data/loading.h"
#include "loading/loaded_model.h"

namespace burnish {

std::string LoadedModel::why_no_images() const try {
  if (!spec_.vision) return spec_.why_blind;
  if (text_ && !text_->images.processor) return text_->images.why_none;
  if (checkpoint_) checkpoint_->tower();
  if (!adapter_spec_ || adapter_spec_->unread_of_tower.empty()) return "";
  return fmt::format(
      "the adapter's {} is no LoRA on a projection of the tower, so images would miss it. Merge the adapter "
      "in PEFT",
      adapter_spec_->unread_of_tower);
} catch (const InputError& error) {
  return error.what();
}

void LoadedModel::expect_images(const ImageDemand& demand, const DataOptions* data) {
  if (!demand) return;
  if (!takes_images()) throw InputError("{}", why_no_images());
  image_demand_.add(demand);
  if (data != nullptr)
    feature_cache_ = {data->cache_folder ? std::optional(*data->cache_folder / "images") : std::nullopt,
                      data->image_cache_bytes};
  if (teacher_ == nullptr) return;
  const auto processor_of = [&](const LoadedModel& model) -> std::optional<ImageProcessor> {
    if (!model.text_->images.processor) return std::nullopt;
    return model.text_->images.processor->bounded(data->max_image_tokens);
  };
  if (data != nullptr && text_ && teacher_->text_ && processor_of(*teacher_) != processor_of(*this))
    throw InputError(
        "the teacher does not take images as the student does. Use one of the same family, and the "
        "@data.max_image_tokens that it was tuned with");
  teacher_->expect_images(demand, data);
}

void LoadedModel::expect_any_images(const DataOptions& shaping, int64_t most_tokens) {
  if (!takes_images()) throw InputError("{}", why_no_images());
  const ImageProcessor processor =
      (text_ ? *text_->images.processor : read_image_processor(*spec_.vision, {Json::object(), ""}))
          .bounded(shaping.max_image_tokens);
  ImageDemand demand;
  demand.add(processor, {1, kMostSentPixels}, processor.largest_tiling());
  demand.tile_tokens = std::min(demand.tile_tokens, most_tokens);
  demand.image_tokens = std::min(demand.image_tokens, most_tokens);
  expect_images(demand);
}

void LoadedModel::expect_images_of(const DataSources& sources) {
  for (const DataOptions& source : sources) {
    if (begins_with_images(source, callbacks_.for_data())) expect_any_images(source, source.max_length);
  }
}

void LoadedModel::forget_images() {
  image_demand_ = {};
  feature_cache_ = {};
  if (teacher_ != nullptr) teacher_->forget_images();
}

// Pictures that are being decoded, the rows of the table of positions, a tile's features on the way to or
// from the disk, and the pixels that a trained tower needs again.
uint64_t LoadedModel::image_bytes_on_host(int64_t pass_tokens) const {
  constexpr int64_t kPieceBytes = 4 << 20;
  if (!image_demand_) return 0;
  const VisionSpec& vision = *spec_.vision;
  const int64_t side = vision.positions.side;
  const int64_t position_rows = vision.positions.kind == PositionSpec::Kind::kByAxis
                                    ? std::min(side, image_demand_.tile_tokens * vision.merge)
                                    : side * side;
  const int64_t features = feature_cache_.most_bytes > 0
                               ? image_demand_.tile_tokens * std::ssize(vision.projectors) * spec_.hidden
                               : 0;
  const bool is_tuned = adapter_spec_ && adapter_spec_->tunes_tower();
  const int64_t token_side = int64_t{vision.patches.size} * vision.merge;
  return (Vision::pictures_ahead(threads()) + 1) * image_demand_.decoding_bytes + kPieceBytes +
         (position_rows * vision.blocks.hidden + features) * sizeof(float) +
         (is_tuned ? pass_tokens * token_side * token_side * Pixels::kChannels : 0) +
         (teacher_ != nullptr ? teacher_->image_bytes_on_host(0) : 0);
}

void LoadedModel::load_vision() {
  if (image_demand_ && !vision_) {
    const MemoryTally needed =
        dry_run(*backend_, [&](Device& device) { const Vision counted(device, spec_, &*checkpoint_); });
    vision_memory_ = std::make_unique<Device>(*backend_, needed.total());
    vision_ = std::make_unique<Vision>(*vision_memory_, spec_, &*checkpoint_, threads());
  }
  weights_->vision = vision_.get();
  if (!vision_) return;
  vision_->demand = image_demand_;
  if (feature_cache_.most_bytes == 0) vision_->cache.reset();
  if (feature_cache_.most_bytes == 0 || (vision_->cache && vision_->cache->options() == feature_cache_))
    return;
  const Json recipe = {identity(), backend_->is_gpu(), backend_->precision()};
  vision_->cache.emplace(feature_cache_, dump_json(recipe), callbacks_.log);
}

}  // namespace burnish
