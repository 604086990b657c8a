#include "formats/parquet/values.h"

#include <bit>
#include <ctime>
#include <vector>

#include "base/dtype.h"
#include "base/strings.h"
#include "formats/byte_reader.h"

namespace burnish::parquet {
namespace {

constexpr int64_t kSecondsPerDay = 86'400;

// `bytes` are an integer in two's complement, most significant first.
std::string decimal_text(std::string bytes, size_t fraction_digits) {
  constexpr size_t kMostBytes = 64;
  if (bytes.empty() || bytes.size() > kMostBytes) refuse_damaged("a decimal has no valid length");
  const bool is_negative = (bytes[0] & 0x80) != 0;
  if (is_negative) {
    for (char& byte : bytes) byte = static_cast<char>(~byte);
    for (auto byte = bytes.rbegin(); byte != bytes.rend() && ++*byte == 0;) ++byte;
  }
  std::string text;  // backwards
  while (text.size() <= fraction_digits || bytes.find_first_not_of('\0') != std::string::npos) {
    unsigned remainder = 0;
    for (char& byte : bytes) {
      const unsigned value = remainder << 8 | static_cast<unsigned char>(byte);
      byte = static_cast<char>(value / 10);
      remainder = value % 10;
    }
    text += static_cast<char>('0' + remainder);
  }
  if (fraction_digits > 0) text.insert(fraction_digits, ".");
  if (is_negative) text += '-';
  return {text.rbegin(), text.rend()};
}

// `seconds` count from 1970, in UTC.
std::string time_text(int64_t seconds, int64_t fraction, const SchemaElement& element) {
  const std::time_t time = seconds;
  std::tm parts{};
  if (gmtime_r(&time, &parts) == nullptr) refuse_damaged("a date is out of range");
  std::string date =
      fmt::format("{:04}-{:02}-{:02}", parts.tm_year + int64_t{1900}, parts.tm_mon + 1, parts.tm_mday);
  if (element.meaning == Meaning::kDate) return date;
  std::string clock = fmt::format("{:02}:{:02}:{:02}", parts.tm_hour, parts.tm_min, parts.tm_sec);
  if (fraction > 0) {
    clock += fmt::format(".{:09}", fraction);
    clock.erase(clock.find_last_not_of('0') + 1);
  }
  return element.meaning == Meaning::kTime ? clock : date + ' ' + clock;
}

// `ticks` have `digits` digits of a second.
std::string ticks_text(int64_t seconds, int64_t ticks, int64_t digits, const SchemaElement& element) {
  if (digits != 3 && digits != 6 && digits != 9) refuse_damaged("a time has no known unit");
  const int64_t per_second = digits == 3 ? 1'000 : digits == 6 ? 1'000'000 : 1'000'000'000;
  const int64_t fraction = (ticks % per_second + per_second) % per_second;
  return time_text(seconds + ticks / per_second - (ticks % per_second < 0 ? 1 : 0),
                   fraction * (1'000'000'000 / per_second), element);
}

Json integer_json(std::string_view bytes, const SchemaElement& element) {
  const uint64_t bits = little_endian(bytes);
  const int64_t value = bytes.size() == 4 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
  switch (element.meaning) {
    case Meaning::kUnsigned: return bits;
    case Meaning::kDecimal: return decimal_text({bytes.rbegin(), bytes.rend()}, element.fraction_digits);
    case Meaning::kDate: return time_text(static_cast<int32_t>(bits) * kSecondsPerDay, 0, element);
    case Meaning::kTime:
    case Meaning::kTimestamp: return ticks_text(0, value, element.fraction_digits, element);
    default: return value;
  }
}

// Nanoseconds of the day, and then the Julian day.
Json old_timestamp_json(std::string_view bytes, const SchemaElement& element) {
  constexpr int64_t kJulianDayOf1970 = 2'440'588;
  const int64_t day = static_cast<int32_t>(little_endian(bytes.substr(8))) - kJulianDayOf1970;
  return ticks_text(day * kSecondsPerDay, static_cast<int64_t>(little_endian(bytes.substr(0, 8))), 9,
                    element);
}

std::string uuid_text(std::string_view bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i)
    text += fmt::format("{}{:02x}", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", bytes[i] & 0xff);
  return text;
}

Json bytes_json(std::string_view bytes, const SchemaElement& element) {
  if (element.meaning == Meaning::kDecimal) return decimal_text(std::string(bytes), element.fraction_digits);
  if (element.meaning == Meaning::kJson) return parse_json(bytes, "a value of the type JSON");
  if (element.meaning == Meaning::kUuid && bytes.size() == 16) return uuid_text(bytes);
  if (element.meaning == Meaning::kHalf && bytes.size() == 2) return from_f16(little_endian(bytes));
  if (valid_utf8_prefix(bytes) == bytes.size()) return bytes;
  return Json::binary(std::vector<uint8_t>(bytes.begin(), bytes.end()));
}

}  // namespace

Json value_json(std::string_view bytes, const SchemaElement& element) {
  switch (element.type.value_or(PhysicalType::kBytes)) {
    case PhysicalType::kBoolean: return bytes[0] != 0;
    case PhysicalType::kInt32:
    case PhysicalType::kInt64: return integer_json(bytes, element);
    case PhysicalType::kInt96: return old_timestamp_json(bytes, element);
    case PhysicalType::kFloat: return std::bit_cast<float>(static_cast<uint32_t>(little_endian(bytes)));
    case PhysicalType::kDouble: return std::bit_cast<double>(little_endian(bytes));
    default: return bytes_json(bytes, element);
  }
}

}  // namespace burnish::parquet
