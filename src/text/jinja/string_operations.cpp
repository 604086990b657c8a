#include "text/jinja/string_operations.h"

#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

// The first code point of `rest` decides the form of a Greek sigma, which differs at the end of a word.
std::string lower_case_in_word(char32_t code, bool after_letter, std::string_view rest) {
  return code == U'Σ' && after_letter && !is_cased(code_point(rest)) ? "ς" : lower_case(code);
}

}  // namespace

size_t find_first(Sandbox& sandbox, std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  if (part.size() > text.size()) return std::string_view::npos;
  // Unlike string_view::find, memmem takes linear time on any input.
  const auto* found = static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
  sandbox.spend_on_bytes(found != nullptr ? found - text.data() + part.size() : text.size());
  return found != nullptr ? found - text.data() : std::string_view::npos;
}

size_t find_last(Sandbox& sandbox, std::string_view text, std::string_view part) {
  for (size_t end = text.size(); end >= part.size(); --end) {
    sandbox.spend_on_bytes(part.size());
    if (text.substr(0, end).ends_with(part)) return end - part.size();
  }
  return std::string_view::npos;
}

std::string_view strip(Sandbox& sandbox, std::string_view text, const Value& characters, Ends ends) {
  const auto unwanted = [&](std::string_view character) {
    if (characters.is_none()) return is_space(code_point(character));
    return find_first(sandbox, require_string(characters), character) != std::string_view::npos;
  };
  while (ends != Ends::kRight && !text.empty() && unwanted(first_character(text))) {
    text.remove_prefix(first_character(text).size());
  }
  while (ends != Ends::kLeft && !text.empty() && unwanted(last_character(text))) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

std::string_view replace(Sandbox& sandbox, std::string_view text, std::string_view old_part,
                         std::string_view new_part, int64_t limit) {
  Text result(sandbox);
  for (int64_t done = 0; done != limit; ++done) {
    size_t at = find_first(sandbox, text, old_part);
    if (old_part.empty() && done > 0) {  // it is found once between each two characters
      at = text.empty() ? std::string_view::npos : first_character(text).size();
      sandbox.spend();
    }
    if (at == std::string_view::npos) break;
    result << text.substr(0, at) << new_part;
    text.remove_prefix(at + old_part.size());
  }
  return result.size() == 0 ? text : (result << text).view();
}

std::span<const Value> split_lines(Sandbox& sandbox, std::string_view text, bool keep_ends) {
  Builder<Value> lines(sandbox);
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = text.substr(at);
    const size_t size = rest.starts_with("\r\n") ? 2 : first_character(rest).size();
    at += size;
    if (!is_line_break(code_point(rest))) continue;
    lines.push(text.substr(0, keep_ends ? at : at - size));
    text.remove_prefix(std::exchange(at, 0));
  }
  if (!text.empty()) lines.push(text);
  return lines.items();
}

std::string_view change_case(Sandbox& sandbox, std::string_view text, Case target) {
  sandbox.spend(text.size());
  Text result(sandbox);
  bool after_letter = false;
  while (!text.empty()) {
    const char32_t code = code_point(text);
    text.remove_prefix(first_character(text).size());
    if (target == Case::kFolded) {
      result << folded_case(code);
    } else if (target == Case::kUpper || (target == Case::kSwapped && is_lower(code))) {
      result << upper_case(code);
    } else if (target == Case::kTitle ? !after_letter : target == Case::kCapitalized && result.size() == 0) {
      result << title_case(code);
    } else {
      result << lower_case_in_word(code, after_letter, text);
    }
    after_letter = is_cased(code);
  }
  return result.view();
}

bool has_only_case(std::string_view text, bool (*is_wanted)(char32_t)) {
  bool found = false;
  for (const std::string_view character : Characters(text)) {
    const char32_t code = code_point(character);
    if (!is_cased(code)) continue;
    if (!is_wanted(code)) return false;
    found = true;
  }
  return found;
}

std::string_view pad(Sandbox& sandbox, std::string_view text, int64_t width, std::string_view fill,
                     Ends ends) {
  const int64_t size = length(sandbox, text);
  if (width <= size) return text;
  const int64_t missing = width - size;
  int64_t left = ends == Ends::kLeft ? missing : 0;
  if (ends == Ends::kBoth) left = missing / 2 + (missing & width & 1);  // where Python puts an odd one
  return (Text(sandbox).repeat(fill, left) << text).repeat(fill, missing - left).view();
}

Value escape_html(Sandbox& sandbox, const Value& value) {
  if (value.is_string() && value.marked()) return value;
  Text result(sandbox);
  for (const char& c : to_text(sandbox, value)) {
    switch (c) {
      case '&': result << "&amp;"; break;
      case '<': result << "&lt;"; break;
      case '>': result << "&gt;"; break;
      case '"': result << "&#34;"; break;
      case '\'': result << "&#39;"; break;
      default: result << std::string_view(&c, 1);
    }
  }
  return Value(result.view()).mark();
}

}  // namespace burnish::jinja
