#include "image/picture.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/random.h"
#include "base/strings.h"
#include "hub/digest.h"
#include "image/codecs.h"
#include "image/data_url.h"

namespace burnish {
namespace {

uint64_t key_of_file(std::string_view file) {
  return *parse_number<uint64_t>(sha256_hex(file).substr(0, 16), 16);
}

Pixels decode_again(const Picture& picture) try {
  const std::string file = picture.path.empty()
                               ? picture.store->read(picture.facts.offset, picture.facts.bytes)
                               : InputFile(picture.path).read_start(picture.facts.bytes + 1);
  if (key_of_file(file) != picture.facts.key) throw InputError("{} has changed", picture.path);
  return decode_image(file);
} catch (const InputError& error) {
  throw RunError("an image is no longer as it was when its row was read: {}. Put it back", error.what());
}

Pixels cut_tile(const Pixels& whole, ImageSize size, int32_t row, int32_t column) {
  Pixels tile(size);
  for (int32_t i = 0; i < size.height; ++i)
    std::copy_n(whole.at(row * size.height + i, column * size.width), size.width * Pixels::kChannels,
                tile.at(i));
  return tile;
}

[[noreturn]] void refuse_placeholders(const Pictures& pictures) {
  throw InputError(
      "its {} tokens are not as many as its {} need. Take that token out of the text, and let the image's "
      "part stand for it",
      pictures.front()->processor().placeholder, counted(std::ssize(pictures), "image"));
}

}  // namespace

const ImageProcessor& Picture::processor() const { return store->processor(); }

std::string Picture::record() const {
  return std::string(reinterpret_cast<const char*>(&facts), sizeof facts) + path;
}

std::vector<Pixels> Picture::tiles() const {
  const Tiling& tiling = facts.tiling;
  const Resampling filter = processor().filter;
  Pixels whole = resize(decode_again(*this), tiling.first, filter);
  if (whole.size != tiling.second) whole = resize(whole, tiling.second, filter);
  std::vector<Pixels> all;
  for (int32_t tile = 0; tile + 1 < tiling.tiles(); ++tile)
    all.push_back(cut_tile(whole, tiling.tile(), tile / tiling.columns, tile % tiling.columns));
  all.push_back(all.empty() ? std::move(whole) : resize(whole, tiling.tile(), filter));
  return all;
}

std::string Picture::thumbnail_url() const {
  constexpr double kLongestEdge = 192;
  const double scale = std::min(1.0, kLongestEdge / std::max(facts.size.height, facts.size.width));
  const auto scaled = [&](int32_t edge) { return std::max<int32_t>(1, std::lround(edge * scale)); };
  const ImageSize size{scaled(facts.size.height), scaled(facts.size.width)};
  return to_data_url("image/jpeg", encode_jpeg(resize(decode_again(*this), size, Resampling::kBicubic)));
}

Picture PictureStore::check(std::string_view file) const {
  const ImageSize size = decode_image(file, most_pixels_).size;
  return {{key_of_file(file), size, processor_.tiling_of(size), 0, file.size()}, "", shared_from_this()};
}

Picture PictureStore::add_file(const fs::path& path) const {
  const InputFile input(path);
  if (input.size() > kMostImageBytes)
    throw InputError("{} has {}, and an image may have {}. Scale it down", path.string(),
                     format_bytes(input.size()), format_bytes(kMostImageBytes));
  const std::string file = input.read(0, input.size());
  refuse_lfs_pointer(path, file);
  try {
    Picture picture = check(file);
    picture.path = fs::absolute(path);
    return picture;
  } catch (const InputError& error) {
    throw InputError(error.at(path.string()));
  }
}

Picture PictureStore::add_bytes(std::string_view file) const {
  Picture picture = check(file);
  const std::lock_guard lock(mutex_);
  picture.facts.offset = bytes_.size();
  bytes_.append(file);
  return picture;
}

std::shared_ptr<const Picture> PictureStore::open(std::string_view record) const {
  Picture picture{.path = std::string(record.substr(sizeof(Picture::Facts))), .store = shared_from_this()};
  std::memcpy(&picture.facts, record.data(), sizeof picture.facts);
  return std::make_shared<const Picture>(std::move(picture));
}

std::string PictureStore::read(uint64_t offset, uint64_t count) const {
  const std::lock_guard lock(mutex_);
  return bytes_.read(offset, count);
}

ImageRuns find_image_runs(std::span<const TokenId> ids, const Pictures& pictures) {
  if (pictures.empty()) return {};
  const TokenId placeholder = pictures.front()->processor().placeholder_id;
  ImageRuns runs;
  auto next = std::ranges::find(ids, placeholder);
  for (const std::shared_ptr<const Picture>& picture : pictures) {
    if (next == ids.end()) break;
    const ImageSize grid = picture->processor().token_grid(picture->facts.tiling);
    for (int32_t tile = 0; tile < picture->facts.tiling.tiles(); ++tile) {
      if (ids.end() - next < grid.area() || std::count(next, next + grid.area(), placeholder) != grid.area())
        refuse_placeholders(pictures);
      runs.push_back({picture, tile, static_cast<int32_t>(next - ids.begin()), grid.height, grid.width});
      next = std::find(next + grid.area(), ids.end(), placeholder);
    }
  }
  if (next != ids.end()) refuse_placeholders(pictures);
  return runs;
}

std::vector<TokenId> with_image_ids(std::span<const TokenId> ids, std::span<const ImageRun> images) {
  std::vector<TokenId> named(ids.begin(), ids.end());
  for (const ImageRun& run : images) {
    const Random hash =
        Random(run.picture->facts.key, Random::Stream::kData).fork(run.tile).fork(run.rows).fork(run.columns);
    for (int32_t i = 0; i < run.tokens(); ++i)
      named[run.first + i] = ~static_cast<TokenId>(hash.bits(i) >> 33);
  }
  return named;
}

std::set<TokenId> embedded_tokens(std::span<const TokenId> ids, std::span<const ImageRun> images) {
  std::set<TokenId> tokens(ids.begin(), ids.end());
  for (const ImageRun& run : images) tokens.erase(ids[run.first]);
  return tokens;
}

ImageRuns images_before(std::span<const ImageRun> images, int64_t tokens) {
  return {images.begin(), std::ranges::upper_bound(images, tokens, {}, &ImageRun::end)};
}

// An image is held with its alpha and then turned, and its sizes and tiles are held two or three at a time.
void ImageDemand::add(const ImageProcessor& processor, ImageSize size, const Tiling& tiling) {
  add({processor.token_grid(tiling).area(), processor.tokens_of(tiling),
       8 * size.area() + 3 * Pixels::kChannels * std::max(tiling.first.area(), tiling.second.area())});
}

void ImageDemand::add(std::span<const ImageRun> runs) {
  for (const ImageRun& run : runs)
    add(run.picture->processor(), run.picture->facts.size, run.picture->facts.tiling);
}

void ImageDemand::add(const ImageDemand& other) {
  tile_tokens = std::max(tile_tokens, other.tile_tokens);
  image_tokens = std::max(image_tokens, other.image_tokens);
  decoding_bytes = std::max(decoding_bytes, other.decoding_bytes);
}

}  // namespace burnish
