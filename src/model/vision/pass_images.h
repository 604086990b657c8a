#pragma once

#include "model/vision/vision.h"

namespace burnish {

// The images in one pass of the decoder. Their tiles go through the tower one at a time, so its memory does
// not grow with their number. For the same reason a tower that is trained runs forward again before its
// backward.
class PassImages {
 public:
  // A dry run takes one tile, the largest that the job has.
  PassImages(const Pass& pass, Keep keep);

  // Overwrites the images' rows of x.
  void embed(const Tensor& x);
  // Whether the tower also adds to a layer's output, as Qwen3-VL's does for the first few.
  bool reaches(size_t layer) const { return static_cast<int64_t>(layer) * width_ < deep_.columns; }
  void add_after(size_t layer, const Tensor& y) const;

  bool are_trained() const;
  void note_gradient(size_t layer, const Tensor& dy) const;
  // Takes the images' rows of dx through the tower, and leaves them zero.
  void backward(const Tensor& dx) const;

 private:
  Tensor deep_of(size_t layer) const {
    return deep_.slice_columns(static_cast<int64_t>(layer) * width_, width_);
  }
  Tensor make_features(const PlacedImage& image) const;
  void run_tower(size_t image, const Tensor& features);
  void find_features(size_t image, const Tensor& features);

  const Pass& pass_;
  Keep keep_;
  Vision* vision_;
  int64_t width_;  // the decoder's
  std::vector<PlacedImage> images_;
  std::vector<TileQueue::Tiles> pixels_;  // of each, if the tower is trained
  Tensor deep_;  // [rows, layers * width]: what is added after those layers, and later its gradient
};

}  // namespace burnish
