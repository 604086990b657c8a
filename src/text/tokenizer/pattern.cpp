#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/error.h"
#include "base/strings.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizing {
namespace {

template <typename T>
std::unique_ptr<T, void (*)(T*)> own_pcre2(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

// The construct that starts `rest`, if both engines accept it and give it different meanings.
std::string_view ambiguous_construct(std::string_view rest, bool in_class) {
  if (rest.starts_with("\\p{") || rest.starts_with("\\P{")) {
    const std::string_view property = rest.substr(0, rest.find('}') + 1);
    return property.size() > std::string_view("\\p{Lu}").size() ? property : "";  // a script, say
  }
  for (const std::string_view escape : {"\\w", "\\W", "\\b", "\\B", "\\h", "\\H", "\\v", "\\V"}) {
    if (rest.starts_with(escape)) return escape;
  }
  for (const std::string_view syntax : in_class ? std::array{"[", "&&"} : std::array{"(?m", "{,"}) {
    if (rest.starts_with(syntax)) return syntax;
  }
  if (!in_class && rest.starts_with('{')) {  // {n,m}+ is possessive only in PCRE2
    const size_t end = rest.find_first_not_of("0123456789,", 1);
    if (end != std::string_view::npos && rest.substr(end).starts_with("}+")) return rest.substr(0, end + 2);
  }
  return "";
}

void refuse_ambiguous_constructs(std::string_view source, const std::string& where) {
  bool in_class = false;
  for (size_t i = 0; i < source.size(); ++i) {
    if (const std::string_view construct = ambiguous_construct(source.substr(i), in_class);
        !construct.empty()) {
      throw InputError(
          "{}: `{}` in a regular expression is not supported. Patterns may use literals, plain classes, \\s, "
          "\\d, general categories such as \\p{{L}}, groups, look-around and repeats",
          where, excerpt(construct));
    }
    if (source[i] == '[' || source[i] == ']') in_class = source[i] == '[';
    if (source[i] == '\\') ++i;
  }
}

// A copy of `text` with stand-ins for the characters that PCRE2 would misjudge; empty if there are none.
std::string with_stand_ins(std::string_view text) {
  std::string copy;
  for (size_t at = 0; at < text.size();) {
    const auto [code, length] = first_character(text.substr(at));
    if (length > 2 && stand_in(code) != code) {
      if (copy.empty()) copy = text;
      copy.replace(at, length, to_utf8(stand_in(code)));
    }
    at += length;
  }
  return copy;
}

// The families' patterns back up over a run of spaces or capitals a few times at most. A limit that grows
// with the text lets them through at any length, and still stops a pattern that explodes.
uint32_t match_limit(size_t text_size) { return std::min<uint64_t>(10'000'000 + 32 * text_size, UINT32_MAX); }

}  // namespace

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

class Pattern::Regex {
 public:
  Regex(const std::string& source, const std::string& where) : where_(where) {
    refuse_ambiguous_constructs(source, where);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                              &offset, nullptr));
    if (!code_) {
      throw InputError("{}: the regular expression is not valid at byte {}: {}", where, offset,
                       pcre2_message(error));
    }
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // where this fails, PCRE2 interprets the pattern
  }

  std::vector<ByteSpan> find_all(std::string_view text) const {
    const std::string copy = with_stand_ins(text);
    if (!copy.empty()) text = copy;
    const auto data = own_pcre2(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const auto context = own_pcre2(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    pcre2_set_match_limit(context.get(), match_limit(text.size()));
    const PCRE2_SIZE* match = pcre2_get_ovector_pointer(data.get());

    std::vector<ByteSpan> matches;
    for (size_t from = 0; search(text, from, data.get(), context.get());) {
      // As in Oniguruma, an empty match does not count where another match ended.
      if (matches.empty() || match[1] > matches.back().end) matches.push_back({match[0], match[1]});
      if (match[1] == text.size()) break;
      from = match[1] + (match[0] == match[1] ? first_character(text.substr(match[1])).length : 0);
    }
    return matches;
  }

 private:
  bool search(std::string_view text, size_t from, pcre2_match_data* data,
              pcre2_match_context* context) const {
    // PCRE2's own check of the UTF-8 would read the rest of the text for every match.
    const auto run = [&](uint32_t options) {
      return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                         PCRE2_NO_UTF_CHECK | options, data, context);
    };
    int result = run(0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = run(PCRE2_NO_JIT);  // the interpreter uses the heap
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
      throw InputError("{}: the regular expression gave up on \"{}\": {}. Simplify it, or shorten the text",
                       where_, excerpt(text.substr(from)), pcre2_message(result));
    }
    return result >= 0;
  }

  std::string where_;
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
};

Pattern Pattern::literal(std::string text) {
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(const std::string& source, const std::string& where) {
  Pattern pattern;
  pattern.regex_ = std::make_shared<Regex>(source, where);
  return pattern;
}

std::vector<ByteSpan> Pattern::find_all(std::string_view text) const {
  if (regex_) return regex_->find_all(text);
  std::vector<ByteSpan> matches;
  for (size_t at = text.find(literal_); at != std::string_view::npos;
       at = text.find(literal_, matches.back().end)) {
    matches.push_back({at, at + literal_.size()});
  }
  return matches;
}

}  // namespace burnish::tokenizing
