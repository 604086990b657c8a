#pragma once

#include <mutex>
#include <set>

#include "base/spill_file.h"
#include "image/codecs.h"
#include "image/processor.h"
#include "image/prompt.h"

namespace burnish {

inline constexpr uint64_t kMostImageBytes = uint64_t{1} << 28;  // of a file

class PictureStore;

// An image that has been checked, and can be read again.
struct Picture {
  struct Facts {
    uint64_t key = 0;  // a hash of its file's bytes
    ImageSize size;
    Tiling tiling;
    uint64_t offset = 0;  // in the store, unless it has a path
    uint64_t bytes = 0;
  };

  const ImageProcessor& processor() const;
  int64_t tokens() const { return processor().tokens_of(facts.tiling); }
  // What PictureStore::open takes.
  std::string record() const;

  // These two read and decode it anew. A file that has changed meanwhile is a RunError.
  std::vector<Pixels> tiles() const;
  std::string thumbnail_url() const;

  Facts facts;
  std::string path;
  std::shared_ptr<const PictureStore> store;
};

using Pictures = std::vector<std::shared_ptr<const Picture>>;

// Makes Pictures for one processor. Those that come as bytes wait in a file without a name, so that the
// process's memory does not grow with them. Threads may share it.
class PictureStore : public std::enable_shared_from_this<PictureStore> {
 public:
  // `folders` are those of its SpillFile.
  explicit PictureStore(ImageProcessor processor, std::vector<fs::path> folders = {},
                        int64_t most_pixels = kMostPixels)
      : processor_(std::move(processor)), most_pixels_(most_pixels), bytes_(std::move(folders)) {}

  const ImageProcessor& processor() const { return processor_; }

  // Both decode all of the image, so that any fault is an InputError now.
  Picture add_file(const fs::path& path) const;
  Picture add_bytes(std::string_view file) const;

  std::shared_ptr<const Picture> open(std::string_view record) const;
  std::string read(uint64_t offset, uint64_t count) const;

 private:
  Picture check(std::string_view file) const;

  ImageProcessor processor_;
  int64_t most_pixels_;
  mutable std::mutex mutex_;
  mutable SpillFile bytes_;
};

// Finds the pictures' runs of placeholders among `ids`, which may end before the later pictures. Any other
// placeholder is an InputError.
ImageRuns find_image_runs(std::span<const TokenId> ids, const Pictures& pictures);

// The tokens whose embeddings the model looks up, which placeholders are not.
std::set<TokenId> embedded_tokens(std::span<const TokenId> ids, std::span<const ImageRun> images);

// The most that a job's images ask of it.
struct ImageDemand {
  int64_t tile_tokens = 0;  // 0 if there are no images
  int64_t image_tokens = 0;
  int64_t decoding_bytes = 0;  // of the host's memory, for one image

  explicit operator bool() const { return tile_tokens > 0; }
  void add(const ImageProcessor& processor, ImageSize size, const Tiling& tiling);
  void add(std::span<const ImageRun> runs);
  void add(const ImageDemand& other);
};

}  // namespace burnish
