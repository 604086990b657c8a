#include "text/tokenizer/tokenizer_file.h"

#include <algorithm>
#include <istream>
#include <streambuf>

#include "base/files.h"
#include "base/json_builder.h"
#include "base/strings.h"

namespace burnish::tokenizing {
namespace {

// Thirty times Gemma's file. It lets offsets into the spellings take 32 bits.
constexpr uint64_t kMaxTokenizerBytes = uint64_t{1} << 30;

class ChunkedInput : public std::streambuf {
 public:
  explicit ChunkedInput(const fs::path& path) : file_(path) {
    if (file_.size() <= kMaxTokenizerBytes) return;
    throw InputError("{} holds {}, and a tokenizer may take {} at most. Check that it is the right file",
                     path.string(), format_bytes(file_.size()), format_bytes(kMaxTokenizerBytes));
  }

 private:
  int_type underflow() override {
    chunk_ = file_.read(offset_, std::min<uint64_t>(1 << 16, file_.size() - offset_));
    if (chunk_.empty()) return traits_type::eof();
    if (offset_ == 0) refuse_lfs_pointer(file_.path(), chunk_);
    offset_ += chunk_.size();
    setg(chunk_.data(), chunk_.data(), chunk_.data() + chunk_.size());
    return traits_type::to_int_type(chunk_[0]);
  }

  InputFile file_;
  uint64_t offset_ = 0;
  std::string chunk_;
};

// The merges as they are spelled, end to end. They may come before the vocabulary that gives them ids.
struct SpelledMerges {
  std::string halves;
  std::vector<uint32_t> bounds{0};  // where each half starts, and where the last one ends

  void add_half(std::string_view half) {
    bounds.push_back(static_cast<uint32_t>(halves.append(half).size()));
  }
  size_t size() const { return (bounds.size() - 1) / 2; }
  std::string_view between(size_t first, size_t last) const {
    return std::string_view(halves).substr(bounds[first], bounds[last] - bounds[first]);
  }
};

// Takes the parser's events. It builds a tree, except that model.vocab and model.merges go into tables.
class TokenizerEvents final : public JsonBuilder {
 public:
  explicit TokenizerEvents(const fs::path& path) : path_(path.string()) {}

  Vocabulary vocabulary;
  SpelledMerges merges;

  bool number_unsigned(uint64_t value) override {
    if (place_ != Place::kVocabulary || value >= Vocabulary::kMaxSize) return add(value);
    const auto id = static_cast<TokenId>(value);
    if (vocabulary.find(key_)) fail(fmt::format("model.vocab: \"{}\" is listed twice", excerpt(key_)));
    if (const std::string_view other = vocabulary.spelling(id); !other.empty()) {
      fail(fmt::format("model.vocab: \"{}\" and \"{}\" both have the id {}", excerpt(other), excerpt(key_),
                       id));
    }
    vocabulary.add(key_, id);
    return true;
  }

  bool string(std::string& value) override {
    if (place_ == Place::kMergePair) {
      if (++pair_size_ > 2) fail_merge(merges.size() - 1);
      merges.add_half(value);
    } else if (place_ == Place::kMerges) {
      add_joined_merge(value);
    } else {
      add(value);
    }
    return true;
  }

  bool key(std::string& name) override {
    key_ = name;
    if (depth() == 1) in_model_ = name == "model";
    return place_ == Place::kVocabulary || JsonBuilder::key(name);
  }

  bool start_object(size_t) override { return enter("vocab", Place::kVocabulary); }

  bool end_object() override {
    place_ = Place::kTree;
    return JsonBuilder::end_object();
  }

  bool start_array(size_t) override {
    if (place_ != Place::kMerges) return enter("merges", Place::kMerges);
    place_ = Place::kMergePair;
    pair_size_ = 0;
    return true;
  }

  bool end_array() override {
    const bool ends_pair = place_ == Place::kMergePair;
    if (ends_pair && pair_size_ != 2) fail_merge(merges.size());
    place_ = ends_pair ? Place::kMerges : Place::kTree;
    return ends_pair || JsonBuilder::end_array();
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view cause = error.what();
    fail(fmt::format("not valid JSON: {}", excerpt(cause.substr(cause.find("] ") + 2), 240)));
  }

 private:
  enum class Place : uint8_t { kTree, kVocabulary, kMerges, kMergePair };

  [[noreturn]] void fail(std::string_view cause) const {
    throw InputError("{}: {}. Correct the file, or download it again", path_, cause);
  }

  [[noreturn]] void fail_merge(size_t index) const {
    fail(fmt::format(R"(model.merges[{}]: expected two tokens, as "a b" or ["a", "b"])", index));
  }

  void add_joined_merge(std::string_view merge) {
    if (merge.starts_with("#version")) return;  // the heading of a merges.txt
    if (std::ranges::count(merge, ' ') != 1) fail_merge(merges.size());
    merges.add_half(merge.substr(0, merge.find(' ')));
    merges.add_half(merge.substr(merge.find(' ') + 1));
  }

  // A table takes nothing but its own entries.
  void require_tree() const {
    if (place_ == Place::kVocabulary) {
      fail(fmt::format("model.vocab: the id of \"{}\" must be a whole number below {}", excerpt(key_),
                       Vocabulary::kMaxSize));
    }
    if (place_ != Place::kTree) fail_merge(merges.size());
  }

  bool add(Json value) override {
    require_tree();
    return JsonBuilder::add(std::move(value));
  }

  // The container stays empty in the tree if it is the model's member `table_key`.
  bool enter(std::string_view table_key, Place table) {
    if (depth() == kMaxJsonDepth) fail(fmt::format("JSON nested more than {} deep", kMaxJsonDepth));
    require_tree();
    if (in_model_ && depth() == 2 && key_ == table_key) place_ = table;
    return open();
  }

  std::string path_;
  std::string key_;
  Place place_ = Place::kTree;
  bool in_model_ = false;
  int pair_size_ = 0;
};

void refuse_other_models(const Field& model) {
  if (!model)
    model.fail("it is missing, so this is not a tokenizer that `tokenizers` saved. Download the file again");
  // The oldest files, such as GPT-2's, name no type.
  const std::string type = model["type"].string_or(model["merges"] ? "BPE" : "");
  if (type != "BPE") {
    model.fail("{} is not supported. Supported: BPE",
               type.empty() ? "a model without merges" : "the model " + excerpt(type));
  }
  if (const Field dropout = model["dropout"]; dropout.number_or(0) != 0) {
    dropout.fail("BPE dropout is not supported. Set it to null");
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const Field affix = model[key]; !affix.string_or("").empty()) {
      affix.fail(
          "\"{}\" is not supported. Supported: byte-level and SentencePiece-style BPE, which have none",
          excerpt(affix.string()));
    }
  }
}

TokenId require_token(const Vocabulary& vocabulary, std::string_view spelling, const Field& user) {
  if (const auto id = vocabulary.find(spelling)) return *id;
  user.fail("\"{}\" is not in model.vocab. Correct the file, or download it again", excerpt(spelling));
}

std::vector<Merge> resolve_merges(const SpelledMerges& spelled, const Vocabulary& vocabulary,
                                  const Field& field) {
  std::vector<Merge> merges(spelled.size());
  for (size_t i = 0; i < merges.size(); ++i) {
    merges[i] = {.left = require_token(vocabulary, spelled.between(2 * i, 2 * i + 1), field),
                 .right = require_token(vocabulary, spelled.between(2 * i + 1, 2 * i + 2), field),
                 .result = require_token(vocabulary, spelled.between(2 * i, 2 * i + 2), field)};
  }
  return merges;
}

// Some copies of Qwen3.5's file were saved through Qwen 2's class, which put its own pattern there.
Json with_declared_pattern(Json document, const fs::path& config) {
  const Field declared = Field::read_if_exists(config)["pretokenize_regex"];
  const Json::json_pointer place("/pre_tokenizer/pretokenizers/0/pattern/Regex");
  if (declared.is_string() && document.contains(place)) document[place] = declared.string();
  return document;
}

}  // namespace

TokenizerFile read_tokenizer_file(const fs::path& path) {
  ChunkedInput input(path);
  std::istream stream(&input);
  TokenizerEvents events(path);
  Json::sax_parse(stream, &events);

  const Field root(path, with_declared_pattern(events.take(), path.parent_path() / "tokenizer_config.json"));
  const Field model = root["model"];
  refuse_other_models(model);
  if (events.vocabulary.size() == 0)
    model["vocab"].fail("expected tokens and their ids. Download the file again");
  if (!model["merges"].is_list()) model["merges"].fail("expected a list. Download the file again");

  BpeOptions options{.fuse_unknown = model["fuse_unk"].flag_or(false),
                     .byte_fallback = model["byte_fallback"].flag_or(false),
                     .ignore_merges = model["ignore_merges"].flag_or(false)};
  if (const Field unknown = model["unk_token"])
    options.unknown = require_token(events.vocabulary, unknown.string(), unknown);
  std::vector<Merge> merges =
      resolve_merges(std::exchange(events.merges, {}), events.vocabulary, model["merges"]);
  return {root, Bpe(std::move(events.vocabulary), std::move(merges), options)};
}

}  // namespace burnish::tokenizing
