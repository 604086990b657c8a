#include "formats/compression.h"

#define ZLIB_CONST
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

constexpr size_t kStreamPieceBytes = size_t{64} << 10;

[[noreturn]] void refuse_packed_data(std::string_view cause) {
  throw InputError("its compressed data is damaged or cut off ({}). Copy it again", cause);
}

Codec codec_of(std::string_view start) {
  if (start.starts_with("\x1f\x8b")) return Codec::kGzip;
  return start.starts_with("\x28\xb5\x2f\xfd") ? Codec::kZstd : Codec::kNone;
}

}  // namespace

// Frames of gzip or zstd, one after another, as joining files leaves them.
class Unpacker {
 public:
  explicit Unpacker(Codec codec) : zstd_(codec == Codec::kZstd ? ZSTD_createDStream() : nullptr) {
    constexpr int kGzipOrZlib = 32;
    if (codec == Codec::kZstd ? zstd_ == nullptr : inflateInit2(&gzip_, MAX_WBITS + kGzipOrZlib) != Z_OK)
      throw std::bad_alloc();
  }
  ~Unpacker() { zstd_ != nullptr ? ZSTD_freeDStream(zstd_) : inflateEnd(&gzip_); }
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;

  bool is_within_frame() const { return within_frame_; }

  // Takes from the front of `packed` until it is used up or `out` is full. Returns the bytes written.
  size_t run(std::string_view& packed, std::span<char> out) {
    size_t written = 0;
    for (size_t progress = 1; progress > 0 && written < out.size();) {
      // Tapes and some archivers pad a file with zeros.
      if (!within_frame_) packed.remove_prefix(std::min(packed.find_first_not_of('\0'), packed.size()));
      if (!within_frame_ && packed.empty()) break;
      const auto [taken, given] = zstd_ != nullptr ? step_zstd(packed, out.subspan(written))
                                                   : step_gzip(packed, out.subspan(written));
      packed.remove_prefix(taken);
      written += given;
      progress = taken + given;
    }
    return written;
  }

 private:
  std::pair<size_t, size_t> step_zstd(std::string_view packed, std::span<char> out) {
    ZSTD_inBuffer source{packed.data(), packed.size(), 0};
    ZSTD_outBuffer target{out.data(), out.size(), 0};
    const size_t status = ZSTD_decompressStream(zstd_, &target, &source);
    if (ZSTD_isError(status) != 0) refuse_packed_data(ZSTD_getErrorName(status));
    within_frame_ = status != 0;
    return {source.pos, target.pos};
  }

  std::pair<size_t, size_t> step_gzip(std::string_view packed, std::span<char> out) {
    gzip_.next_in = reinterpret_cast<const Bytef*>(packed.data());
    gzip_.avail_in = packed.size();
    gzip_.next_out = reinterpret_cast<Bytef*>(out.data());
    gzip_.avail_out = out.size();
    const int status = inflate(&gzip_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      refuse_packed_data(gzip_.msg != nullptr ? gzip_.msg : zError(status));
    within_frame_ = status != Z_STREAM_END;
    if (!within_frame_) inflateReset(&gzip_);
    return {packed.size() - gzip_.avail_in, out.size() - gzip_.avail_out};
  }

  ZSTD_DStream* zstd_;
  z_stream gzip_{};
  bool within_frame_ = false;
};

void ExpansionLimit::check(uint64_t unpacked, uint64_t packed) const {
  if (unpacked <= free_bytes || unpacked / ratio <= packed) return;
  throw InputError(
      "it unpacks to more than {} and to more than {} times its size, which real data does not. If it is "
      "sound, save it unpacked, as JSON Lines",
      format_bytes(free_bytes), format_count(static_cast<int64_t>(ratio)));
}

std::string unpack_block(Codec codec, std::string packed, size_t size) {
  std::string bytes;
  if (codec == Codec::kNone) {
    bytes = std::move(packed);
  } else if (codec == Codec::kSnappy) {
    bytes.resize(size);
    size_t written = size;
    if (snappy_uncompress(packed.data(), packed.size(), bytes.data(), &written) != SNAPPY_OK)
      refuse_packed_data("not snappy's");
    bytes.resize(written);
  } else {
    bytes.resize(size + 1);  // with room to spare, the unpacker goes on to the checksum
    std::string_view rest = packed;
    Unpacker unpacker(codec);
    bytes.resize(unpacker.run(rest, bytes));
    if (unpacker.is_within_frame()) refuse_packed_data("a block does not end where it should");
  }
  if (bytes.size() != size) refuse_packed_data("a block is not of its stated size");
  return bytes;
}

ByteStream::ByteStream(fs::path path) : file_(std::move(path)) {
  read_stored(start_);
  codec_ = codec_of(start_);
  if (is_compressed()) {
    rewind();
    start_.clear();
    read(start_);
    // What can break the limit at the outset is tried now, before any time is spent on its rows.
    for (std::string piece; offset_ <= kCompressionLimit.free_bytes / kCompressionLimit.ratio && read(piece);)
      piece.clear();
  }
  rewind();
}

ByteStream::~ByteStream() = default;
ByteStream::ByteStream(ByteStream&&) noexcept = default;

double ByteStream::share() const {
  return static_cast<double>(offset_) / std::max<uint64_t>(1, file_.size());
}

bool ByteStream::read(std::string& bytes) try {
  return is_compressed() ? read_unpacked(bytes) : read_stored(bytes);
} catch (const InputError& error) {
  if (!is_compressed()) throw;
  throw InputError("{}: {}", path().string(), error.what());
}

void ByteStream::rewind() {
  offset_ = 0;
  unpacked_bytes_ = 0;
  packed_.clear();
  if (is_compressed()) unpacker_ = std::make_unique<Unpacker>(codec_);
}

bool ByteStream::read_stored(std::string& bytes) {
  const size_t count = std::min<uint64_t>(kStreamPieceBytes, file_.size() - offset_);
  bytes += file_.read(offset_, count);
  offset_ += count;
  return count > 0;
}

bool ByteStream::read_unpacked(std::string& bytes) {
  const size_t before = bytes.size();
  bytes.resize(before + kStreamPieceBytes);
  size_t end = before;
  do {
    std::string_view rest = packed_;
    end += unpacker_->run(rest, std::span(bytes).subspan(end));
    packed_.erase(0, packed_.size() - rest.size());
  } while (end < bytes.size() && read_stored(packed_));
  if (end < bytes.size() && unpacker_->is_within_frame()) refuse_packed_data("it ends early");
  bytes.resize(end);
  kCompressionLimit.check(unpacked_bytes_ += end - before, offset_);
  return end > before;
}

}  // namespace burnish
