#include "data/store/token_store.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "formats/byte_reader.h"

namespace burnish {
namespace {

// A token is a varint of its id with one of these in the two bits below. Another label follows as a varint.
enum LabelKind : uint64_t { kLabelIgnored, kLabelIsId, kLabelFollows };

}  // namespace

// These follow the tokens. A picture is described with its first tile.
std::string TokenStore::describe_run(const ImageRun& run) {
  std::string bytes;
  for (const int32_t number : {run.tile, run.first, run.rows, run.columns}) bytes += varint_bytes(number);
  if (run.tile > 0) return bytes;
  const size_t store = std::ranges::find(picture_stores_, run.picture->store) - picture_stores_.begin();
  if (store == picture_stores_.size()) picture_stores_.push_back(run.picture->store);
  const std::string record = run.picture->record();
  return bytes + varint_bytes(store) + varint_bytes(record.size()) + record;
}

void TokenStore::add(const Example& example) {
  assert(example.ids.size() == example.labels.size());
  std::string bytes;
  for (size_t i = 0; i < example.ids.size(); ++i) {
    const TokenId label = example.labels[i];
    const LabelKind kind = label == kIgnoredLabel    ? kLabelIgnored
                           : label == example.ids[i] ? kLabelIsId
                                                     : kLabelFollows;
    bytes += varint_bytes(uint64_t{static_cast<uint32_t>(example.ids[i])} << 2 | kind);
    if (kind == kLabelFollows) bytes += varint_bytes(static_cast<uint32_t>(label));
  }
  for (const ImageRun& run : example.images) bytes += describe_run(run);
  const StoredExample stored{.offset = tokens_.size(),
                             .row = example.row,
                             .keys = example.keys,
                             .earlier_prompts = static_cast<uint32_t>(example.earlier_prompts.size()),
                             .image_runs = static_cast<uint32_t>(example.images.size()),
                             .bytes = static_cast<uint32_t>(bytes.size()),
                             .length = static_cast<int32_t>(example.ids.size()),
                             .target_count = static_cast<int32_t>(count_targets(example.labels)),
                             .first_target = static_cast<uint32_t>(first_target(example.labels)),
                             .mark = static_cast<uint32_t>(example.mark),
                             .was_cut = example.was_cut()};
  bytes.append(reinterpret_cast<const char*>(example.earlier_prompts.data()),
               example.earlier_prompts.size() * sizeof(uint64_t));
  tokens_.append(bytes);
  index_.append({reinterpret_cast<const char*>(&stored), sizeof(stored)});
}

StoredExample TokenStore::at(int64_t position) const {
  constexpr uint64_t kPageBytes = 128 * sizeof(StoredExample);
  assert(position >= 0 && position < size());
  const uint64_t offset = position * sizeof(StoredExample);
  const std::lock_guard lock(mutex_);
  if (offset < page_offset_ || offset >= page_offset_ + page_.size()) {
    const uint64_t start = offset - offset % kPageBytes;
    page_ = index_.read(start, std::min(kPageBytes, index_.size() - start));
    page_offset_ = start;
  }
  StoredExample stored;
  std::memcpy(&stored, page_.data() + (offset - page_offset_), sizeof(stored));
  return stored;
}

Tokens TokenStore::read(int64_t position) const {
  const StoredExample stored = at(position);
  const std::string content = tokens_.read(stored.offset, stored.bytes);
  ByteReader bytes(content);
  Tokens tokens{std::vector<TokenId>(stored.length), std::vector<TokenId>(stored.length, kIgnoredLabel)};
  for (int32_t i = 0; i < stored.length; ++i) {
    const uint64_t value = bytes.varint();
    tokens.ids[i] = static_cast<TokenId>(value >> 2);
    if ((value & 3) == kLabelIsId) tokens.labels[i] = tokens.ids[i];
    if ((value & 3) == kLabelFollows) tokens.labels[i] = static_cast<TokenId>(bytes.varint());
  }
  std::shared_ptr<const Picture> picture;
  for (uint32_t i = 0; i < stored.image_runs; ++i) {
    ImageRun& run = tokens.images.emplace_back();
    for (int32_t* number : {&run.tile, &run.first, &run.rows, &run.columns})
      *number = static_cast<int32_t>(bytes.varint());
    if (run.tile == 0) {
      const PictureStore& store = *picture_stores_[bytes.varint()];
      picture = store.open(bytes.take(bytes.varint()));
    }
    run.picture = picture;
  }
  return tokens;
}

std::vector<uint64_t> TokenStore::prompt_keys(int64_t position) const {
  const StoredExample stored = at(position);
  std::vector<uint64_t> keys(stored.earlier_prompts);
  if (!keys.empty()) {
    const std::string bytes = tokens_.read(stored.offset + stored.bytes, keys.size() * sizeof(uint64_t));
    std::memcpy(keys.data(), bytes.data(), bytes.size());
  }
  keys.insert(keys.end(), {stored.keys.prompt, stored.keys.tokens});
  return keys;
}

const Tokens& TokenStore::keep(int64_t position) const {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = kept_.find(position); found != kept_.end()) return found->second;
  }
  Tokens tokens = read(position);
  const std::lock_guard lock(mutex_);
  return kept_.try_emplace(position, std::move(tokens)).first->second;
}

}  // namespace burnish
