#include "text/jinja/output.h"

namespace burnish::jinja {

std::string_view GenerationTracker::capture(const Output& output) {
  const auto address = reinterpret_cast<uintptr_t>(output.text.view().data());
  for (const auto& [begin, end] : output.generated.items()) {
    output.text.sandbox().spend(sizeof(Mark));  // the map is outside the sandbox, so steps must bound it
    if (end > begin) marks_.emplace(address + end, Mark{end - begin});
  }
  return output.text.view();
}

void GenerationTracker::write(Output& output, std::string_view text) {
  const auto begin = reinterpret_cast<uintptr_t>(text.data());
  const uintptr_t end = begin + text.size();
  for (auto next = marks_.upper_bound(begin); next != marks_.end(); ++next) {
    auto& [mark_end, mark] = *next;
    const uintptr_t from = std::max(begin, mark_end - mark.size);
    if (from >= end) break;
    const size_t at = output.text.size();
    output.generated.push({at + (from - begin), at + (std::min(end, mark_end) - begin)});
    mark.written = true;
  }
  output.text << text;
}

void GenerationTracker::check_all_written() const {
  if (std::all_of(marks_.begin(), marks_.end(), [](const auto& entry) { return entry.second.written; }))
    return;
  throw Fault(
      "text from a 'generation' block was changed or dropped before it was printed; put the block around the "
      "place that prints it");
}

}  // namespace burnish::jinja
