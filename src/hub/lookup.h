#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "hub/http.h"
#include "hub/retry.h"

namespace burnish {

struct FileAddress {
  std::string repository;
  std::string revision;
  std::string file;

  std::string url_path() const;
  // "owner/name: config.json", for messages.
  std::string subject() const { return repository + ": " + file; }
};

// What the server says of one file.
struct FileLookup {
  enum class Outcome : uint8_t {
    kFound,
    kAbsent,
    kUnexplained,  // a bare 403 or 404, as mirrors give: about the file, or about the whole repository
    kFailed,
  };

  Outcome outcome = Outcome::kFailed;
  long status = 0;
  std::string problem;  // the cause and the remedy, if the file was not found

  std::string commit;  // always known if the file was found
  std::string digest;  // empty if the server gives none
  std::optional<uint64_t> size;
};

FileLookup look_up_file(HttpClient& client, const FileAddress& address, double timeout_seconds,
                        Retries retries);

// The cause and the remedy for an answer that is not a success.
std::string explain_response(const HttpResponse& response, const FileAddress& address,
                             const HttpClient& client);

}  // namespace burnish
