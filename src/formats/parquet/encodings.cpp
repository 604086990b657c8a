#include "formats/parquet/encodings.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

namespace burnish::parquet {
namespace {

// Number `index` of those that lie in `bytes`, `width` bits each, from the lowest bit up.
uint64_t unpack_bits(std::string_view bytes, uint64_t index, int width) {
  uint64_t bit = index * width;
  if ((bit + width + 7) / 8 > bytes.size()) throw EndOfBytes();
  uint64_t value = 0;
  for (int done = 0; done < width;) {
    const int count = std::min<int>(width - done, 8 - bit % 8);
    const unsigned piece = static_cast<unsigned char>(bytes[bit / 8]) >> bit % 8 & ((1U << count) - 1);
    value |= uint64_t{piece} << done;
    done += count;
    bit += count;
  }
  return value;
}

// 0 for booleans and for bytes of any length.
size_t plain_width(const SchemaElement& element) {
  switch (element.type.value_or(PhysicalType::kBytes)) {
    case PhysicalType::kInt32:
    case PhysicalType::kFloat: return 4;
    case PhysicalType::kInt64:
    case PhysicalType::kDouble: return 8;
    case PhysicalType::kInt96: return 12;
    case PhysicalType::kFixedBytes:
      if (element.fixed_length == 0) refuse_damaged("a column's values have no length");
      return element.fixed_length;
    default: return 0;
  }
}

std::string_view boolean_byte(uint64_t bit) { return {bit != 0 ? "\1" : "\0", 1}; }

// Integers as differences. A block has a least difference and a few miniblocks, each of which packs what its
// differences add to that in bits of its own width. Sums wrap around.
class DeltaIntegers {
 public:
  explicit DeltaIntegers(std::string_view bytes) : bytes_(bytes) {
    const uint64_t block_size = bytes_.varint();
    miniblocks_ = bytes_.varint();
    left_ = bytes_.varint();
    value_ = bytes_.zigzag();
    if (miniblocks_ == 0 || block_size < miniblocks_ || block_size > INT32_MAX ||
        block_size / miniblocks_ % 8 != 0)
      refuse_damaged("a block of differences has no valid size");
    index_ = miniblock_size_ = block_size / miniblocks_;
  }

  uint64_t next() {
    if (left_ == 0) throw EndOfBytes();
    --left_;
    if (std::exchange(is_first_, false)) return value_;
    if (index_ == miniblock_size_) open_miniblock();
    return value_ += least_ + unpack_bits(packed_, index_++, width_);
  }

  // What follows the integers. For a decoder that has not begun.
  std::string_view after() const {
    DeltaIntegers copy = *this;
    for (uint64_t left = left_ - std::min<uint64_t>(left_, 1); left > 0;
         left -= std::min(left, miniblock_size_))
      copy.open_miniblock();
    return copy.bytes_.rest();
  }

 private:
  void open_miniblock() {
    if (widths_.rest().empty()) {
      least_ = bytes_.zigzag();
      widths_ = ByteReader(bytes_.take(miniblocks_));
    }
    width_ = widths_.byte();
    if (width_ > 64) refuse_damaged("a difference is wider than 64 bits");
    packed_ = bytes_.take(std::min<uint64_t>(miniblock_size_ / 8 * width_, bytes_.rest().size()));
    index_ = 0;
  }

  ByteReader bytes_;
  uint64_t miniblocks_ = 0;
  uint64_t miniblock_size_ = 0;
  uint64_t left_ = 0;
  uint64_t value_ = 0;
  bool is_first_ = true;
  uint64_t least_ = 0;
  ByteReader widths_;
  int width_ = 0;
  std::string_view packed_;
  uint64_t index_ = 0;
};

// All the lengths, and then all the bytes.
class DeltaLengths {
 public:
  explicit DeltaLengths(std::string_view bytes) : lengths_(bytes), bytes_(lengths_.after()) {}

  std::string_view operator()() { return bytes_.take(static_cast<uint32_t>(lengths_.next())); }

 private:
  DeltaIntegers lengths_;
  ByteReader bytes_;
};

// How many bytes each value shares with the one before, and then the rest of each.
class DeltaPrefixes {
 public:
  DeltaPrefixes(std::string_view bytes, size_t width)
      : shared_(bytes), suffixes_(shared_.after()), width_(width) {}

  std::string_view operator()() {
    const auto shared = static_cast<uint32_t>(shared_.next());
    if (shared > value_.size()) refuse_damaged("a value shares more than the one before has");
    value_.resize(shared);
    value_ += suffixes_();
    if (width_ > 0 && value_.size() != width_) refuse_damaged("a value is not of its column's length");
    return value_;
  }

 private:
  DeltaIntegers shared_;
  DeltaLengths suffixes_;
  size_t width_;
  std::string value_;
};

ValueDecoder plain_decoder(const SchemaElement& element, std::string_view bytes) {
  if (element.type == PhysicalType::kBoolean)
    return [bytes, index = uint64_t{0}]() mutable { return boolean_byte(unpack_bits(bytes, index++, 1)); };
  return [rest = ByteReader(bytes), width = plain_width(element)]() mutable {
    return width > 0 ? rest.take(width) : rest.take_prefixed();
  };
}

ValueDecoder dictionary_decoder(ByteReader bytes, std::span<const std::string_view> dictionary) {
  const int width = bytes.byte();
  return [indices = RunDecoder(bytes.rest(), width), dictionary]() mutable {
    const uint32_t index = indices.next();
    if (index >= dictionary.size()) refuse_damaged("a value is not in its dictionary");
    return dictionary[index];
  };
}

ValueDecoder delta_decoder(std::string_view bytes, size_t width) {
  return [integers = DeltaIntegers(bytes), width, value = std::array<char, 8>()]() mutable {
    const uint64_t integer = integers.next();
    for (size_t i = 0; i < width; ++i) value[i] = static_cast<char>(integer >> 8 * i);
    return std::string_view(value.data(), width);
  };
}

// The first bytes of all the values, then the second bytes, and so on.
ValueDecoder byte_streams_decoder(std::string_view bytes, size_t width) {
  return [bytes, width, index = size_t{0}, value = std::string()]() mutable {
    const size_t count = bytes.size() / width;
    if (index >= count) throw EndOfBytes();
    value.resize(width);
    for (size_t i = 0; i < width; ++i) value[i] = bytes[i * count + index];
    ++index;
    return std::string_view(value);
  };
}

}  // namespace

RunDecoder::RunDecoder(std::string_view bytes, int width) : bytes_(bytes), width_(width) {
  if (width > 32) refuse_damaged("an index is wider than 32 bits");
}

// A run's header has its length above a bit that says whether it is packed, in which case it counts eights.
uint32_t RunDecoder::next() {
  while (left_ == 0) {
    const uint64_t header = bytes_.varint();
    if (header > UINT32_MAX) refuse_damaged("a run is too long");
    is_packed_ = header % 2 == 1;
    left_ = header / 2 * (is_packed_ ? 8 : 1);
    index_ = 0;
    if (is_packed_) packed_ = bytes_.take(std::min<uint64_t>(header / 2 * width_, bytes_.rest().size()));
    if (!is_packed_) repeated_ = little_endian(bytes_.take((width_ + 7) / 8));
  }
  --left_;
  return is_packed_ ? unpack_bits(packed_, index_++, width_) : repeated_;
}

ValueDecoder make_value_decoder(ValueEncoding encoding, const SchemaElement& element, std::string_view bytes,
                                std::span<const std::string_view> dictionary) {
  using enum ValueEncoding;
  const size_t width = plain_width(element);
  const bool is_integer = element.type == PhysicalType::kInt32 || element.type == PhysicalType::kInt64;
  const bool is_bytes = element.type == PhysicalType::kBytes;
  if (encoding == kPlain) return plain_decoder(element, bytes);
  if (encoding == kDictionary || encoding == kPlainDictionary)
    return dictionary_decoder(ByteReader(bytes), dictionary);
  if (encoding == kRunLength && element.type == PhysicalType::kBoolean)
    return [bits = RunDecoder(ByteReader(bytes).take_prefixed(), 1)]() mutable {
      return boolean_byte(bits.next());
    };
  if (encoding == kDelta && is_integer) return delta_decoder(bytes, width);
  if (encoding == kDeltaLengths && is_bytes) return DeltaLengths(bytes);
  if (encoding == kDeltaPrefixes && (is_bytes || element.type == PhysicalType::kFixedBytes))
    return DeltaPrefixes(bytes, width);
  if (encoding == kByteStreams && width > 0) return byte_streams_decoder(bytes, width);
  throw InputError("it has Parquet's encoding {}, which is not read. Save it again with pyarrow's defaults",
                   static_cast<int>(encoding));
}

}  // namespace burnish::parquet
