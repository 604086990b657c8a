#include "serve/message_parts.h"

#include <algorithm>

#include "base/strings.h"

namespace burnish::serve {
namespace {

// Up to the first `mark`; or, while more may come, up to what may be its start.
std::string_view before_mark(std::string_view text, std::string_view mark, bool is_whole) {
  if (const size_t found = text.find(mark); found != std::string_view::npos || is_whole)
    return text.substr(0, found);
  size_t held = std::min(text.size(), mark.size());
  while (!text.ends_with(mark.substr(0, held))) --held;
  return text.substr(0, text.size() - held);
}

}  // namespace

MessageSplitter::Parts MessageSplitter::split(std::string_view text, bool is_whole, bool has_calls) const {
  const std::string_view open = trim(tags.open);
  const std::string_view close = trim(tags.close);
  if (!is_whole && open.starts_with(trim_start(text))) return {};
  Parts parts{.content = text};
  const bool opens = trim_start(text).starts_with(open);
  if (opens || starts_in_reasoning) {
    parts.has_preamble = true;
    if (opens) text = trim_start(text).substr(open.size());
    parts.reasoning = trim(before_mark(text, close, is_whole));
    const size_t end = text.find(close);
    parts.is_reasoning = end == std::string_view::npos;
    parts.content = parts.is_reasoning ? "" : trim_start(text.substr(end + close.size()));
  }
  if (starts_of_calls.empty() || (is_whole && !has_calls)) return parts;
  const std::string_view all = parts.content;
  for (const std::string& start : starts_of_calls)
    parts.content = std::min(parts.content, trim_end(before_mark(all, start, is_whole)));
  return parts;
}

}  // namespace burnish::serve
