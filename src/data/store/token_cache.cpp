#include "data/store/token_cache.h"

#include <algorithm>
#include <chrono>

#include "base/strings.h"
#include "data/option_keys.h"
#include "formats/byte_reader.h"
#include "hub/digest.h"
#include "text/chat/days.h"

// A file is the store's tokens, its index, a JSON summary, and the summary's length in 8 bytes.

namespace burnish {
namespace {

constexpr std::string_view kCodeDigest =
#include "code_digest.inc"
    ;
constexpr std::string_view kTokensExtension = ".tokens";
constexpr size_t kCachePieceBytes = size_t{1} << 20;

// Less is tokenized in a moment. So are the first rows of a file that it would take minutes to hash.
bool is_worth_caching(const RowSource& source) {
  constexpr uint64_t kFewestBytes = 256 << 10;
  constexpr int64_t kFewestRows = 5000;
  return source.files().local_bytes().value_or(kFewestBytes) >= kFewestBytes &&
         source.most_rows() >= kFewestRows;
}

std::string describe_options(const DataOptions& options) {
  return dump_json({Keys().add(declare_data_keys, options).values(kShapesTokens), options.prompt_is_recorded,
                    options.completion_is_recorded, options.is_of_a_stored_run, options.use});
}

// Visits the bytes a piece at a time, and returns a digest of them.
template <typename Visit>
std::string digest_pieces(const SpillFile& bytes, const Visit& visit) {
  std::string digest;
  for (uint64_t offset = 0; offset < bytes.size(); offset += kCachePieceBytes) {
    const std::string piece = bytes.read(offset, std::min<uint64_t>(kCachePieceBytes, bytes.size() - offset));
    visit(piece);
    digest = sha256_hex(digest.append(sha256_hex(piece)));
  }
  return digest;
}

Json read_cache_summary(const fs::path& path) {
  const uint64_t size = fs::file_size(path);
  const InputFile file(path);
  const uint64_t length = size < 8 ? UINT64_MAX : little_endian(file.read(size - 8, 8));
  if (length > std::min<uint64_t>(size - 8, kMaxRowBytes)) throw InputError("it is cut off");
  return parse_json(file.read(size - 8 - length, length), "its summary");
}

SpillFile open_cached_part(const fs::path& path, const Json& part) {
  SpillFile bytes(InputFile(path), part.at("offset"), part.at("bytes"));
  if (Json(digest_pieces(bytes, [](const std::string& /*piece*/) {})) != part.at("digest"))
    throw InputError("it does not match its checksum");
  return bytes;
}

// A run that still reads a removed file keeps it until it ends.
void remove_unused_tokens(const fs::path& folder) {
  constexpr std::chrono::hours kKeptFor(30 * 24);
  constexpr std::chrono::hours kPartialKeptFor(24);
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored), end; entry != end; entry.increment(ignored)) {
    const std::string name = entry->path().filename();
    if (name.find(kTokensExtension) != kSha256Digits) continue;
    const fs::file_time_type used = entry->last_write_time(ignored);
    if (!ignored &&
        used < fs::file_time_type::clock::now() - (name.ends_with(".partial") ? kPartialKeptFor : kKeptFor))
      fs::remove(entry->path(), ignored);
  }
}

}  // namespace

CachedTokens::CachedTokens(const RowEncoder& encoder, const RowSource& source, const Log& log)
    : options_(encoder.options()), source_(source), log_(log) {
  if (!options_.cache_folder || !is_worth_caching(source)) return;
  const std::optional<std::string> model = encoder.describe_model();
  if (!model) return;
  const std::string recipe = fmt::format("{}\n{}\n{}\n{}", kCodeDigest, *model, describe_options(options_),
                                         writes_the_date(*model) ? options_.day.value_or(today()) : "");
  path_ =
      *options_.cache_folder / (sha256_hex(recipe + source.files().describe_content()) += kTokensExtension);
}

std::shared_ptr<TokenStore> CachedTokens::load(SourceFacts& facts) const {
  std::error_code ignored;
  if (!path_ || !is_there(*path_)) return nullptr;
  std::shared_ptr<TokenStore> store;
  LoggedMessages messages;
  std::string dataset;
  try {
    const Json summary = read_cache_summary(*path_);
    store = std::make_shared<TokenStore>(open_cached_part(*path_, summary.at("tokens")),
                                         open_cached_part(*path_, summary.at("index")));
    summary.at("messages").get_to(messages);
    summary.at("dataset").get_to(dataset);
    facts = {summary.at("rows"), summary.at("cut_rows")};
    facts.needs.add(summary.at("needs").get<TemplateNeeds::Flags>());
  } catch (const std::exception& error) {
    log_.warn("the cached tokens in {} cannot be used ({}), so the rows are tokenized again", path_->string(),
              excerpt(error.what(), 200));
    return nullptr;
  }
  if (options_.may_write_cache) fs::last_write_time(*path_, fs::file_time_type::clock::now(), ignored);
  log_.info("Using the cached tokens of {}{}", options_.dataset,
            dataset == options_.dataset ? "" : ", which was then named " + dataset);
  for (const auto& [level, message] : messages)
    level == LogLevel::kWarning ? log_.warn("{}", message) : log_.info("{}", message);
  return store;
}

std::shared_ptr<TokenStore> CachedTokens::start() const {
  std::vector<fs::path> folders;
  if (may_write()) {
    std::error_code ignored;
    fs::create_directories(folders.emplace_back(path_->parent_path()), ignored);
  }
  return std::make_shared<TokenStore>(SpillFile(folders), SpillFile(folders));
}

void CachedTokens::save(const TokenStore& store, const SourceFacts& facts,
                        const LoggedMessages& messages) const try {
  if (!may_write() || facts.names_images) return;
  if (source_.files().have_changed())
    return log_.warn("{} changed while it was read, so the rows may be of both versions", options_.dataset);
  remove_unused_tokens(path_->parent_path());
  AtomicFile file(*path_);
  const auto write_part = [&](const SpillFile& bytes, uint64_t offset) {
    return Json{{"offset", offset},
                {"bytes", bytes.size()},
                {"digest", digest_pieces(bytes, [&](const std::string& piece) { file.write(piece); })}};
  };
  Json summary = {{"dataset", options_.dataset},
                  {"messages", messages},
                  {"rows", facts.rows},
                  {"cut_rows", facts.cut_rows},
                  {"needs", facts.needs.flags()}};
  summary["tokens"] = write_part(store.tokens(), 0);
  summary["index"] = write_part(store.index(), store.tokens().size());
  const std::string end = dump_json(summary);
  file.write(end + fixed_width_bytes<uint64_t>(end.size()));
  file.commit();
} catch (const RunError& error) {
  log_.warn(
      "the tokens are not kept for the next run: {}. data.cache_dir names another folder, and null none",
      error.what());
}

bool CachedTokens::may_write() const { return path_ && options_.may_write_cache; }

}  // namespace burnish
