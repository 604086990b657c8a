#include "data/row_keys.h"

#include <algorithm>

#include "base/random.h"
#include "base/strings.h"
#include "text/chat.h"

namespace burnish {
namespace {

// FNV-1a within a text, which is quick, and a stronger mix between texts.
Random add_text(Random hash, std::string_view text) {
  uint64_t state = 0xcbf29ce484222325;
  for (const unsigned char byte : trim(text)) state = (state ^ byte) * 0x100000001b3;
  return hash.fork(state);
}

// A null counts as absent, and an object's members in any order.
Random add_value(Random hash, const Json& value) {
  if (value.is_string()) return add_text(hash, value.get_ref<const std::string&>());
  if (value.is_binary() && value.get_binary().has_subtype())
    return hash.fork(value.get_binary().subtype());  // see RowImages
  if (value.is_number_integer()) return hash.fork(value.get<int64_t>());
  if (value.is_array()) {
    for (const Json& item : value) hash = add_value(hash, item);
    return hash.fork(value.size());
  }
  if (!value.is_object()) return value.is_null() ? hash : add_text(hash, dump_json(value));
  uint64_t members = 0;
  for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
    if (!member.is_null()) members += add_value(add_text({}, name), member).bits(0);
  }
  return hash.fork(members);
}

}  // namespace

uint64_t content_key(const Json& row) { return add_value({}, row).bits(0); }

uint64_t prompt_key(std::string_view text) { return add_text(add_text({}, "user"), text).bits(0); }

std::vector<uint64_t> prompt_keys(const Json& messages, const Json& tools,
                                  const std::optional<std::string>& usual_system) {
  std::vector<uint64_t> keys;
  Random hash = add_value({}, tools);
  for (size_t i = 0; i < messages.size(); ++i) {
    const Json& message = messages[i];
    if (i == 0 && role_of(message) == "system" && text_field(message, "content") == usual_system) continue;
    if (i > 0 && role_of(message) == "assistant") {
      keys.push_back(hash.bits(0));
      if (i + 1 == messages.size()) return keys;
    }
    hash = add_value(add_text(hash, role_of(message)), message["content"]);
    if (!calls_tools(message)) continue;
    for (const Json& call : message["tool_calls"]) hash = add_value(hash, call["function"]);
  }
  keys.push_back(hash.bits(0));
  return keys;
}

std::vector<uint64_t> prompt_keys(std::span<const TokenId> ids, std::span<const TokenId> labels) {
  std::vector<uint64_t> keys;
  Random hash;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (i > 1 && labels[i] != kIgnoredLabel && labels[i - 1] == kIgnoredLabel) keys.push_back(hash.bits(0));
    hash = hash.fork(ids[i]);
  }
  return keys;
}

uint64_t sequence_key(std::span<const TokenId> ids) {
  Random hash;
  for (const TokenId id : ids) hash = hash.fork(id);
  return hash.bits(0);
}

KeySet::KeySet(std::vector<uint64_t> keys) : keys_(std::move(keys)) { std::ranges::sort(keys_); }

KeySet KeySet::read(const fs::path& file) {
  if (!is_there(file)) return {};
  const InputFile input(file);
  std::vector<uint64_t> keys(input.size() / sizeof(uint64_t));
  input.read(0, std::as_writable_bytes(std::span(keys)));
  return KeySet(std::move(keys));
}

bool KeySet::contains(uint64_t key) const { return std::ranges::binary_search(keys_, key); }

void KeySet::write(const fs::path& file, const PromptWalk& more) const {
  constexpr size_t kKeysAtOnce = 8192;
  AtomicFile output(file);
  output.write(std::as_bytes(std::span(keys_)));
  std::vector<uint64_t> piece;
  more([&](uint64_t key) {
    if (!contains(key)) piece.push_back(key);
    if (piece.size() < kKeysAtOnce) return;
    output.write(std::as_bytes(std::span(piece)));
    piece.clear();
  });
  output.write(std::as_bytes(std::span(piece)));
  output.commit();
}

}  // namespace burnish
