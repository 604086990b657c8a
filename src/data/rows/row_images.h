#pragma once

#include "data/example.h"
#include "image/picture.h"

namespace burnish {

// A model's way with images, or why it has none.
struct ImageSupport {
  std::optional<ImageProcessor> processor;
  std::string why_none = "this model takes no images";
};

// Whether RowImages has read some for this row.
bool has_pictures(const Json& row);

// Brings a row's images from their files to their places among its tokens. Threads may share it.
class RowImages {
 public:
  RowImages() = default;
  // Those that `are_sent` to a running model are fewer and smaller, so that its plan and its time hold.
  RowImages(const ImageSupport& support, const DataOptions& options, bool are_sent = false);

  // Checks each image. The result has marks in its messages, and Pictures in the column "images", in a form
  // that no file can hold. Nothing if the row has no images. Paths are refused without a `folder`.
  std::optional<Json> read(const Json& row, const std::optional<fs::path>& folder) const;

  // The rest take such a row, or one without images. The first two return the pictures in the order in which
  // they come. This one gives the column's images their marks.
  Pictures mark(const Json& row, Json& messages) const;
  // For text that goes through no chat template: each image becomes its placeholders.
  Pictures write_into(const Json& row, std::string& text) const;
  // For rows of ids.
  Pictures listed(const Json& row) const;

 private:
  Pictures open(const Json& records) const;
  size_t mark_placeholders(std::string& text) const;

  std::shared_ptr<const PictureStore> store_;  // null if the model takes no images
  std::string why_none_;
  std::vector<std::string> ignored_;
  bool is_off_ = false;
  bool are_sent_ = false;
};

// The first of `pictures`, as many as these messages have marks.
Pictures pictures_in(const Json& messages, const Pictures& pictures);

// Replaces what the template wrote for each picture by its placeholders. The last text must show them all.
void expand_pictures(std::span<ChatText> texts, const Pictures& pictures);

// Finds the row's pictures among each example's ids. Placeholders are never trained.
void place_pictures(RowExamples& encoded);

}  // namespace burnish
