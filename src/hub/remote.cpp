#include "hub/remote.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"
#include "hub/digest.h"
#include "hub/download.h"
#include "hub/listing.h"
#include "hub/names.h"

namespace burnish {

RemoteRepository::RemoteRepository(const std::string& name, std::string revision, HubSettings settings,
                                   HubCallbacks callbacks, RepositoryKind kind)
    : kind_(kind),
      name_(kind == RepositoryKind::kModel ? name : "datasets/" + name),
      revision_(std::move(revision)),
      settings_(std::move(settings)),
      callbacks_(std::move(callbacks)),
      cache_(settings_.cache, name, kind),
      commit_(cache_.cached_commit(revision_).value_or("")),
      was_cached_(!commit_.empty()) {}

// A branch may have moved since it was cached. Without a quick answer, the cache serves.
void RemoteRepository::look_for_update() {
  constexpr double kTimeout = 2;
  if (std::exchange(has_looked_for_update_, true) || !was_cached_ || settings_.offline ||
      is_commit(revision_))
    return;
  const FileAddress latest{name_, revision_, kind_ == RepositoryKind::kModel ? "config.json" : "README.md"};
  const FileLookup lookup = look_up_file(
      client(), latest, std::min(settings_.lookup_timeout_seconds, kTimeout), Retries(client(), 1));
  if (lookup.commit.empty() || lookup.commit == commit_) return;
  try {
    cache_.add_commit(revision_, lookup.commit);
  } catch (const RunError& error) {
    return callbacks_.log.warn("{} has a newer commit, which cannot be cached, so the old one is used: {}",
                               name_, error.what());
  }
  callbacks_.log.info("{} has changed on the hub: {} is now commit {}, and was {}", name_, revision_,
                      lookup.commit, commit_);
  commit_ = lookup.commit;
  was_cached_ = cache_.cached_commit(commit_).has_value();
}

void RemoteRepository::require_known_absence(const std::string& file) const {
  if (!assumed_absent_.contains(file)) return;
  throw InputError(
      "{} is not in the cache, and the hub cannot be asked whether it exists. Try again online, or set "
      "@model.chat_template: to plain, if the model has none",
      address(file).subject());
}

fs::path RemoteRepository::require(const std::string& file) {
  look_for_update();
  if (const auto path = cache_.cached_file(commit_, file)) return *path;
  const auto lacks = [&] {
    return InputError("{}: the repository has no {} at revision {}. {}", name_, file, revision_,
                      kind_ == RepositoryKind::kModel ? "Check that it holds a model in Transformers' format"
                                                      : "Check that HF_ENDPOINT serves all of it");
  };
  if (settings_.offline && cache_.is_marked_absent(commit_, file)) throw lacks();
  if (settings_.offline) fail_offline(address(file).subject());

  // A mark of absence is not trusted here: it may stem from a mirror that holds only some of the files.
  const auto known = answers_.find(file);
  const bool found_before = known != answers_.end() && known->second.outcome == FileLookup::Outcome::kFound;
  const FileLookup lookup = found_before ? known->second : learn(file, Patience::kFull);
  if (lookup.outcome == FileLookup::Outcome::kAbsent) throw lacks();
  if (lookup.outcome != FileLookup::Outcome::kFound)
    throw InputError("{}: {}", address(file).subject(), lookup.problem);
  return download(file, lookup);
}

bool RemoteRepository::has(const std::string& file) {
  look_for_update();
  if (cache_.cached_file(commit_, file)) return true;
  if (const auto known = answers_.find(file); known != answers_.end()) {
    return known->second.outcome == FileLookup::Outcome::kFound;
  }
  if (cache_.is_marked_absent(commit_, file)) return false;
  if (const std::optional<bool> is_listed = cache_.lists_file(commit_, file)) return *is_listed;
  if (settings_.offline && !was_cached_) fail_offline(name_);
  if (settings_.offline || hub_failed_) {
    assumed_absent_.insert(file);
    callbacks_.log.info("{} is not in the cache and the hub cannot be asked, so it is taken to be absent",
                        address(file).subject());
    answers_[file] = {};
    return false;
  }

  // Another program may have filled the cache and never asked about this file. That must not stop a model
  // from loading where there is no network, nor hold it up for long.
  const FileLookup lookup = learn(file, was_cached_ ? Patience::kBrief : Patience::kFull);
  if (lookup.outcome == FileLookup::Outcome::kFailed) {
    if (!was_cached_) throw InputError("{}: {}", name_, lookup.problem);
    hub_failed_ = true;
    assumed_absent_.insert(file);
    answers_[file] = lookup;
    callbacks_.log.warn("{} is not in the cache and is taken to be absent, because {}",
                        address(file).subject(), lookup.problem);
  } else if (lookup.outcome == FileLookup::Outcome::kUnexplained) {
    callbacks_.log.info("{} is taken to be absent: {} answers with status {}", address(file).subject(),
                        client().server(), lookup.status);
  }
  return lookup.outcome == FileLookup::Outcome::kFound;
}

const std::string& RemoteRepository::commit() {
  look_for_update();
  if (commit_.empty() && settings_.offline) fail_offline(name_);
  if (commit_.empty()) find_commit();
  return commit_;
}

std::vector<std::string> RemoteRepository::list_files() {
  const fs::path listing = cache_.listing(commit());
  std::vector<std::string> files;
  if (is_file(listing)) {
    files = split_at(read_file(listing), "\n");
    std::erase_if(files, std::not_fn(is_contained_path));
    return files;
  }
  if (settings_.offline) return list_cached_files();
  files = fetch_listing(client(), address(""));
  try {
    make_cache_folder(listing.parent_path());
    write_file(listing, join(files, "\n"));
  } catch (const RunError& error) {
    callbacks_.log.info("the hub will be asked for the files of {} again next time: {}", name_, error.what());
  }
  return files;
}

// Another program has filled the cache, and may have had no need of some files.
std::vector<std::string> RemoteRepository::list_cached_files() {
  callbacks_.log.warn(
      "{}: the hub cannot be asked which files it has, so only those in {} are known, and rows may be "
      "missing",
      name_, folder().string());
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder())) {
    if (entry.is_regular_file()) files.push_back(entry.path().lexically_relative(folder()));
  }
  return files;
}

HttpClient& RemoteRepository::client() { return client_ ? *client_ : client_.emplace(settings_, callbacks_); }

FileAddress RemoteRepository::address(const std::string& file) const {
  return {name_, commit_.empty() ? revision_ : commit_, file};
}

FileLookup RemoteRepository::ask(const std::string& file, Patience patience) {
  constexpr double kBriefTimeout = 5;
  constexpr double kBriefWait = 1;
  const double timeout = settings_.lookup_timeout_seconds;
  if (patience == Patience::kBrief) {
    return look_up_file(client(), address(file), std::min(timeout, kBriefTimeout),
                        Retries(client(), 2, kBriefWait));
  }
  return look_up_file(client(), address(file), timeout, Retries(client()));
}

FileLookup RemoteRepository::learn(const std::string& file, Patience patience) {
  using Outcome = FileLookup::Outcome;
  FileLookup lookup = ask(file, patience);
  if (lookup.outcome == Outcome::kFailed) {
    if (was_cached_ && lookup.status == 404 && revision_ != commit_) {
      lookup.problem += fmt::format(". The commit comes from {}; delete that file to start afresh",
                                    cache_.ref(revision_).string());
    }
    return lookup;
  }
  hub_failed_ = false;
  if (!lookup.commit.empty()) adopt_commit(lookup.commit);
  if (lookup.outcome == Outcome::kUnexplained) {
    if (commit_.empty()) find_commit();
    // Now the repository is known to exist. A 403 may still be about rights, so it is not recorded.
    if (lookup.status == 404) lookup.outcome = Outcome::kAbsent;
  }
  if (lookup.outcome == Outcome::kAbsent && !commit_.empty()) {
    try {
      cache_.mark_absent(commit_, file);
    } catch (const RunError& error) {  // a cache that is shared read-only still serves
      callbacks_.log.info("the hub will be asked about {} again next time: {}", file, error.what());
    }
  }
  return answers_[file] = lookup;
}

// Asks for files that nearly every repository has, since a mirror may serve nothing but files.
void RemoteRepository::find_commit() {
  std::string problem;
  for (const char* file : {kind_ == RepositoryKind::kModel ? "config.json" : "README.md", ".gitattributes"}) {
    const FileLookup lookup = ask(file, Patience::kFull);
    if (lookup.outcome == FileLookup::Outcome::kFailed) throw InputError("{}: {}", name_, lookup.problem);
    if (!lookup.commit.empty()) return adopt_commit(lookup.commit);
    problem = lookup.problem;
  }
  throw InputError("{}: there is no such folder here, and {}", name_, problem);
}

void RemoteRepository::adopt_commit(const std::string& commit) {
  const std::string asked = address("").revision;
  if (is_commit(asked) && commit != asked) {
    throw InputError(
        "{}: {} answers with commit {} when asked for {}, and files of two commits must not mix. "
        "Give the former as the revision, or check HF_ENDPOINT",
        name_, client().server(), commit, asked);
  }
  if (commit_.empty()) cache_.add_commit(revision_, commit);
  commit_ = commit;
}

fs::path RemoteRepository::download(const std::string& file, const FileLookup& lookup) {
  const FileAddress source = address(file);
  // A tag that is no digest may be the same for two files, so it cannot name a blob.
  const std::string name =
      lookup.digest.empty() ? "unchecked-" + sha256_hex(source.url_path()) : lookup.digest;
  const BlobLock lock(cache_.lock(name), source.subject(), callbacks_);
  if (const auto path = cache_.cached_file(commit_, file)) return *path;  // another process was quicker

  std::error_code error;
  const uint64_t size = fs::file_size(cache_.blob(name), error);
  if (error || size != lookup.size.value_or(size)) {
    if (lookup.digest.empty()) {
      callbacks_.log.warn("{}: {} gives no checksum, so the download cannot be verified", source.subject(),
                          client().server());
    }
    // Without the lock, a partial file cannot be shared, and so it cannot be resumed either.
    const std::string owner = lock.is_held() ? "" : fmt::format(".{:08x}", std::random_device()());
    download_blob(client(), source, lookup, cache_.blob(name + owner + ".incomplete"), cache_.blob(name));
  }
  return cache_.add_file(commit_, file, name);
}

void RemoteRepository::fail_offline(const std::string& subject) const {
  throw InputError(
      "{} (revision {}) is not in the cache {}, and HF_HUB_OFFLINE forbids a download. Run once without "
      "it, or give the path of a local folder",
      subject, revision_, settings_.cache.string());
}

}  // namespace burnish
