#include "text/chat_template.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "text/chat/call_parser.h"
#include "text/chat/fitting.h"
#include "text/chat/image_parts.h"
#include "text/chat/marks.h"
#include "text/chat/preamble.h"
#include "text/chat/probes.h"
#include "text/chat/response.h"
#include "text/chat/template_files.h"
#include "text/chat/turns.h"

namespace burnish {

// One of a model's templates.
struct TemplateVariant {
  TemplateVariant(std::string source, const std::string& name, const Tokenizer& tokenizer)
      : own(std::move(source), name, tokenizer), guard(tokenizer, own.traits.turn_markers) {
    if (const std::string preamble = rewriting_preamble(own, tokenizer); !preamble.empty())
      rewriting.emplace(preamble + own.source, name + " (after Burnish's preamble)", tokenizer);
  }

  const ProbedTemplate& fullest() const { return rewriting ? *rewriting : own; }

  ProbedTemplate own;
  std::optional<ProbedTemplate> rewriting;  // the same after a preamble, if it skips anything without
  MarkerGuard guard;
};

namespace {

// SmolLM3's template takes switches such as /no_think out of a system message.
std::string without_switches(std::string_view instruction) {
  instruction = trim(instruction);
  while (instruction.starts_with('/'))
    instruction = trim(instruction.substr(std::min(instruction.find_first_of(" \n"), instruction.size())));
  return std::string(trim(instruction.substr(0, std::min(instruction.find(" /"), instruction.find("\n/")))));
}

// Readies `chat` for the template, and passes on what `render` makes of it.
template <typename Render>
RenderedChat render_fitted(Chat chat, const TemplateVariant& variant, const Render& render) {
  const bool rewrites = variant.rewriting && needs_rewriting(chat, variant.own.traits);
  const ProbedTemplate& probed = rewrites ? *variant.rewriting : variant.own;
  variant.guard.guard(chat);
  const std::vector<std::string> remarks = fit_to_template(chat, probed);
  std::vector<std::string> instructions;  // templates skip those that do not come first, and unknown roles
  for (const Json& message : chat.messages) {
    if (role_of(message) != "user" && role_of(message) != "assistant" && role_of(message) != "tool")
      instructions.push_back(without_switches(text_field(message, "content")));
  }

  std::ranges::for_each(chat.messages, split_at_images);
  RenderedChat rendered = render(std::move(chat), probed);
  rendered.remarks.insert(rendered.remarks.end(), remarks.begin(), remarks.end());
  const auto is_shown = [&](const std::string& instruction) {
    return std::ranges::any_of(
        rendered.texts, [&](const ChatText& one) { return one.text.find(instruction) != std::string::npos; });
  };
  if (!std::ranges::all_of(instructions, is_shown))
    rendered.remarks.emplace_back("the chat template leaves out the text of a system message");
  rendered.needs.rewriting = rewrites;
  for (ChatText& text : rendered.texts) text = take_out_marks(std::move(text));
  return rendered;
}

Json message_of_channels(ChannelTexts texts) {
  Json message = make_message("assistant", trim(texts.text));
  if (!trim(texts.reasoning).empty()) message["reasoning_content"] = trim(texts.reasoning);
  if (!texts.calls.empty()) message["tool_calls"] = std::move(texts.calls);
  return message;
}

Json message_of_tags(std::string_view answer, const TemplateTraits& traits, const Json& tools) {
  Json message = make_message("assistant", "");
  // A call that the model only thinks of is not made.
  if (const std::optional<ReasonedText> parts = traits.reasoning_tags.split(answer)) {
    if (!parts->reasoning.empty()) message["reasoning_content"] = parts->reasoning;
    answer = parts->answer;
  } else if (const std::optional<std::string_view> cut = traits.reasoning_tags.unclosed(answer)) {
    if (!cut->empty()) message["reasoning_content"] = *cut;
    return message;
  }
  ParsedCalls parsed = parse_calls(answer, traits.call_syntax, tools);
  if (parsed.calls.empty()) parsed = parse_calls(answer, CallSyntax(), tools);  // which a prompt may ask for
  message["content"] = trim(fmt::format("{}\n{}", parsed.before, parsed.after));
  if (!parsed.calls.empty()) message["tool_calls"] = std::move(parsed.calls);
  return message;
}

void add_ids(const std::vector<std::string>& tokens, const Tokenizer& tokenizer, std::vector<TokenId>& ids) {
  for (const std::string& token : tokens) {
    const std::optional<TokenId> id = tokenizer.find(token);
    if (id && std::ranges::count(ids, *id) == 0) ids.push_back(*id);
  }
}

void warn_of_missing_stops(const ProbedTemplate& probed, std::string_view name, const Log& log) {
  const TemplateTraits& traits = probed.traits;
  if (traits.failure || (traits.stops_last_turn && traits.stops_earlier_turns)) return;
  std::string outcome = "Only the last turn of each conversation can teach the model to stop";
  if (!traits.stops_last_turn) {
    outcome =
        probed.eos.empty()
            ? "The tokenizer has no EOS to add, so the model cannot learn to stop"
            : fmt::format("{} is added after the last turn, so that the model learns to stop", probed.eos);
  }
  log.warn(
      "{} does not end every turn of the assistant with a stop token. {}. @model.chat_template takes another "
      "template",
      name, outcome);
}

}  // namespace

struct ChatTemplate::Variants {
  std::string name;
  std::string bos;
  TemplateVariant ordinary;
  std::optional<TemplateVariant> tool_use;

  const TemplateVariant& choose(const Json& tools) const {
    return tool_use && !tools.is_null() ? *tool_use : ordinary;
  }
};

ChatTemplate ChatTemplate::load(const fs::path& tokenizer_folder, const std::optional<fs::path>& choice,
                                const Tokenizer& tokenizer, const Log& log) {
  TemplateSources found = find_template_sources(tokenizer_folder, choice, tokenizer, log);
  found.ordinary.insert(0, preamble_for_plain_text(found.ordinary, found.name, tokenizer));
  return {std::move(found.ordinary), found.name, tokenizer, log, std::move(found.tool_use)};
}

ChatTemplate::ChatTemplate(std::string source, const std::string& name, const Tokenizer& tokenizer,
                           const Log& log, std::optional<std::string> tool_use_source) {
  Variants variants{name,
                    std::string(tokenizer.bos() ? tokenizer.token(*tokenizer.bos()) : ""),
                    {std::move(source), name, tokenizer}};
  if (tool_use_source)
    variants.tool_use.emplace(std::move(*tool_use_source), name + " (tool_use)", tokenizer);
  warn_of_missing_stops(variants.ordinary.own, name, log);
  variants_ = std::make_shared<const Variants>(std::move(variants));
}

const std::string& ChatTemplate::source() const { return variants_->ordinary.own.source; }

std::optional<std::string> ChatTemplate::tool_use_source() const {
  return variants_->tool_use ? std::optional(variants_->tool_use->own.source) : std::nullopt;
}

ChatTemplate ChatTemplate::as_trained(const TemplateNeeds& needs, Json variables,
                                      const std::optional<std::string>& system,
                                      const Tokenizer& tokenizer) const {
  if (needs.thinking) variables.emplace("enable_thinking", true);
  const TemplateTraits& traits = variants_->ordinary.own.traits;
  const bool lacks_bos =
      needs.bos && !traits.failure && !render(traits.opening, true).starts_with(variants_->bos);
  const std::string defaults = defaults_preamble(variables, system);
  if (defaults.empty() && !needs.rewriting && !lacks_bos) return *this;
  const auto amended = [&](const TemplateVariant& variant) {
    const std::string& own = needs.rewriting ? variant.fullest().source : variant.own.source;
    if (own.starts_with(defaults) && !lacks_bos) return own;
    return defaults + (lacks_bos ? "{{- bos_token }}\n" : "") + (system ? without_default_system(own) : own);
  };
  return {amended(variants_->ordinary),
          variants_->name,
          tokenizer,
          {},
          variants_->tool_use ? std::optional(amended(*variants_->tool_use)) : std::nullopt};
}

ChatTemplate ChatTemplate::showing_images(std::string_view marker, std::string_view part,
                                          const Tokenizer& tokenizer) const {
  const std::string preamble = preamble_for_images(variants_->ordinary.own.renderer, marker, part);
  if (preamble.empty()) return *this;
  const std::optional<std::string> tool_use = tool_use_source();
  return {preamble + source(),
          variants_->name,
          tokenizer,
          {},
          tool_use ? std::optional(preamble + *tool_use) : std::nullopt};
}

ChatTemplate ChatTemplate::with_no_default_system(const Tokenizer& tokenizer) const {
  const std::string stripped = without_default_system(source());
  if (stripped == source()) return *this;
  const std::optional<std::string> tool_use = tool_use_source();
  return {stripped,
          variants_->name,
          tokenizer,
          {},
          tool_use ? std::optional(without_default_system(*tool_use)) : std::nullopt};
}

bool ChatTemplate::has_trained_defaults() const {
  return source().find(kDefaultsComment) != std::string::npos;
}

bool ChatTemplate::is_fallback() const { return variants_->name == kFallbackTemplateName; }

std::string ChatTemplate::render(const Chat& chat, bool add_generation_prompt) const {
  return variants_->choose(chat.tools).own.renderer.render(chat, add_generation_prompt).text;
}

RenderedChat ChatTemplate::render_prompt(Chat chat) const {
  const TemplateVariant& variant = variants_->choose(chat.tools);
  return render_fitted(std::move(chat), variant, [](Chat fitted, const ProbedTemplate& probed) {
    for (Json& message : fitted.messages) message.erase("weight");
    return RenderedChat{{{.text = probed.renderer.render(std::move(fitted), true).text}}};
  });
}

RenderedChat ChatTemplate::render_for_training(Chat chat, const Tokenizer& tokenizer,
                                               int64_t max_tokens) const {
  const TemplateVariant& variant = variants_->choose(chat.tools);
  return render_fitted(std::move(chat), variant, [&](Chat fitted, const ProbedTemplate& probed) {
    return render_turns(std::move(fitted), probed, tokenizer, max_tokens);
  });
}

// The model's own tokens stand as it wrote them, so the calls are only rendered to find where they end.
ChatText ChatTemplate::render_results(Chat exchange) const {
  const TemplateTraits& traits = variants_->choose(exchange.tools).fullest().traits;
  Json& messages = exchange.messages;
  Json calls = messages[0]["tool_calls"];
  // Such a template would put a call between each two results, so they are shown as one.
  for (; !traits.shows_parallel_calls && calls.size() > 1; messages.erase(2)) {
    calls.erase(1);
    messages[1]["content"] =
        fmt::format("{}\n{}", text_field(messages[1], "content"), text_field(messages[2], "content"));
  }
  for (Json& call : calls) call["function"]["arguments"] = Json::object();
  calls.back()["function"]["arguments"]["text"] = probe::kAnswer;
  messages[0] = {{"role", "assistant"}, {"content", ""}, {"tool_calls", calls}};
  messages.insert(messages.begin(), traits.opening.messages.begin(), traits.opening.messages.end());
  const ChatText whole = render_prompt(std::move(exchange)).texts.front();
  const size_t call = std::min(whole.text.find(probe::kAnswer), whole.text.size());
  const std::optional<ByteSpan> stop = traits.find_stop(std::string_view(whole.text).substr(call));
  if (!stop) {
    throw InputError(
        "{} ends a turn of tool calls with no stop token, so the model cannot be stopped for their results. "
        "Set @model.chat_template to another template",
        variants_->name);
  }
  const size_t begin = call + stop->begin;
  ChatText results{whole.text.substr(begin)};
  for (const size_t guard : whole.guards) {
    if (guard > begin) results.guards.push_back(guard - begin);
  }
  return results;
}

bool ChatTemplate::finds_turns() const { return !variants_->ordinary.own.traits.failure; }

bool ChatTemplate::has_written(std::string_view text) const {
  const TemplateTraits& traits = variants_->ordinary.own.traits;
  text = trim_start(text);
  const auto begins_with = [&](const std::string& start) {
    return !start.empty() && text.starts_with(start);
  };
  if (!begins_with(variants_->bos) && !begins_with(traits.first_header) && !begins_with(traits.user_header))
    return false;
  const size_t question = text.find(traits.user_header);
  return !traits.assistant_header.empty() &&
         text.find(traits.assistant_header, question) != std::string::npos;
}

bool ChatTemplate::has_lost_bos(std::string_view text) const {
  return variants_->ordinary.own.traits.writes_bos && !trim_start(text).starts_with(variants_->bos) &&
         has_written(text);
}

Json ChatTemplate::parse_answer(std::string_view answer, const Json& tools) const {
  const TemplateTraits& traits = variants_->choose(tools).fullest().traits;
  answer = answer.substr(0, traits.find_stop(answer).value_or(ByteSpan{answer.size()}).begin);
  Json message = traits.channels ? message_of_channels(read_channels(answer, *traits.channels))
                                 : message_of_tags(answer, traits, tools);
  const bool would_refuse =
      traits.refuses_text_with_reasoning && calls_tools(message) && !text_field(message, "content").empty();
  if (const std::string reasoning(text_field(message, "reasoning_content"));
      traits.reads_only_thinking && !reasoning.empty() && !would_refuse)
    message["thinking"] = reasoning;
  return message;
}

size_t ChatTemplate::start_of_answer(std::string_view text) const {
  // With channels, the template's own marks are not in the text.
  const ReasoningTags tags =
      channels() != nullptr ? ReasoningTags() : variants_->ordinary.own.traits.reasoning_tags;
  if (const std::optional<ReasonedText> parts = tags.split(text)) return text.size() - parts->answer.size();
  return tags.unclosed(text) ? text.size() : 0;
}

bool ChatTemplate::opens_reasoning(std::string_view prompt) const {
  const ReasoningTags::Prefill prefill = variants_->ordinary.own.traits.reasoning_tags.prefill_of(prompt);
  return channels() == nullptr && !prefill.text.empty() && !prefill.is_closed;
}

bool ChatTemplate::knows_reasoning() const {
  const TemplateTraits& traits = variants_->ordinary.own.traits;
  return traits.reasoning_place != TemplateTraits::ReasoningPlace::kNone ||
         source().find(trim(traits.reasoning_tags.close)) != std::string::npos;
}

const ReasoningTags& ChatTemplate::reasoning_tags() const {
  return variants_->ordinary.own.traits.reasoning_tags;
}

std::vector<std::string> ChatTemplate::starts_of_calls(const Json& tools) const {
  const CallSyntax& syntax = variants_->choose(tools).fullest().traits.call_syntax;
  std::vector<std::string> starts = {CallSyntax().opener, syntax.opener.empty() ? "{" : syntax.opener};
  if (!trim(syntax.lead).empty()) starts.emplace_back(trim(syntax.lead));
  return starts;
}

std::string ChatTemplate::opening_of_answer(std::string_view prompt) const {
  if (!finds_turns()) return "";
  const Response response = write_response(make_message("assistant", probe::kAnswer), prompt, Json::object(),
                                           variants_->ordinary.own);
  return probe::between(response.body, "", probe::kAnswer).value_or("");
}

std::optional<std::string> ChatTemplate::opening_of_call(std::string_view prompt, const Json& tools,
                                                         const std::string& function) const {
  const ProbedTemplate& probed = variants_->choose(tools).fullest();
  if (probed.traits.failure || !probed.traits.shows_calls) return std::nullopt;
  const std::string body = write_response(probe::calling(""), prompt, Json::object(), probed).body;
  const std::optional<std::string> opening = probe::between(body, "", fmt::format("{{\"{}\"", probe::kKey));
  if (!opening || opening->find(probe::kCallName) == std::string::npos) return std::nullopt;
  return replace_all(*opening, probe::kCallName, function);
}

const Channels* ChatTemplate::channels() const {
  const std::optional<Channels>& own = variants_->ordinary.own.traits.channels;
  return own ? &*own : nullptr;
}

std::vector<TokenId> ChatTemplate::end_of_turn_tokens(const Tokenizer& tokenizer) const {
  std::vector<TokenId> ids;
  add_ids(variants_->ordinary.own.traits.stop_tokens, tokenizer, ids);
  if (variants_->tool_use) add_ids(variants_->tool_use->own.traits.stop_tokens, tokenizer, ids);
  return ids;
}

std::vector<TokenId> ChatTemplate::markup_tokens(const Tokenizer& tokenizer) const {
  std::vector<TokenId> ids;
  add_ids(variants_->ordinary.fullest().traits.markup, tokenizer, ids);
  if (variants_->tool_use) add_ids(variants_->tool_use->fullest().traits.markup, tokenizer, ids);
  return ids;
}

}  // namespace burnish
