#include "answering/answer_options.h"

#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "formats/rows.h"
#include "formats/text_stream.h"

namespace burnish {
namespace {

std::vector<std::string> parse_stop_strings(const Settings& settings, std::string_view key) {
  std::vector<std::string> stops = settings.text_list(key);
  for (std::string& stop : stops) {
    if (stop.empty()) settings.refuse(key, "text that is not empty, or [] for none");
    if (settings.json(key).is_string() && stop.starts_with('[') && stop.ends_with(']'))
      settings.refuse(key, R"(quotes around each string of a list, as in 'generation.stop=["</a>","[b]"]')");
    stop = with_line_breaks(stop);
  }
  return stops;
}

std::vector<TokenId> parse_token_ids(const Settings& settings, std::string_view key) {
  const std::vector<int64_t> ids = settings.integer_list(key, 0, kMaxCount);
  return {ids.begin(), ids.end()};
}

// A file is a JSON list, or has a choice on each line.
std::vector<std::string> read_choices(const Settings& settings, std::string_view key) {
  if (settings.json(key).empty()) settings.refuse(key, "some answers, or null");
  if (!settings.json(key).is_string()) return settings.text_list(key);
  const std::string file = required_path(settings, key, "a list, or a file");
  const std::string extension = data_extension(file);
  if (std::set<std::string>{".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".yaml", ".yml"}.contains(
          extension))
    throw InputError(
        "{} may have a header or several columns. Write the answers alone in a .txt file, one on each line",
        file);
  if (!is_there(file)) settings.refuse(key, "a list, as in [yes,no], or a file that has one a line");
  const std::string text = read_users_text(file);
  std::vector<std::string> choices;
  if (extension == ".json" || trim(text).starts_with("[\"")) {
    const Json list = parse_json(text, file);
    if (!list.is_array() || std::ranges::any_of(list, &Json::is_structured))
      throw InputError("{}: expected a list of answers", file);
    std::ranges::transform(list, std::back_inserter(choices), as_text);
  } else {
    for (const std::string& line : split_at(text, "\r\n")) {
      if (!trim(line).empty()) choices.emplace_back(trim(line));
    }
  }
  if (choices.empty()) throw InputError("{} has no choices. Write one on each line", file);
  return choices;
}

// It may be wrapped as OpenAI's response_format has it.
Json parse_json_schema(const Settings& settings, std::string_view key) {
  Json schema = settings.json(key);
  if (schema.is_string() && trim(settings.text(key)).starts_with('{')) {
    schema = parse_json(settings.text(key), spelled(key));
  } else if (schema.is_string()) {
    if (schema == "null") return nullptr;
    const std::string file = required_path(settings, key, "a file, or a schema as JSON");
    schema = parse_json(read_users_text(file), file);
  }
  if (!schema.is_object()) settings.refuse(key, "a JSON schema, or a file that holds one");
  for (const char* wrapper : {"json_schema", "schema"}) {
    if (schema.contains(wrapper)) schema = Json(schema[wrapper]);
  }
  return schema;
}

std::optional<int64_t> parse_logprobs(const Settings& settings, std::string_view key) {
  if (!settings.json(key).is_boolean()) return settings.integer(key, 0, kMostTopLogprobs);
  return settings.boolean(key) ? std::optional<int64_t>(0) : std::nullopt;
}

}  // namespace

void declare_output_keys(Keys& key, AnswerOptions& answer) {
  const auto parse_choices = [&answer](const Settings& settings, std::string_view name) {
    answer.chooses_among_answers = settings.json(name) == "auto" && settings.has("evaluation.task");
    return answer.chooses_among_answers ? std::vector<std::string>() : read_choices(settings, name);
  };
  key("generation.choices", or_null(parsed(answer.choices, nullptr, parse_choices)),
      "restrict answers to these, as in `[yes,no]`, or to those in a file; each gets a probability");
  key("generation.json_schema", or_null(parsed(answer.json_schema, nullptr, parse_json_schema)),
      "restrict answers to this JSON schema, given as a file or as JSON", kWholeText | kOpenMap);
  key("generation.logprobs", parsed(answer.top_logprobs, nullptr, parse_logprobs),
      "`true` adds each token's log-probability; N, up to 20, also those of the N likeliest tokens");
}

void declare_generation_keys(Keys& key, AnswerOptions& answer) {
  key("seed", whole(answer.seed, 0, Settings::kHighest), "random seed for sampling");
  key("generation.max_prompt_length", whole(answer.max_prompt_tokens, 1),
      "longest prompt in tokens; a longer one is never cut; `null`: the model's context, or 4096 in a chat");
  key("generation.max_generation_steps", whole(answer.max_new_tokens, 1),
      "most new tokens in an answer; `null`: the model's `max_new_tokens`, or else 512");
  key("generation.temperature", number(answer.temperature, 0, 1e6),
      "sampling temperature, 0 for greedy; `null`: the model's setting, or else 1 with `do_sample` and 0 "
      "without");
  key("generation.top_k", whole(answer.top_k, 0),
      "sample among the k likeliest tokens, 0 for all; `null`: the model's setting, or else 50");
  key("generation.top_p", number(answer.top_p, 0, 1),
      "sample among the likeliest tokens whose probabilities add up to p; `null`: the model's setting, or "
      "else 1");
  key("generation.min_p", number(answer.min_p, 0, 1),
      "drop tokens less likely than this share of the likeliest; `null`: the model's setting, or else 0");
  key("generation.repetition_penalty", number(answer.repetition_penalty, 1e-3, 1e6),
      "penalty on tokens already in the prompt or answer; `null`: the model's setting, or else 1");
  key("generation.eos_tokens", parsed(answer.stop_tokens, nullptr, parse_token_ids),
      "ids that end an answer, `[]` for none; `null`: the model's EOS and the template's end of turn");
  key("generation.stop", or_auto(parsed(answer.stop_strings, nullptr, parse_stop_strings)),
      "a string, or a list of them, that ends an answer and is left out of it; `auto`: those saved with the "
      "model");
}

void declare_inference_config(Keys& key, AnswerOptions& answer) {
  std::optional<std::string> name;
  key("inference_config", choice(name, {"greedy", "standard", "liberal"}),
      "sampling preset: `greedy`, `standard` or `liberal`. In `grpo` it applies to held-out prompts");
  if (!name) return;
  const bool liberal = name == "liberal";
  answer.temperature = answer.temperature.value_or(name == "greedy" ? 0 : liberal ? 0.85 : 0.7);
  if (name == "greedy" || answer.temperature == 0) return;
  answer.top_k = answer.top_k.value_or(liberal ? 2000 : 50);
  answer.top_p = answer.top_p.value_or(liberal ? 1 : 0.95);
}

void declare_answer_keys(Keys& key, AnswerOptions& answer) {
  declare_generation_keys(key, answer);
  declare_inference_config(key, answer);
}

void declare_batch_size(Keys& key, std::optional<int64_t>& answers) {
  key("generation.batch_size", whole(answers, 1, 1 << 14),
      "answers generated at once; `null`: chosen by the memory plan, at most 16 on a CPU");
}

}  // namespace burnish
