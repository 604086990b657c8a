#pragma once

// Decoders give a value at a time, so a page that claims billions of them costs no memory.

#include <functional>
#include <span>
#include <string_view>

#include "formats/parquet/metadata.h"

namespace burnish::parquet {

// Small numbers of `width` bits, in runs that either repeat one or pack several.
class RunDecoder {
 public:
  RunDecoder() = default;
  RunDecoder(std::string_view bytes, int width);

  uint32_t next();

 private:
  ByteReader bytes_;
  int width_ = 0;
  uint64_t left_ = 0;  // in this run
  bool is_packed_ = false;
  uint32_t repeated_ = 0;
  std::string_view packed_;
  uint64_t index_ = 0;  // in packed_
};

// Each call returns the next value's plain bytes, or one byte for a boolean. They last until the next call.
using ValueDecoder = std::function<std::string_view()>;

// `bytes` and `dictionary` must outlive the decoder.
ValueDecoder make_value_decoder(ValueEncoding encoding, const SchemaElement& element, std::string_view bytes,
                                std::span<const std::string_view> dictionary = {});

}  // namespace burnish::parquet
