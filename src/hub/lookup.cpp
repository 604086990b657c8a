#include "hub/lookup.h"

#include "base/strings.h"
#include "hub/digest.h"
#include "hub/names.h"

namespace burnish {
namespace {

// The digest in W/"abc" or "abc", or nothing if the tag is a server's own invention.
std::string digest_in_etag(std::string tag) {
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  tag = ascii_lower(tag);
  return is_hex_digest(tag, kSha256Digits) || is_hex_digest(tag, kGitSha1Digits) ? tag : "";
}

// The hub describes a file in the redirect that leads to it. The storage behind has tags of its own, so
// what was said first holds.
void note_file_headers(FileLookup& lookup, const HttpResponse& response) {
  const std::string commit = response.header("x-repo-commit");
  if (lookup.commit.empty() && is_commit(commit)) lookup.commit = commit;
  if (lookup.digest.empty()) lookup.digest = digest_in_etag(response.header("x-linked-etag"));
  if (!lookup.size) lookup.size = parse_number<uint64_t>(response.header("x-linked-size"));
  if (lookup.digest.empty() && is_commit(commit)) lookup.digest = digest_in_etag(response.header("etag"));
  if (!lookup.size && response.status == 200)
    lookup.size = parse_number<uint64_t>(response.header("content-length"));
}

FileLookup::Outcome outcome_of(const HttpResponse& response, const FileLookup& lookup) {
  using Outcome = FileLookup::Outcome;
  const std::string code = response.header("x-error-code");
  if (response.failure != HttpResponse::Failure::kNone) return Outcome::kFailed;
  if (response.status == 200 || !response.redirect.empty()) {
    return lookup.commit.empty() ? Outcome::kFailed : Outcome::kFound;
  }
  if (code == "EntryNotFound") return Outcome::kAbsent;
  const bool bare = code.empty() && (response.status == 404 ||
                                     (response.status == 403 && response.header("x-error-message").empty()));
  return bare ? Outcome::kUnexplained : Outcome::kFailed;
}

}  // namespace

std::string FileAddress::url_path() const {
  return fmt::format("/{}/resolve/{}/{}", repository, url_encode(revision), url_encode(file, "/"));
}

FileLookup look_up_file(HttpClient& client, const FileAddress& address, double timeout_seconds,
                        Retries retries) {
  FileLookup lookup;
  const auto follow = [&](const HttpResponse& redirect) {
    note_file_headers(lookup, redirect);
    // Storage elsewhere may refuse a HEAD, so it is asked only if the hub has not said enough.
    const bool size_is_near = !lookup.size && client.is_on_server(redirect.redirect);
    return lookup.commit.empty() || lookup.digest.empty() || size_is_near;
  };
  HttpResponse response;
  do {
    lookup = {};
    response =
        client.send({.path = address.url_path(), .timeout_seconds = timeout_seconds, .follow = follow});
  } while (retries.wait_after(response, address.subject()));

  note_file_headers(lookup, response);
  lookup.status = response.status;
  lookup.outcome = outcome_of(response, lookup);
  if (lookup.outcome != FileLookup::Outcome::kFound) {
    lookup.problem = explain_response(response, address, client);
  }
  return lookup;
}

std::string explain_response(const HttpResponse& response, const FileAddress& address,
                             const HttpClient& client) {
  const std::string code = response.header("x-error-code");
  const std::string& server = client.server();
  const bool has_token = !client.settings().token.empty();
  if (response.failure != HttpResponse::Failure::kNone) {
    return fmt::format(
        "cannot reach {} ({}). Check the network, the proxy variables and HF_ENDPOINT, or give a "
        "local folder",
        server, response.cause);
  }
  if (code == "GatedRepo") {
    return fmt::format("the repository is gated. Accept its terms at {}/{}, {}", server, address.repository,
                       has_token ? "with the account of your token, and let the token read gated repositories"
                                 : "then set HF_TOKEN to a token of that account");
  }
  if (code == "RevisionNotFound") {
    return fmt::format("there is no branch, tag or commit '{}'. Check the revision at {}/{}",
                       address.revision, server, address.repository);
  }
  if (has_token && response.status == 401 && code.empty()) {
    return fmt::format("{} rejects the token ({}). Correct or unset HF_TOKEN, or log in again", server,
                       response.describe());
  }
  // The hub does not reveal whether a private repository exists: without a token, an unknown one is a 401.
  if (code == "RepoNotFound" || response.status == 401) {
    return fmt::format(
        "there is no such folder here, and no such repository at {}, or it is private. Check the "
        "name; for a private one, {}",
        server, has_token ? "check that the token in HF_TOKEN may read it" : "set HF_TOKEN");
  }
  if (response.status == 429) {
    const double seconds = requested_wait(response);
    return fmt::format("{} limits how often it is asked (status 429). Try again {}{}", server,
                       seconds > 0 && seconds < 1e9 ? "in " + format_duration(seconds) : "later",
                       has_token ? "" : ", or set HF_TOKEN for a higher limit");
  }
  if (response.status >= 500 || response.status == 408) {
    return fmt::format("{} is failing ({}). Try again later", server, response.describe());
  }
  if (response.status == 200) {
    return fmt::format(
        "{} does not answer as a hub does: it names no commit. Check HF_ENDPOINT, and whether a "
        "proxy or a log-in page is in the way",
        server);
  }
  return fmt::format(
      "{} does not serve it ({}). Check the name, the revision '{}', HF_TOKEN and HF_ENDPOINT, or "
      "give the path of a local folder",
      server, response.describe(), address.revision);
}

}  // namespace burnish
