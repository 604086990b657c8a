#include "model/vision/feature_cache.h"

#include <zlib.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "formats/byte_reader.h"
#include "hub/digest.h"
#include "image/picture.h"

namespace burnish {
namespace {

constexpr std::string_view kTowerCodeDigest =
#include "code_digest.inc"
    ;
constexpr std::string_view kFeaturesExtension = ".features";

// A file is the features, and then this.
std::string checksum_of(std::span<const std::byte> features) {
  return fixed_width_bytes<uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(features.data()), features.size()));
}

}  // namespace

FeatureCache::FeatureCache(FeatureCacheOptions options, std::string recipe, Log log)
    : options_(std::move(options)),
      recipe_(sha256_hex(std::move(recipe) += kTowerCodeDigest)),
      log_(std::move(log)),
      folder_(options_.folder ? *options_.folder : scratch_.emplace().path()) {}

fs::path FeatureCache::path_of(const ImageRun& run) const {
  const ImageProcessor& processor = run.picture->processor();
  const Picture::Facts& facts = run.picture->facts;
  const auto& [first, second, rows, columns] = facts.tiling;
  const Json name = {recipe_,          facts.key,        facts.bytes,      run.tile, first.height,
                     first.width,      second.height,    second.width,     rows,     columns,
                     processor.filter, processor.scales, processor.offsets};
  return folder_ / (sha256_hex(dump_json(name)) += kFeaturesExtension);
}

bool FeatureCache::load(const ImageRun& run, std::span<std::byte> features) const try {
  const InputFile file(path_of(run));
  file.read(0, features);
  if (file.read(features.size(), sizeof(uint32_t)) != checksum_of(features)) return false;
  std::error_code ignored;
  fs::last_write_time(file.path(), fs::file_time_type::clock::now(), ignored);
  return true;
} catch (const InputError&) {
  return false;
}

// It leaves half of what the disk has free, since checkpoints need that more.
void FeatureCache::take_stock() {
  constexpr uint64_t kStocksPerBound = 32;
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  stale_.clear();
  used_bytes_ = 0;
  for (fs::directory_iterator entry(folder_, ignored), end; entry != end; entry.increment(ignored)) {
    if (entry->path().filename().string().find(kFeaturesExtension) != kSha256Digits) continue;
    const Stale file{entry->last_write_time(ignored), entry->path(), entry->file_size(ignored)};
    if (ignored) continue;
    used_bytes_ += file.bytes;
    if (file.used < start_) stale_.push_back(file);
  }
  std::ranges::sort(stale_, {}, &Stale::used);
  bound_ = std::min(options_.most_bytes, (used_bytes_ + fs::space(folder_, ignored).available) / 2);
  bytes_until_stock_ = bound_ / kStocksPerBound;
}

bool FeatureCache::make_room(uint64_t bytes) {
  if (bytes > bytes_until_stock_) take_stock();
  bytes_until_stock_ -= std::min(bytes, bytes_until_stock_);
  for (std::error_code ignored; used_bytes_ + bytes > bound_ && !stale_.empty(); stale_.pop_front()) {
    const Stale& file = stale_.front();
    if (fs::last_write_time(file.path, ignored) < start_ && fs::remove(file.path, ignored))
      used_bytes_ -= file.bytes;
  }
  used_bytes_ += bytes;
  return used_bytes_ <= bound_;
}

void FeatureCache::save(const ImageRun& run, std::span<const std::byte> features) try {
  if (!make_room(features.size() + sizeof(uint32_t))) {
    is_full_ = true;
    return log_.info("The tower's outputs have filled {}, so further images go through it at each use. {}",
                     format_bytes(bound_),
                     bound_ < options_.most_bytes ? "Free some space in " + folder_.string()
                                                  : phrase("@data.image_cache_size allows more"));
  }
  AtomicFile file(path_of(run));
  file.write(features);
  file.write(checksum_of(features));
  file.commit();
} catch (const RunError& error) {
  is_full_ = true;
  log_.warn(
      "the tower's outputs are not kept, so each use computes them again: {}. @data.cache_dir names another "
      "folder",
      error.what());
}

}  // namespace burnish
