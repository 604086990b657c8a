#include "text/chat/image_parts.h"

#include "base/error.h"
#include "base/strings.h"
#include "text/chat/probes.h"

namespace burnish {
namespace {

// Noncharacters, as in text/chat/marks.h. The key lies between them.
constexpr std::string_view kImageOpen = "\ufdd0\ufdd5";
constexpr std::string_view kImageClose = "\ufdd0\ufdd6";

// Calls visit(text before it, key) for each mark, and returns the text after the last.
std::string_view for_each_image_mark(std::string_view text, const auto& visit) {
  for (size_t open = text.find(kImageOpen), close = 0;
       (close = text.find(kImageClose, open)) != std::string_view::npos; open = text.find(kImageOpen)) {
    const size_t key = open + kImageOpen.size();
    visit(text.substr(0, open), parse_number<uint64_t>(text.substr(key, close - key)));
    text.remove_prefix(close + kImageClose.size());
  }
  return text;
}

Json text_part(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

bool shows_content(const ChatRenderer& renderer, const Json& content, std::string_view wanted) try {
  const Json messages = Json::array({{{"role", "user"}, {"content", content}}});
  const std::string text = renderer.render({messages}, true).text;
  return text.find(wanted) != std::string::npos && text.find("'type'") == std::string::npos;
} catch (const InputError&) {
  return false;
}

// `content` is Jinja that sets that name from `message.content`, where `condition` holds.
std::string preamble_of_contents(std::string_view condition, std::string_view content) {
  return fmt::format(R"({{%- set mended = namespace(messages=[]) %}}
{{%- for message in messages %}}
    {{%- if {} %}}
        {}
        {{%- set mended.messages = mended.messages + [dict(message, content=content)] %}}
    {{%- else %}}
        {{%- set mended.messages = mended.messages + [message] %}}
    {{%- endif %}}
{{%- endfor %}}
{{%- set messages = mended.messages %}}
)",
                     condition, content);
}

}  // namespace

std::string image_mark(std::optional<uint64_t> key) {
  return fmt::format("{}{}{}", kImageOpen, key ? std::to_string(*key) : "", kImageClose);
}

std::string replace_image_marks(std::string_view text,
                                const std::function<std::string(std::optional<uint64_t>)>& replacement) {
  std::string replaced;
  const std::string_view rest =
      for_each_image_mark(text, [&](std::string_view before, std::optional<uint64_t> key) {
        (replaced += before) += replacement(key);
      });
  return replaced += rest;
}

void split_at_images(Json& message) {
  Json parts = Json::array();
  const auto add_text = [&](std::string_view text) {
    if (!text.empty()) parts.push_back(text_part(text));
  };
  const std::string_view rest = for_each_image_mark(
      text_field(message, "content"), [&](std::string_view before, std::optional<uint64_t> /*key*/) {
        add_text(before);
        parts.push_back({{"type", "image"}});
      });
  if (parts.empty()) return;
  add_text(rest);
  message["content"] = std::move(parts);
}

std::string preamble_for_plain_text(const std::string& source, const std::string& name,
                                    const Tokenizer& tokenizer) {
  if (source.find("image") == std::string::npos) return "";
  const ChatRenderer renderer(source, name, tokenizer);
  if (shows_content(renderer, probe::kAnswer, probe::kAnswer) ||
      !shows_content(renderer, Json::array({text_part(probe::kAnswer)}), probe::kAnswer))
    return "";
  return preamble_of_contents("message.content is string",
                              "{%- set content = [{'type': 'text', 'text': message.content}] %}");
}

std::string preamble_for_images(const ChatRenderer& renderer, std::string_view marker,
                                std::string_view part) {
  const Json content = Json::array({{{"type", "image"}}, text_part(probe::kAnswer)});
  if (shows_content(renderer, content, marker)) return "";
  return preamble_of_contents(
      "message.content is sequence and message.content is not string and message.content | "
      "selectattr('type', 'eq', 'image') | list",
      fmt::format("{{%- set content %}}{{%- for part in message.content %}}{{{{- {} if part.type == 'image' "
                  "else part.text }}}}{{%- endfor %}}{{%- endset %}}",
                  dump_json(part)));
}

size_t expand_images(ChatText& chat, std::string_view marker, std::span<const std::string> texts) {
  const std::string source = std::exchange(chat.text, {});
  std::vector<std::pair<size_t, size_t>> moves = {{0, 0}};  // a place in `source`, and the same in the result
  size_t count = 0;
  for (size_t at = source.find(marker); at != std::string::npos;
       at = source.find(marker, at + marker.size())) {
    const auto guard = std::ranges::upper_bound(chat.guards, at);
    if ((guard != chat.guards.end() && *guard < at + marker.size()) || ++count > texts.size()) continue;
    chat.text.append(source, moves.back().first, at - moves.back().first) += texts[count - 1];
    moves.emplace_back(at + marker.size(), chat.text.size());
  }
  chat.text.append(source, moves.back().first);
  const auto move = [&](size_t& place) {
    const auto [from, to] = *std::prev(std::ranges::upper_bound(moves, std::pair(place, SIZE_MAX)));
    place = to + (place - from);
  };
  std::ranges::for_each(chat.guards, move);
  for (TurnSpan& turn : chat.turns) {
    for (size_t* place : {&turn.prompt_end, &turn.trained.begin, &turn.trained.end}) move(*place);
  }
  for (std::vector<ByteSpan>* spans : {&chat.never_trained, &chat.always_trained}) {
    for (ByteSpan& span : *spans) {
      move(span.begin);
      move(span.end);
    }
  }
  return count;
}

}  // namespace burnish
