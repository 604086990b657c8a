#include "image/data_url.h"

#include <openssl/evp.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "base/tensor.h"

namespace burnish {

bool is_data_url(std::string_view text) { return ascii_lower(text.substr(0, 5)) == "data:"; }

std::string bytes_of_data_url(std::string_view url) {
  const size_t comma = std::min(url.find(','), url.size() - 1);
  // Some writers break the lines, and some leave the padding out.
  std::string digits(url.substr(comma + 1));
  std::erase_if(digits, [](char c) { return c == '\n' || c == '\r' || c == ' ' || c == '='; });
  const size_t count = digits.size() * 3 / 4;
  digits.resize(round_up(std::ssize(digits), 4), 'A');
  std::string bytes(digits.size() / 4 * 3, '\0');
  if (!ascii_lower(url.substr(0, comma)).ends_with(";base64") ||
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(digits.data()),
                      static_cast<int>(digits.size())) < 0)
    throw InputError("its data: URL is not in base64. Write it as data:image/png;base64,...");
  bytes.resize(count);
  return bytes;
}

std::string to_data_url(std::string_view media_type, std::string_view bytes) {
  std::string digits(4 * divide_up(std::ssize(bytes), 3) + 1, '\0');
  digits.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(digits.data()),
                                reinterpret_cast<const unsigned char*>(bytes.data()),
                                static_cast<int>(bytes.size())));
  return fmt::format("data:{};base64,{}", media_type, digits);
}

}  // namespace burnish
