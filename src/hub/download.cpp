#include "hub/download.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"
#include "hub/cache.h"
#include "hub/digest.h"

namespace burnish {
namespace {

// A file that grows at its end, and outlives a failure.
class PartialFile {
 public:
  explicit PartialFile(fs::path path)
      : path_(std::move(path)),
        descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) fail();
    size_ = std::max<off_t>(lseek(descriptor_, 0, SEEK_END), 0);
  }

  const fs::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  void append(std::string_view bytes) {
    if (!descriptor_.write_all(bytes)) fail();
    size_ += bytes.size();
  }

  void clear() {
    if (ftruncate(descriptor_, 0) != 0) fail();
    size_ = 0;
  }

  // Synced first, since a blob is trusted by its name from then on.
  void rename_to(const fs::path& blob) {
    if (fsync(descriptor_) != 0 || std::rename(path_.c_str(), blob.c_str()) != 0) fail();
  }

 private:
  [[noreturn]] void fail() const { fail_to_write_cache(path_, {errno, std::generic_category()}); }

  fs::path path_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

struct BlobDownload {
  HttpClient& client;
  const FileAddress& address;
  const FileLookup& expected;
  PartialFile partial;
  const HubSettings& settings = client.settings();
  const HubCallbacks& callbacks = client.callbacks();

  void check_free_space() const {
    std::error_code error;
    const uint64_t available = fs::space(partial.path().parent_path(), error).available;
    if (error || !expected.size || *expected.size - partial.size() <= available) return;
    throw RunError(
        "{} needs {}, but the disk of {} has {} free. Free some space, or set HF_HUB_CACHE to a folder on "
        "another disk",
        address.subject(), format_bytes(*expected.size - partial.size()), settings.cache.string(),
        format_bytes(available));
  }

  // One request for the rest of the file. Anything short of the whole file comes back as a failure.
  HttpResponse request_rest() {
    const uint64_t offset = partial.size();
    bool first = true;
    std::string fault;
    const auto receive = [&](const HttpResponse& response, std::string_view piece) {
      if (std::exchange(first, false)) {
        if (response.status == 200) partial.clear();  // the server does not do ranges
        if (response.status == 206 &&
            !response.header("content-range").starts_with(fmt::format("bytes {}-", offset))) {
          fault = "it sent the wrong part of the file";
        }
      }
      if (expected.size && partial.size() + piece.size() > *expected.size)
        fault = "it sent more than it announced";
      if (!fault.empty()) return false;
      partial.append(piece);
      if (callbacks.progress && partial.size() != expected.size) {
        callbacks.progress({address.file, partial.size(), expected.size.value_or(0)});
      }
      return true;
    };
    HttpResponse response =
        client.send({address.url_path(), offset, settings.download_timeout_seconds, {}, receive});

    if (response.status == 416) fault = "it cannot go on from where the last download stopped";
    if (!fault.empty()) {
      partial.clear();
      return {HttpResponse::Failure::kPassing, fault};
    }
    if (succeeded(response) && partial.size() < expected.size)
      return {HttpResponse::Failure::kPassing, "the file ended early"};
    return response;
  }

  static bool succeeded(const HttpResponse& response) {
    return response.failure == HttpResponse::Failure::kNone &&
           (response.status == 200 || response.status == 206);
  }

  void receive_all() {
    Retries retries(client);
    for (uint64_t furthest = partial.size(); partial.size() != expected.size;) {
      const HttpResponse response = request_rest();
      if (succeeded(response)) return;
      if (partial.size() > furthest) retries.forgive();
      furthest = std::max(furthest, partial.size());
      if (retries.wait_after(response, address.subject())) continue;
      if (response.failure == HttpResponse::Failure::kNone && response.status >= 401 &&
          response.status <= 404) {
        throw InputError("{}: {}", address.subject(), explain_response(response, address, client));
      }
      throw RunError("{}: the download from {} stopped at {} ({}). Run again to go on from there",
                     address.subject(), client.server(), format_bytes(partial.size()), response.describe());
    }
  }
};

}  // namespace

void download_blob(HttpClient& client, const FileAddress& address, const FileLookup& expected,
                   const fs::path& partial, const fs::path& blob) {
  const HubCallbacks& callbacks = client.callbacks();
  make_cache_folder(partial.parent_path());
  BlobDownload download{client, address, expected, PartialFile(partial)};
  if (expected.size && download.partial.size() > *expected.size) download.partial.clear();
  download.check_free_space();
  // A second try from the start, because the fault may lie in what an earlier run left.
  for (const bool last_try : {false, true}) {
    download.receive_all();
    if (expected.digest.empty() || has_digest(partial, expected.digest, callbacks)) break;
    download.partial.clear();
    if (last_try) {
      throw RunError(
          "{}: twice, what {} sent did not match its checksum. Check the proxy and HF_ENDPOINT, or try "
          "again later",
          address.subject(), client.server());
    }
    callbacks.log.warn("{}: the download does not match its checksum. Starting it again", address.subject());
  }
  download.partial.rename_to(blob);
  if (callbacks.progress)
    callbacks.progress({address.file, download.partial.size(), download.partial.size()});
}

}  // namespace burnish
