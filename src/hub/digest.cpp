#include "hub/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "base/files.h"
#include "hub/retry.h"

namespace burnish {
namespace {

class Hasher {
 public:
  explicit Hasher(const EVP_MD* kind) {
    check(context_ ? EVP_DigestInit_ex(context_.get(), kind, nullptr) : 0);
  }

  void add(std::string_view bytes) { check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size())); }

  std::string finish() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned size = 0;
    check(EVP_DigestFinal_ex(context_.get(), digest.data(), &size));
    return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + size, ""));
  }

 private:
  static void check(int status) {
    if (status != 1) throw RunError("OpenSSL cannot compute SHA-1 or SHA-256. Check its configuration");
  }

  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

std::string file_digest(const fs::path& file, bool is_git, const HubCallbacks& callbacks) {
  const InputFile input(file);
  Hasher hasher(is_git ? EVP_sha1() : EVP_sha256());
  if (is_git) hasher.add(fmt::format("blob {}{}", input.size(), '\0'));
  constexpr uint64_t kPieceBytes = 1 << 20;
  for (uint64_t offset = 0; offset < input.size(); offset += kPieceBytes) {
    check_cancelled(callbacks);
    hasher.add(input.read(offset, std::min(kPieceBytes, input.size() - offset)));
  }
  return hasher.finish();
}

}  // namespace

std::string sha256_of_file(const fs::path& file, const HubCallbacks& callbacks) {
  return file_digest(file, false, callbacks);
}

bool has_digest(const fs::path& file, std::string_view digest, const HubCallbacks& callbacks) {
  return file_digest(file, digest.size() == kGitSha1Digits, callbacks) == digest;
}

std::string sha256_hex(std::string_view text) {
  Hasher hasher(EVP_sha256());
  hasher.add(text);
  return hasher.finish();
}

}  // namespace burnish
