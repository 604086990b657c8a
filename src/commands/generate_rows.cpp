#include "commands/generate_rows.h"

#include <cmath>

#include "base/strings.h"
#include "commands/earlier_runs.h"
#include "data/digest.h"
#include "data/loading.h"
#include "data/rows/image_values.h"
#include "data/sources/data_files.h"
#include "data/sources/source_reader.h"
#include "hub/digest.h"
#include "runs/prompting.h"

namespace burnish {
namespace {

// A column that has the name of one of ours keeps its value under "original_" and that name.
Json own_fields(Json row, const std::vector<std::string>& ours) {
  if (std::ranges::none_of(ours, [&](const std::string& name) { return row.contains(name); })) return row;
  Json::object_t fields;
  for (const auto& column : row.items()) {
    std::string name = column.key();
    if (std::ranges::count(ours, name) > 0) {
      while (row.contains(name)) name.insert(0, "original_");
    }
    fields.emplace_back(name, std::move(column.value()));
  }
  return fields;
}

// The parser reads a whole number that 64 bits cannot hold as a double.
bool holds_rounded_integer(const Json& value) {
  if (value.is_structured()) return std::any_of(value.begin(), value.end(), holds_rounded_integer);
  return value.is_number_float() && std::abs(value.get<double>()) >= 0x1p63;
}

class RequestReader {
 public:
  RequestReader(const LoadedModel& model, const GenerateRowsOptions& options, const AnswerRules& rules,
                bool dry_run)
      : model_(model), options_(options), rules_(rules), guesses_(dry_run && !model.text()) {}

  // A second reading stops where the `first` did, even if the files have grown.
  Reading for_each(const DataCallbacks& callbacks, const Reading& first,
                   const std::function<void(const AnswerRequest&)>& visit) const {
    if (const auto* question = std::get_if<Question>(&options_.source)) {
      const Prompt prompt = encode_question(model_, *question, guesses_);
      visit_samples({question->to_json(), 0, "the prompt", {}},
                    {.ids = prompt.ids, .row = 1, .images = prompt.images}, visit);
      return {};
    }
    DataSources sources = std::get<DataSources>(options_.source);
    // Answering takes far longer than tokenizing, and threads that read ahead would keep memory.
    for (DataOptions& source : sources) source.workers = 1;
    for (size_t i = 0; i < first.last_rows.size(); ++i)
      sources[i].limit = first.last_rows[i] - first.rows_before(i);
    bool has_completions = false;
    bool has_rounded = false;
    const auto visit_row = [&](const AskedRow& asked, const Example& question) {
      const Json& row = asked.values;
      has_completions = has_completions || row.contains("completion");
      if (!has_rounded && holds_rounded_integer(row)) {
        has_rounded = true;
        callbacks.log.warn(
            "{}: a number beyond 64 bits keeps only 17 digits in the output. To keep all, quote it",
            asked.where);
      }
      visit_samples(asked, question, visit);
    };
    if (guesses_) {
      for_each_guessed_question(sources, rules_.longest_prompt, visit_row, callbacks);
      return {};
    }
    Reading reading = for_each_question(model_.encoders(sources), callbacks, visit_row);
    if (has_completions) callbacks.log.info(R"(A row's own "completion" is kept as "original_completion")");
    return reading;
  }

 private:
  void visit_samples(const AskedRow& asked, const Example& question,
                     const std::function<void(const AnswerRequest&)>& visit) const {
    AnswerRequest request{question.row - 1, 0,
                          asked.where,      question.prompt(),
                          question.tools,   rules_.refusal(std::ssize(question.ids))};
    std::vector<std::string> ours = {"completion", "completion_ids", "finish_reason", "tool_calls"};
    if (rules_.chat_template && rules_.chat_template->channels() != nullptr)
      ours.emplace_back("reasoning_content");
    if (rules_.generation.top_logprobs) ours.emplace_back("logprobs");
    if (!rules_.choices.empty()) ours.emplace_back("probabilities");
    if (options_.samples > 1) ours.emplace_back("sample");
    if (request.refusal) ours.emplace_back("error");
    Json own = own_fields(asked.values, ours);
    if (!question.images.empty()) make_images_portable(own, asked.folder);
    std::string fields = dump_json_line(own);
    fields.back() = ',';
    for (; request.sample < options_.samples; ++request.sample) {
      request.start = options_.samples > 1 ? fmt::format("{}\"sample\":{},", fields, request.sample) : fields;
      visit(request);
    }
  }

  const LoadedModel& model_;
  const GenerateRowsOptions& options_;
  const AnswerRules& rules_;
  bool guesses_;  // at the prompts' lengths, in a dry run without a tokenizer
};

// What the first reading finds.
struct RowSurvey {
  Reading reading;
  int64_t lines = 0;
  int64_t resumed = 0;
  GenerationDemand demand;  // of the lines still to write
  DataDigest digest;
  ImageDemand images;
};

RowSurvey survey_rows(LoadedModel& model, const RequestReader& reader, const GenerateRowsOptions& options,
                      const AnswerRules& rules, AnswerFile* file, const JobCallbacks& callbacks) {
  RowSurvey survey{.demand = GenerationDemand{.answers = 0, .batch_size = options.batch_size}.under(rules)};
  GenerationDemand& demand = survey.demand;
  int64_t tokens = 0;
  int64_t bytes = 0;
  int64_t too_long = 0;
  std::string first_refusal;
  survey.reading = reader.for_each(callbacks.for_data(), {}, [&](const AnswerRequest& request) {
    callbacks.stop_if_cancelled();
    ++survey.lines;
    if (request.sample == 0) survey.digest.add_row(with_image_ids(request.prompt.ids, request.prompt.images));
    if (file != nullptr && file->skip_line(request.start + "\"completion\":", request.where)) {
      ++survey.resumed;
    } else if (!request.refusal) {
      ++demand.answers;
      survey.images.add(request.prompt.images);
      demand.longest_prompt = std::max(demand.longest_prompt, std::ssize(request.prompt));
      tokens += std::ssize(request.prompt);
      bytes += std::ssize(request.start);
    } else if (request.sample == 0 && too_long++ == 0) {
      first_refusal = fmt::format("{}: {}", request.where, *request.refusal);
    }
  });
  model.expect_images(survey.images);
  demand.answers = std::max<int64_t>(1, demand.answers);
  demand.mean_prompt = std::max<int64_t>(1, tokens / demand.answers);
  demand.row_bytes = bytes / demand.answers;
  if (too_long > 0) {
    callbacks.log.warn("{} will get finish_reason \"error\" and no answer. The first is {}",
                       counted(too_long, "row"), first_refusal);
  }
  if (options.samples > 1 && rules.generation.sampling.temperature == 0) {
    callbacks.log.warn(
        "decoding is greedy, so a row's samples will all be the same. Set @generation.temperature above 0");
  }
  return survey;
}

void check_output(const GenerateRowsOptions& options) {
  if (!options.output) return;
  const auto* sources = std::get_if<DataSources>(&options.source);
  const auto holds_output = [&](const DataOptions& source) {
    return lies_in_dataset(*options.output, source.dataset);
  };
  if (sources != nullptr && std::ranges::any_of(*sources, holds_output))
    throw InputError("output={} is the data itself, or would be read with it. Choose another file",
                     options.output->string());
  AnswerFile::check(*options.output, options.resume);
}

// All that decides an answer, but for the row. Each name follows "another" in a message.
Json author_of_answers(LoadedModel& model, const GenerateRowsOptions& options, const AnswerRules& rules) {
  model.open_weights();
  const auto* sources = std::get_if<DataSources>(&options.source);
  const DataSources shaping =
      sources != nullptr ? *sources : DataSources{std::get<Question>(options.source).shaping};
  const auto& [penalty, temperature, top_k, top_p, min_p] = rules.generation.sampling;
  Json sampling = {penalty, temperature, top_k, top_p, min_p};
  if (rules.is_restricted())
    sampling.push_back(sha256_hex(dump_json(Json::array({rules.choices, options.answer.json_schema}))));
  return {{"model", model.identity().at("weights")},
          {"adapter", model.adapter_digest()},
          {"model.quantization", model.has_four_bit_base()},
          {"chat template", sha256_hex(model.text() ? model.text()->chat_template.source() : "")},
          {"system message or way of making prompts",
           sha256_hex(dump_json(record_prompting(shaping, {.used = true}, true)))},
          {"way of sampling", sampling},
          {"seed", temperature > 0 ? rules.generation.seed : 0}};
}

// Only the leader has the output, and so knows what is left to do.
RowSurvey survey_of_leader(const Ranks& ranks, RowSurvey survey) {
  GenerationDemand& demand = survey.demand;
  const std::array fields = {&survey.lines,          &survey.resumed,     &demand.answers,
                             &demand.longest_prompt, &demand.mean_prompt, &demand.new_tokens,
                             &demand.row_bytes};
  Json values = Json::array();
  for (const int64_t* field : fields) values.push_back(*field);
  values = ranks.from_leader(values);
  for (size_t i = 0; i < fields.size(); ++i) *fields[i] = values[i];
  return survey;
}

void answer_rows(LoadedModel& model, const RequestReader& reader, const RowSurvey& survey,
                 const AnswerRules& rules, AnswerFile* file, const JobCallbacks& callbacks,
                 GenerateRowsResult& result) {
  const GenerationPlan plan = fit_generation_and_load(model, survey.demand);
  result.batch_size = plan.limits.sequences;
  const int64_t own_answers = divide_up(survey.demand.answers, model.ranks().mesh().data_ranks());
  if (plan.limits.sequences < std::min(own_answers, survey.demand.batch_size.value_or(0))) {
    callbacks.log.warn(
        "generation.batch_size={} does not fit in memory, so it is {}. The answers are the same",
        *survey.demand.batch_size, plan.limits.sequences);
  }
  Device device(model.backend(), plan.memory.job_bytes());
  Generator generator(device, model.model(), plan.limits);
  OrderedAnswers answers(model.model(), generator, rules, file, callbacks, result);
  int64_t line = 0;
  try {
    reader.for_each({}, survey.reading, [&](const AnswerRequest& request) {
      callbacks.stop_if_cancelled();
      if (line++ >= survey.resumed) answers.add(request);
    });
    answers.finish();
  } catch (const Cancelled&) {
    result.cancelled = true;
  }
  result.counts = generator.counts();
  if (!result.cancelled && line < survey.lines)
    throw RunError("the data lost rows while it was being answered. Restore it, and add resume=true");
}

std::vector<std::string> read_images(const Settings& settings) {
  if (settings.is_null("image")) return {};
  std::vector<std::string> images =
      settings.json("image").is_array() ? settings.text_list("image") : std::vector{settings.text("image")};
  for (std::string& image : images) image = expand_home(image);
  return images;
}

void declare_generate_keys(Keys& key, GenerateRowsOptions& generate) {
  key("prompt", read_apart(), "one user message to answer, in place of a file of prompts", kWholeText);
  key("image", read_apart(), "an image file to show with `prompt`, or a list of them");
  key("output", path(generate.output), "JSON Lines file for the answers; `null`: standard output",
      kDestination);
  key("resume", generate.resume, "continue a partly written output file");
  declare_answer_keys(key, generate.answer);
  declare_output_keys(key, generate.answer);
  key("generation.num_samples", whole(generate.samples, 1, 1 << 20), "answers to generate for each row");
  declare_batch_size(key, generate.batch_size);
}

Keys generate_keys() {
  return trained_model_keys()
      .add(declare_question_keys)
      .add(declare_generate_keys)
      .add(declare_timeout_key)
      .accept(training_keys(), "data");
}

}  // namespace

std::variant<GenerateOptions, GenerateRowsOptions> read_generate_options(const Settings& settings,
                                                                         const Log& log) {
  const bool has_data = !settings.is_null("data.dataset");
  if (settings.is_null("prompt") && !has_data)
    throw InputError("there is nothing to answer. Give prompt=\"TEXT\", or data=FILE output=FILE");
  if (has_data && !settings.is_null("image"))
    settings.refuse("image", "it only with a prompt. Rows have a column of images");
  if (has_data && !settings.is_null("prompt")) settings.refuse("prompt", "only one of prompt and data");
  for (const char* key :
       {"data.limit", "data.prompt_column", "data.text_column", "data.subset", "data.text_template"}) {
    if (!has_data && !settings.is_null(key) && settings.where(key) != kFromPromptingRecord)
      settings.refuse(key, "it only with data=FILE");
  }

  const Keys keys = generate_keys();
  for (const std::string& key : settings.config().set_keys) {
    const Keys::Key* known = keys.find(key);
    if (is_within(key, "data") && known != nullptr && !known->is_shown && settings.where(key) == kCommandLine)
      log.warn("{} changes nothing here: generate reads only prompts, and data.split chooses its rows", key);
  }
  GenerateRowsOptions rows = read_keys(settings, declare_generate_keys);
  if (rows.output == "-") rows.output.reset();
  if (rows.resume && !rows.output) settings.refuse("resume", "it only with output=FILE");
  if (has_data) {
    rows.source = SourceReader(settings, declare_question_keys).sources();
    return rows;
  }
  const Question question{settings.text("prompt"), read_keys(settings, declare_prompt_keys),
                          read_images(settings)};
  if (!rows.output && rows.samples == 1) return GenerateOptions{rows.answer, question};
  rows.source = question;
  return rows;
}

GenerationPlan dry_run_generate(LoadedModel& model, const GenerateRowsOptions& options,
                                const JobCallbacks& callbacks) {
  check_output(options);
  const AnswerRules rules(model, options.answer, callbacks.log);
  const RequestReader reader(model, options, rules, true);
  return fit_generation(model, survey_rows(model, reader, options, rules, nullptr, callbacks).demand, true);
}

GenerateRowsResult run_generate(LoadedModel& model, const GenerateRowsOptions& options,
                                const JobCallbacks& callbacks) {
  const Ranks& ranks = model.ranks();
  if (ranks.leads()) check_output(options);
  const AnswerRules rules(model, options.answer, callbacks.log);
  const RequestReader reader(model, options, rules, false);
  const auto file = options.output && ranks.leads()
                        ? std::make_unique<AnswerFile>(*options.output, options.resume)
                        : nullptr;
  const RowSurvey own = survey_rows(model, reader, options, rules, file.get(), callbacks);
  require_same_on_all(ranks, {{"the data", own.digest.to_json()}}, "Give every host the same files");
  const RowSurvey survey = survey_of_leader(ranks, own);
  const Json earlier = ranks.from_leader(file ? value_or_null(file->earlier_precision()) : Json());
  if (earlier.is_string()) {
    keep_precision(model.backend(), earlier.get<std::string>(), model.options().backend.precision != "auto",
                   callbacks.log);
  }
  if (file) file->begin_writing(author_of_answers(model, options, rules), model.backend().precision());
  if (survey.resumed > 0) {
    callbacks.log.info("{} already has {} of {}", options.output->string(), format_count(survey.resumed),
                       counted(survey.lines, "answer"));
  }

  GenerateRowsResult result{options.output, {survey.lines, survey.resumed, survey.resumed}};
  if (survey.resumed < survey.lines) answer_rows(model, reader, survey, rules, file.get(), callbacks, result);
  if (file) file->sync();
  result.peak_memory_bytes = peak_memory_in_use(model.backend());
  return result;
}

constinit const Command kGenerateCommand = {
    .name = "generate",
    .summary = "Answer a prompt or a file of them, with a run's adapter or a base model",
    .examples =
        "  burnish generate prompt=\"Hello\"                      the newest run below outputs/\n"
        "  burnish generate prompt=\"Hello\" run=FOLDER\n"
        "  burnish generate prompt=\"Hello\" model=smollm2_135m   the base model\n"
        "  burnish generate data=rows.jsonl output=answers.jsonl resume=true\n",
    .keys = generate_keys,
    .can_sweep = true,
    .on_ranks = OnRanks::kCooperates,
    .take_from_run = take_model_and_prompting};

}  // namespace burnish
