#include "serve/orders.h"

#include <random>

#include "answering/generation_plan.h"
#include "answering/trained_prompt.h"
#include "base/strings.h"
#include "data/rows/image_values.h"
#include "grammar/schema.h"

namespace burnish::serve {
namespace {

constexpr int64_t kTokensOfTextCompletion = 16;  // OpenAI's default
constexpr int64_t kMostLogprobs = 1 << 18;       // in one response
constexpr int64_t kMostChoiceTokens = 1 << 16;
constexpr size_t kMostSchemaBytes = 128 << 10;
constexpr size_t kSchemasKept = 16;

std::string text_of_content(const Json& content) {
  if (content.is_string()) return content;
  std::string text;
  for (const Json& part : content) text += text_field(part, "text");
  return text;
}

// A template that reasons has one of two switches.
Json template_variables(const ApiRequest& request, const ChatTemplate& chat_template) {
  Json variables = Json::object();
  const auto reads = [&](const char* name) { return chat_template.source().find(name) != std::string::npos; };
  if (const std::optional<std::string>& effort = request.reasoning_effort) {
    const bool is_off = effort == "none" || effort == "minimal";
    if (reads("reasoning_effort")) {
      variables["reasoning_effort"] = is_off ? "low" : effort == "xhigh" ? "high" : *effort;
    } else if (reads("enable_thinking")) {
      variables["enable_thinking"] = !is_off;
    } else if (!is_off || chat_template.knows_reasoning()) {
      throw ApiError(400, "reasoning_effort", "unsupported_parameter",
                     "this model's chat template has no switch for reasoning. Remove reasoning_effort");
    }
  }
  variables.update(request.template_variables);
  return variables;
}

// As `chat` does. A model that was trained with no chat template gets the last message alone.
Example encode_messages(const ApiRequest& request, const ServedModel& model) {
  const DataOptions& shaping = model.encoder->options();
  Json messages = request.messages;
  for (Json& message : messages) {
    if (role_of(message) != "user" || !shaping.prompt_template) continue;
    if (const Json images = images_of_row({{"message", message}}, {}); !images.empty())
      message["images"] = images;
    message["content"] = as_trained_prompt(text_of_content(message["content"]), shaping);
  }
  const Json tools = request.tool_choice == ApiRequest::ToolChoice::kNone ? Json() : request.tools;
  const Json variables = template_variables(request, model.text->chat_template);
  if (shaping.wraps_prompts == false) {
    const auto instructs = [](const Json& message) {
      return role_of(message) == "system" || role_of(message) == "developer";
    };
    if (!tools.is_null() || !variables.empty() || std::ranges::any_of(messages, instructs))
      throw ApiError(
          400, "messages", "unsupported_parameter",
          "this model was trained with no chat template, so it has no place for a system message, tools or "
          "the template's variables. Remove them");
  }
  try {
    if (shaping.wraps_prompts == false)
      return model.encoder->encode_bare_prompt(text_of_content(messages.back()["content"]),
                                               images_of_row({{"message", messages.back()}}, {}));
    return model.encoder->encode_prompt(messages, tools, variables);
  } catch (const InputError& error) {
    // The encoder speaks of a row's columns, and of files that are none of a client's business.
    std::string message = replace_all(error.what(), "column \"prompt\"", "messages");
    for (const fs::path& folder : model.folders) message = replace_all(message, (folder / "").string(), "");
    throw ApiError(400, "messages", "invalid_value", message);
  }
}

void refuse_what_a_restriction_ignores(const Order& order) {
  const ApiRequest& request = order.request;
  const bool skips_reasoning = order.restricted || request.tool_choice == ApiRequest::ToolChoice::kRequired;
  if (skips_reasoning && request.reasoning_effort && request.reasoning_effort != "none" &&
      request.reasoning_effort != "minimal")
    throw ApiError(400, "reasoning_effort", "unsupported_parameter",
                   "an answer that is held to a schema, to choices or to a call has no reasoning. Remove "
                   "reasoning_effort");
  if (!order.restricted || order.restricted->choices.empty()) return;
  if (request.steering.changes_logits())
    throw ApiError(400, "choices", "unsupported_parameter",
                   "choices are scored whole, so logit_bias and the penalties cannot apply. Remove those");
  if (order.answers() * order.restricted->choice_tokens > kMostChoiceTokens)
    throw ApiError(400, "n", "invalid_value",
                   fmt::format("its answers would score over {} tokens of choices. Lower n",
                               format_count(kMostChoiceTokens)));
}

// A prompt is never cut, and neither is what a request asks for.
void fit_to_context(AnswerRules& rules, const Order& order) {
  const ApiRequest& request = order.request;
  const int64_t prompt = std::ssize(*std::ranges::max_element(order.prompts, {}, &Prompt::size));
  const int64_t asked = rules.opening_tokens + (rules.choices.empty() ? request.max_tokens.value_or(1)
                                                                      : rules.generation.max_new_tokens);
  const char* param = request.is_chat ? "messages" : "prompt";
  if (prompt + asked > rules.context) {
    throw ApiError(
        400, param, "context_length_exceeded",
        fmt::format("the prompt has {} and the answer needs room for {}, but the context is {}. Shorten "
                    "either, or raise serve.context_length",
                    counted(prompt, "token"), format_count(asked), format_count(rules.context)));
  }
  if (const std::optional<std::string> refusal = rules.refusal(prompt))
    throw ApiError(400, param, "context_length_exceeded", *refusal);
  int64_t& tokens = rules.generation.max_new_tokens;
  tokens = std::min(tokens, rules.context - prompt - rules.opening_tokens);
  if (rules.generation.top_logprobs &&
      order.answers() * tokens * (1 + *rules.generation.top_logprobs) > kMostLogprobs)
    throw ApiError(400, "logprobs", "invalid_value",
                   fmt::format("a response holds at most {} log-probabilities. Lower max_tokens or n",
                               format_count(kMostLogprobs)));
}

}  // namespace

std::shared_ptr<grammar::Matcher> OrderTaker::matcher_of(const Json& schema, const ServedModel& model,
                                                         const std::string& param) {
  const std::string text = dump_json(schema);
  const auto found = std::ranges::find_if(compiled_, [&](const Compiled& one) {
    return one.schema == text && one.spellings == model.spellings.get();
  });
  if (found != compiled_.end()) {
    compiled_.splice(compiled_.begin(), compiled_, found);
    return found->matcher;
  }
  try {
    if (text.size() > kMostSchemaBytes)
      throw InputError("{}: the schema is over the limit of {} bytes", param, kMostSchemaBytes);
    compiled_.push_front(
        {text, model.spellings.get(),
         std::make_shared<grammar::Matcher>(grammar::compile_schema(schema, param), model.spellings)});
  } catch (const InputError& error) {
    throw ApiError(400, param, "invalid_json_schema", error.what());
  }
  if (compiled_.size() > kSchemasKept) compiled_.pop_back();
  return compiled_.front().matcher;
}

void OrderTaker::set_sampling(Order& order) const {
  const ApiRequest& request = order.request;
  GenerationOptions& generation = order.rules.generation;
  op::Sampling& sampling = generation.sampling;
  sampling = {static_cast<float>(request.repetition_penalty.value_or(sampling.repetition_penalty)),
              static_cast<float>(request.temperature.value_or(sampling.temperature)),
              std::max<int64_t>(0, request.top_k.value_or(sampling.top_k)),
              static_cast<float>(request.top_p.value_or(sampling.top_p)),
              static_cast<float>(request.min_p.value_or(sampling.min_p))};
  if (!std::isnormal(sampling.temperature)) sampling.temperature = 0;
  generation.seed =
      request.seed ? *request.seed : uint64_t{std::random_device()()} << 32 | std::random_device()();
  generation.max_new_tokens = request.max_tokens.value_or(order.model->usual.max_new_tokens.value_or(
      request.is_chat ? order.rules.context : kTokensOfTextCompletion));
  if (request.top_logprobs) generation.top_logprobs = request.top_logprobs;
  generation.steering.frequency_penalty = request.steering.frequency_penalty;
  generation.steering.presence_penalty = request.steering.presence_penalty;
  for (const auto& bias : request.steering.logit_bias) {
    if (bias.first >= models_.vocabulary())
      throw ApiError(400, "logit_bias", "invalid_value",
                     fmt::format("logit_bias has {}, which is no token of this model", bias.first));
    generation.steering.logit_bias.push_back(bias);
  }
  if (request.ignores_eos) generation.stop_tokens.clear();
  order.rules.stops_as_told = order.rules.stops_as_told || request.ignores_eos;
  for (const std::string& stop : request.stops) order.rules.add_stop_string(stop);
}

void OrderTaker::add_prompts(Order& order) const {
  for (const auto& prompt : order.request.prompts) {
    const auto* text = std::get_if<std::string>(&prompt);
    const std::vector<TokenId>& ids =
        order.prompts
            .emplace_back(text != nullptr ? order.model->encoder->encode_bare_prompt(*text).ids
                                          : std::get<std::vector<TokenId>>(prompt))
            .ids;
    if (ids.empty() || std::ranges::max(ids) >= models_.vocabulary())
      throw ApiError(400, "prompt", "invalid_value",
                     fmt::format("a prompt must have some tokens, each below {}", models_.vocabulary()));
  }
}

// Where the template does not write arguments as JSON, a forced call is a plain JSON object.
void OrderTaker::add_calls(Order& order, std::string_view prompt) {
  const ApiRequest& request = order.request;
  const ChatTemplate& chat_template = order.model->text->chat_template;
  for (size_t i = 0; i < request.tools.size() && !order.tools.is_null(); ++i) {
    const Json& function = request.tools[i]["function"];
    const std::string name = function["name"];
    const bool is_required = request.tool_choice == ApiRequest::ToolChoice::kRequired;
    const bool is_strict = function.value("strict", Json()) == true;
    if (request.required_tool ? name != *request.required_tool : !is_required && !is_strict) continue;
    std::optional<std::string> opening = chat_template.opening_of_call(prompt, order.tools, name);
    if (!opening)
      opening =
          fmt::format(R"({}{{"name": "{}", "arguments": )", chat_template.opening_of_answer(prompt), name);
    ForcedCall& call =
        order.calls.emplace_back(ForcedCall{name, opening->substr(0, opening->find_last_not_of(' ') + 1)});
    const std::string param = fmt::format("tools[{}].function.parameters", i);
    try {
      call.arguments = matcher_of(function["parameters"], *order.model, param);
    } catch (const ApiError&) {
      if (is_strict) throw;
      call.arguments =
          matcher_of({{"type", "object"}}, *order.model, param);  // which is all that is promised
    }
  }
}

// What the request says comes before what the keys do.
void OrderTaker::restrict(Order& order) {
  const ApiRequest& request = order.request;
  const bool has_own = !request.choices.empty() || !request.schema.is_null();
  const std::vector<std::string>& choices = has_own ? request.choices : order.model->usual.choices;
  const Json& schema = has_own ? request.schema : order.model->usual.json_schema;
  if (!schema.is_null())
    order.restricted.emplace(order.rules).restrict_to(matcher_of(schema, *order.model, "response_format"));
  if (choices.empty()) return;
  try {
    order.restricted.emplace(order.rules).restrict_to(choices);
  } catch (const InputError& error) {
    throw ApiError(400, "choices", "invalid_value", fmt::format("choices: {}", error.what()));
  }
}

Order OrderTaker::take(ApiRequest request) {
  const ServedModel& model = models_.find(request.model);
  Order order{std::move(request), &model, *model.rules};
  set_sampling(order);
  if (order.request.is_chat) {
    Example prompt = encode_messages(order.request, model);
    if (prompt.ids.empty()) throw ApiError(400, "messages", "invalid_value", "the prompt has no tokens");
    order.prompts = {prompt.prompt()};
    if (const std::optional<std::string> refusal = refusal_of_images(models_.loaded(), order.prompts.front()))
      throw ApiError(400, "messages", "invalid_value", *refusal);
    if (order.request.tool_choice != ApiRequest::ToolChoice::kNone) order.tools = std::move(prompt.tools);
    order.starts_in_reasoning = model.text->chat_template.opens_reasoning(prompt.text);
    add_calls(order, prompt.text);
  } else {
    add_prompts(order);
    order.rules.chat_template.reset();  // so the text is as the model writes it
    order.rules.continues_prompt = true;
  }
  restrict(order);
  refuse_what_a_restriction_ignores(order);
  if (order.restricted) fit_to_context(*order.restricted, order);
  if (!order.restricted || !order.tools.is_null()) fit_to_context(order.rules, order);
  order.request.messages = nullptr;
  return order;
}

}  // namespace burnish::serve
