#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "image/prompt.h"

namespace burnish {

class Device;

// Tokens in one page of the KV cache.
inline constexpr int32_t kPageTokens = 16;

// A run of rows that attends to what precedes it in its sequence and, causally, to itself.
struct Segment {
  int32_t begin = 0;
  int32_t length = 0;
  int32_t parent = -1;         // an earlier segment, itself without a parent, that starts the sequence
  int32_t first_position = 0;  // the parent's length, or the number of tokens already in the cache
};

// In Qwen's models and in vision towers, a position has three axes, and each of RoPE's frequencies follows
// one.
enum class PositionAxis : int32_t { kTime, kRow, kColumn };

// Where a row lies in its image. For text, all are 0 but the lag.
struct ImagePlace {
  int32_t before = 0;  // the image's rows before this one
  int32_t after = 0;
  // An image takes as much time as its longer side has tokens, so from there on time lags behind positions.
  int32_t lag = 0;
  int32_t row = 0;
  int32_t column = 0;
};

// Where a row comes from. It, and not the row's place in a batch, keys dropout and chooses rotary angles.
struct RowOrigin {
  int32_t position = 0;
  int32_t example = 0;
  int32_t sequence_length = 0;
  ImagePlace image;

  constexpr int32_t along(PositionAxis axis) const {
    return position - image.lag +
           (axis == PositionAxis::kRow      ? image.row
            : axis == PositionAxis::kColumn ? image.column
                                            : 0);
  }
};

// Rows of a batch whose embeddings come from an image: all of a run's tokens, or in generation some of them.
struct PlacedImage {
  ImageRun run;
  int32_t row = 0;
  int32_t skipped = 0;  // of the run's tokens, before that row's
  int32_t count = 0;
  int32_t example = 0;
};

// The rows whose next token is wanted. A row may be listed more than once.
struct Targets {
  std::vector<int32_t> rows;
  std::vector<TokenId> tokens;  // what should follow each row; unused in generation
  std::vector<float> weights;   // each one's share of the loss; unused in generation
};

// Where a batch lies in one pool of the KV cache.
struct CachePlaces {
  std::vector<int32_t> slots;  // of each row's keys
  std::vector<int32_t>
      pages;  // [segments, n], by position / kPageTokens; arbitrary outside a segment's window
};

// The rows of a recurrent layer's states that a segment starts from and ends in. They may be the same, and no
// other segment of the batch has either.
struct StateSlots {
  int32_t from = -1;  // -1 to start from zeros
  int32_t to = -1;    // -1 to keep nothing
};

// Sequences laid end to end, with no padding.
struct Batch {
  std::vector<TokenId> tokens;
  std::vector<RowOrigin> origins;
  std::vector<Segment> segments;
  Targets targets;
  std::vector<PlacedImage> images;
  std::vector<CachePlaces> places;      // in generation: for each pool
  std::vector<StateSlots> state_slots;  // in generation, if the model has states: for each segment

  // Appends `ids` as a new segment and returns its first row. `origin` is that row's. `runs` are the whole
  // sequence's, since those before the segment move its positions.
  int32_t add_segment(std::span<const TokenId> ids, RowOrigin origin, int32_t parent = -1,
                      std::span<const ImageRun> runs = {});
  void add_target(int32_t row, TokenId token = 0, float weight = 0);
};

struct DeviceCachePlaces {
  Tensor slots;
  Tensor pages;
};

// A Batch in the device's memory, with a row for each element.
struct DeviceBatch {
  Tensor tokens;
  Tensor origins;
  Tensor segments;
  Tensor target_rows;
  Tensor target_origins;
  Tensor target_tokens;
  Tensor target_weights;
  std::vector<DeviceCachePlaces> places;
  Tensor state_slots;
  std::vector<PlacedImage> images;  // these stay on the host
};

// The rows of images get the token `filler`, since a placeholder need not have an embedding.
DeviceBatch upload_batch(Device& device, const Batch& batch, TokenId filler = 0);

}  // namespace burnish
