#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "data/row_encoder.h"
#include "data/sources/row_source.h"
#include "data/store/token_store.h"

namespace burnish {

// What was logged while rows were read, to be said again when their tokens are reused.
using LoggedMessages = std::vector<std::pair<LogLevel, std::string>>;

// What is known of a source besides its tokens.
struct SourceFacts {
  int64_t rows = 0;  // that were read, those without targets too
  int64_t cut_rows = 0;
  TemplateNeeds needs;
  bool names_images = false;  // whose files the cache cannot vouch for, even if their rows were skipped
};

// The place in the cache for the tokens that one encoder makes of one source. Its name is a digest of the
// data's content, the tokenizer, the template, the options and the code, so it never goes stale. A file
// appears whole or not at all and is never changed, so runs may share the folder. No failure here stops a
// run.
class CachedTokens {
 public:
  // The arguments must outlive it.
  CachedTokens(const RowEncoder& encoder, const RowSource& source, const Log& log);

  // Null unless they are there and sound. The log is told all that it was told when they were made.
  std::shared_ptr<TokenStore> load(SourceFacts& facts) const;

  // An empty store, on the cache's disk if that may be written.
  std::shared_ptr<TokenStore> start() const;
  void save(const TokenStore& store, const SourceFacts& facts, const LoggedMessages& messages) const;

 private:
  bool may_write() const;

  const DataOptions& options_;
  const RowSource& source_;
  const Log& log_;
  std::optional<fs::path> path_;  // none where caching is off, or would not pay
};

}  // namespace burnish
