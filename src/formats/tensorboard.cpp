#include "formats/tensorboard.h"

#include <unistd.h>

#include <chrono>

#include "base/error.h"
#include "formats/byte_reader.h"

namespace burnish {
namespace {

// The first byte of each field that is used from TensorBoard's event.proto and summary.proto: the field's
// number times 8, plus its wire type (0 a varint, 1 eight bytes, 2 a length and its bytes, 5 four bytes).
constexpr char kEventWallTime = 1 << 3 | 1;
constexpr char kEventStep = 2 << 3 | 0;
constexpr char kEventFileVersion = 3 << 3 | 2;
constexpr char kEventSummary = 5 << 3 | 2;
constexpr char kSummaryValue = 1 << 3 | 2;
constexpr char kValueTag = 1 << 3 | 2;
constexpr char kValueScalar = 2 << 3 | 5;

std::string proto_bytes(char field, const std::string& bytes) {
  return field + varint_bytes(bytes.size()) + bytes;
}

// CRC-32C, then the rotation and offset of the TFRecord format. A record is too short to repay a table.
std::string masked_crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82f63b78U : 0);
  }
  return fixed_width_bytes<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

double seconds_since_epoch() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void append_event(const fs::path& path, const std::string& fields) {
  const std::string event = kEventWallTime + fixed_width_bytes(seconds_since_epoch()) + fields;
  const std::string length = fixed_width_bytes<uint64_t>(event.size());
  append_file(path, length + masked_crc32c(length) + event + masked_crc32c(event));
}

}  // namespace

EventFile::EventFile(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    throw RunError("cannot make {}: {}. Check the folder and its rights", folder.string(), error.message());
  }
  // TensorBoard reads files in the order of their names, so a resumed run's must come last.
  do {
    path_ = folder / fmt::format("events.out.tfevents.{:.6f}.{}", seconds_since_epoch(), getpid());
  } while (fs::exists(path_, error));
  append_event(path_, proto_bytes(kEventFileVersion, "brain.Event:2"));
}

void EventFile::add(int64_t step, std::span<const std::pair<std::string, double>> scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += proto_bytes(kSummaryValue, proto_bytes(kValueTag, tag) + kValueScalar +
                                              fixed_width_bytes(static_cast<float>(value)));
  }
  append_event(path_, kEventStep + varint_bytes(step) + proto_bytes(kEventSummary, summary));
}

}  // namespace burnish
