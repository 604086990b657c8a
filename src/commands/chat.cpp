#include "commands/chat.h"

#include "answering/trained_prompt.h"
#include "base/strings.h"
#include "commands/earlier_runs.h"
#include "commands/generate.h"
#include "image/data_url.h"
#include "text/jinja/template.h"

namespace burnish {
namespace {

// With an adapter there is room for the base model's keys too, so that comparing does not start afresh.
GenerationDemand chat_demand(const LoadedModel& model, const AnswerRules& rules) {
  return GenerationDemand{.longest_prompt = rules.longest_prompt,
                          .mean_prompt = rules.longest_prompt,
                          .spare_sequences = model.adapter_spec() ? 1 : 0}
      .under(rules);
}

// A whole context can take more memory than the model, and few chats need it.
AnswerRules chat_rules(LoadedModel& model, const ChatOptions& options, const Log& log, bool dry_run) {
  constexpr int64_t kUsualTokens = 4096;
  constexpr int64_t kFewestTokens = 512;
  AnswerRules rules(model, options.answer, log);
  const bool is_given = options.answer.max_prompt_tokens.has_value();
  const int64_t usual = is_given ? rules.longest_prompt : std::min(rules.longest_prompt, kUsualTokens);
  const auto demand_of = [&](int64_t length) {
    rules.longest_prompt = length;
    return chat_demand(model, rules);
  };
  rules.longest_prompt = longest_that_fits(model, {&options.shaping, 1}, usual,
                                           is_given ? usual : kFewestTokens, demand_of, dry_run, log)
                             .value_or(usual);
  if (rules.longest_prompt < usual)
    log.info("To fit in memory, the chat keeps {} tokens of its history", format_count(rules.longest_prompt));
  return rules;
}

RowEncoder chat_encoder(const LoadedModel& model, const ChatOptions& options) {
  return row_encoder(model.text(), model.spec().vocabulary, options.shaping);
}

Prompt encode_messages(const RowEncoder& encoder, const Json& messages) try {
  return encoder.encode_prompt(messages).prompt();
} catch (const jinja::RaisedError& error) {
  throw InputError(
      "the chat template refuses this conversation: {}. @model.chat_template takes another template",
      error.what());
}

Json opening_messages(const std::optional<std::string>& system) {
  return system ? Json::array({make_message("system", *system)}) : Json::array();
}

// Throws now what the first message would: that there is no tokenizer, or that the template has no system
// role.
std::optional<std::string> checked_system(const RowEncoder& encoder, std::optional<std::string> system) {
  Json messages = opening_messages(system);
  messages.push_back(make_message("user", "Hello"));
  encode_messages(encoder, messages);
  return system;
}

}  // namespace

GenerationPlan dry_run_chat(LoadedModel& model, const ChatOptions& options, const Log& log) {
  if (model.text()) checked_system(chat_encoder(model, options), options.system);
  return fit_generation(model, chat_demand(model, chat_rules(model, options, log, true)), true);
}

Conversation::Conversation(LoadedModel& model, const ChatOptions& options, JobCallbacks callbacks)
    : model_(model),
      callbacks_(std::move(callbacks)),
      rules_(chat_rules(model, options, callbacks_.log, false)),
      encoder_(chat_encoder(model, options)),
      system_(checked_system(encoder_, options.system)),
      plan_(fit_generation_and_load(model, chat_demand(model, rules_))),
      device_(model.backend(), plan_.memory.job_bytes()),
      generator_(device_, model.model(), plan_.limits),
      with_adapter_(has_adapter()) {}

Prompt Conversation::encode(std::span<const Turn> earlier, const Turn& turn) const {
  const DataOptions& shaping = encoder_.options();
  if (shaping.wraps_prompts == false) return encode_question(model_, {turn.message, shaping, turn.images});
  Json messages = opening_messages(system_);
  const auto ask = [&](const Turn& asking, const Log& log) {
    messages.push_back(make_message("user", as_trained_prompt(asking.message, shaping, log)));
    if (!asking.images.empty()) messages.back()["images"] = asking.images;
  };
  for (const Turn& past : earlier) {
    ask(past, {});
    messages.push_back(make_message("assistant", past.answer));
  }
  ask(turn, earlier.empty() ? callbacks_.log : Log());
  return encode_messages(encoder_, messages);
}

// It is read now, so that the conversation does not depend on the file.
void Conversation::attach(const fs::path& image) {
  if (!model_.takes_images()) throw InputError("{}", model_.why_no_images());
  const Picture picture = std::make_shared<PictureStore>(*model_.text()->images.processor)->add_file(image);
  attached_.push_back(to_data_url("image/*", read_file(picture.path)));
}

ChatReply Conversation::reply(Prompt prompt, const Turn& turn, bool with_adapter) {
  if (const auto refusal = refusal_of_images(model_, prompt)) throw InputError("{}", *refusal);
  if (const auto refusal = rules_.refusal(std::ssize(prompt))) throw InputError("{}", *refusal);
  ChatReply result{.prompt = turn.message, .with_adapter = with_adapter, .prompt_tokens = std::ssize(prompt)};
  const int64_t reused_before = generator_.counts().reused_tokens;
  rules_.generation.adapter = with_adapter ? model_.model().adapter : nullptr;
  result.answer = answer_alone(generator_, std::move(prompt), turn.random, rules_, callbacks_);
  result.reused_tokens = generator_.counts().reused_tokens - reused_before;
  return result;
}

ChatReply Conversation::say(const std::string& message) {
  const int64_t answer_room = std::min(rules_.answer_room(), rules_.context / 2);
  const int64_t most = std::min(rules_.longest_prompt, rules_.context - answer_room);
  Turn turn{message, "", rules_.generation.random(messages_said_), with_adapter_,
            std::exchange(attached_, {})};
  Prompt prompt = encode(turns_, turn);
  // What follows a dropped turn must be read again, so enough go at once to last for a while.
  const int64_t wanted = std::ssize(prompt) > most ? most * 3 / 4 : most;
  size_t dropped = 0;
  while (std::ssize(prompt) > wanted && dropped < turns_.size())
    prompt = encode(std::span(turns_).subspan(++dropped), turn);
  if (dropped > 0 && !rules_.refusal(std::ssize(prompt))) {
    callbacks_.log.info("The conversation passed {} tokens, so its oldest {} forgotten", format_count(most),
                        dropped == 1 ? "turn is" : counted(dropped, "turn") + " are");
  }

  ChatReply result = reply(std::move(prompt), turn, with_adapter_);
  ++messages_said_;
  turn.answer = *result.answer.text;
  turns_.erase(turns_.begin(), turns_.begin() + dropped);
  turns_.push_back(std::move(turn));
  return result;
}

bool Conversation::compares_with_adapter() const {
  require_adapter();
  if (turns_.empty()) throw InputError("there is no message to answer again. Say something first");
  return !turns_.back().with_adapter;
}

ChatReply Conversation::compare() {
  const bool with_adapter = compares_with_adapter();
  const Turn& last = turns_.back();
  return reply(encode(std::span(turns_).first(turns_.size() - 1), last), last, with_adapter);
}

void Conversation::require_adapter() const {
  if (!has_adapter())
    throw InputError(
        "this model has no adapter to switch. Start the chat with @adapter=FOLDER, or with the run=FOLDER of "
        "one");
  if (model_.is_fully_tuned())
    throw InputError("full tuning keeps no base model. Start a chat with step=0 for that");
}

void Conversation::use_adapter(bool on) {
  if (on || has_adapter()) require_adapter();
  with_adapter_ = on;
}

void Conversation::set_system(std::optional<std::string> message) {
  system_ = checked_system(encoder_, std::move(message));
}

void Conversation::undo() {
  if (turns_.empty()) throw InputError("there is no message to take back");
  turns_.pop_back();
}

Json ChatReply::to_json() const {
  Json json = {{"prompt", prompt}};
  json.update(answer.to_json());
  json.update(
      {{"adapter", with_adapter}, {"prompt_tokens", prompt_tokens}, {"reused_tokens", reused_tokens}});
  return json;
}

void declare_chat_keys(Keys& key, ChatOptions& chat) {
  declare_answer_keys(key, chat.answer);
  declare_output_keys(key, chat.answer);
  declare_prompt_keys(key, chat.shaping);
  chat.system = std::exchange(chat.shaping.system, std::nullopt);
}

constinit const Command kChatCommand = {
    .name = "chat",
    .summary = "Talk with a run's adapter, and compare it with its base model",
    .examples =
        "  burnish chat                      the newest run below outputs/; /help lists its commands\n"
        "  burnish chat model=smollm2_135m system=\"Answer briefly.\"\n",
    .keys = [] { return trained_model_keys().add(declare_chat_keys).set_shown(false, {"model.mesh_shape"}); },
    .take_from_run = take_model_and_prompting};

}  // namespace burnish
