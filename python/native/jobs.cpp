// What Python runs on a model: training, scoring and generating.

#include <nanobind/ndarray.h>

#include <deque>

#include "answering/answer_prompts.h"
#include "answering/generation_plan.h"
#include "answering/problem_answers.h"
#include "answering/row_logits.h"
#include "commands/evaluate.h"
#include "commands/training/distill.h"
#include "commands/training/grpo.h"
#include "loop/training_run.h"
#include "native/images.h"
#include "native/shared_model.h"

namespace burnish::python {
namespace {

using enum Turns::Use;

// The rows come as ids, so what is known of their `making` comes beside them.
Json train(LoadedModel& model, TrainingJob& job, const Settings& settings, const std::string& making,
           Call& call) {
  const JobImages images(model);
  defer_to_adapter(settings, model, job.options, call.callbacks().log);
  const Json notes = parse_json(making, "the making of the rows");
  job.options.prompting = notes.at("prompting");
  job.options.data_names = notes.at("data").get<std::vector<std::string>>();
  job.options.rows_cut_before = notes.at("cut_rows");
  return run_training(model, job, call.callbacks()).to_json();
}

std::string train_on_rows(SharedModel& self, const std::string& command, const std::string& keys,
                          const std::string& making, nb::handle listener) {
  return self.ask_all_ranks(kChanges, listener, [&](LoadedModel& model, Call& call) {
    const Settings settings = settings_from(command, keys);
    return train(model, *find_command(command).read_job(settings, model.options(), call.callbacks().log),
                 settings, making, call);
  });
}

std::string train_on_teacher(SharedModel& self, SharedModel& teacher, const std::string& keys,
                             const std::string& making, nb::handle listener) {
  return self.ask_all_ranks(kChanges, listener, [&](LoadedModel& model, Call& call) {
    const Settings settings = settings_from("distill", keys);
    DistillJob job(settings, model.options(), call.callbacks().log);
    Json result;
    teacher.borrow(call, [&](LoadedModel& loaded) {
      job.distill.loaded_teacher = &loaded;
      result = train(model, job, settings, making, call);
    });
    return result;
  });
}

// Each call goes to the listener as JSON, if it has tools. It returns the result and whether that is an
// error.
void use_listeners_tools(Toolbox& toolbox, Call& call, nb::handle listener) {
  bool has_tools = false;
  call.in_python([&] { has_tools = nb::cast<bool>(listener.attr("has_tools")); });
  if (!has_tools) return;
  toolbox.call = [&call, listener](const Problem& /*problem*/, const Json& function) {
    ToolResult result;
    const bool answered = call.in_python([&] {
      const nb::object pair = listener.attr("call_tool")(to_python(dump_json(function)));
      result = {nb::cast<std::string>(pair[0]), nb::cast<bool>(pair[1])};
    });
    if (!answered) throw Cancelled();
    return result;
  };
}

// Each completion goes to the listener as (its row's columns, its text, its ids, its messages or null). The
// first and the last are JSON.
Reward listening_reward(const Json& entry, size_t index, Call& call, nb::handle listener) {
  Reward reward{.name = entry.at("name"), .type = std::string(kCallersReward), .weight = entry.at("weight")};
  if (!entry.at("right_at").is_null()) reward.right_at = entry["right_at"].get<double>();
  reward.score_together = [index, &call, listener](std::span<const Trial> trials) {
    std::vector<double> scores;
    const bool answered = call.in_python([&] {
      nb::list completions;
      for (const auto& [problem, attempts] : trials) {
        for (const Attempt& attempt : attempts)
          completions.append(nb::make_tuple(to_python(problem->columns), to_python(attempt.text), attempt.ids,
                                            to_python(dump_json(attempt.messages))));
      }
      scores = nb::cast<std::vector<double>>(listener.attr("score")(index, completions));
    });
    if (!answered) throw Cancelled();
    return scores;
  };
  return reward;
}

std::string train_on_rewards(SharedModel& self, const std::string& keys, const std::string& making,
                             const std::string& rewards, nb::handle listener) {
  return self.ask_all_ranks(kChanges, listener, [&](LoadedModel& model, Call& call) {
    const Settings settings = settings_from("grpo", keys);
    GrpoJob job(settings, model.options(), call.callbacks().log);
    std::vector<Reward>& own = job.grpo.rewards = {};
    Json& recorded = job.options.config["grpo"]["rewards"] = Json::array();
    for (const Json& entry : parse_json(rewards, "the rewards")) {
      const Reward& reward = own.emplace_back(listening_reward(entry, own.size(), call, listener));
      recorded.push_back({{"type", reward.type}, {"name", reward.name}, {"weight", reward.weight}});
    }
    use_listeners_tools(job.grpo.toolbox, call, listener);
    return train(model, job, settings, making, call);
  });
}

std::optional<int64_t> image_bound_in(const Settings& settings) {
  constexpr const char* kKey = "data.max_image_tokens";
  return settings.is_null(kKey) ? std::nullopt : std::optional(settings.json(kKey).get<int64_t>());
}

// One completion of each row of ids, as GRPO would sample it.
std::string attempt_rows(SharedModel& self, const std::string& rows, const std::string& keys,
                         bool with_adapter, nb::handle listener) {
  return self.ask(kReads, listener, [&](LoadedModel& model, Call& call) {
    const Settings settings = settings_from("grpo", keys);
    const AnswerRules rules(model, read_keys(settings, declare_generation_keys), call.callbacks().log);
    AttemptRequest request{.toolbox = make_toolbox(read_keys(settings, declare_tool_keys))};
    use_listeners_tools(request.toolbox, call, listener);
    JobImages images(model, image_bound_in(settings));
    std::deque<Problem> problems;
    int64_t longest = 0;
    for (const Json& row : parse_json(rows, "the rows")) {
      const Problem& problem =
          problems.emplace_back(Problem{.row = row.at("index"),
                                        .prompt = images.read({row.at("input_ids"), row.at("images")}),
                                        .tools = row.at("tools"),
                                        .variables = row.at("chat_template_kwargs")});
      if (const auto refusal = rules.refusal(std::ssize(problem.prompt)))
        throw InputError("eval_dataset[{}]: {}", problem.row, *refusal);
      longest = std::max(longest, std::ssize(problem.prompt));
      request.problems.push_back(&problem);
    }
    std::optional<AdapterOff> base;
    if (!with_adapter) base.emplace(model);
    const GenerationPlan plan = fit_generation_and_load(
        model, {std::ssize(problems), longest, longest, rules.generation.max_new_tokens});
    Device device(model.backend(), plan.memory.job_bytes());
    Generator generator(device, model.model(), plan.limits);
    Json found = Json::array();
    attempt_problems(generator, rules, request, call.callbacks().phase("Answering held-out prompts"),
                     [&](const Problem& /*problem*/, std::span<const Attempt> one) {
                       found.push_back({{"text", one[0].text},
                                        {"ids", one[0].ids},
                                        {"own_tokens", one[0].own_tokens()},
                                        {"messages", one[0].messages}});
                     });
    return found;
  });
}

std::string evaluate_loss(SharedModel& self, const std::string& keys, bool with_adapter,
                          bool is_own_reference, SharedModel* teacher, nb::handle listener) {
  return self.ask_all_ranks(kReads, listener, [&](LoadedModel& model, Call& call) {
    EvaluateOptions options =
        read_evaluate_options(settings_from("evaluate", keys), model.options(), call.callbacks().log);
    options.is_own_reference = is_own_reference;
    const JobImages images(model);
    std::optional<AdapterOff> base;
    if (!with_adapter) base.emplace(model);
    if (teacher == nullptr) return run_evaluate(model, options, call.callbacks()).to_json();
    Json result;
    teacher->borrow(call, [&](LoadedModel& loaded) {
      options.distill.loaded_teacher = &loaded;
      result = run_evaluate(model, options, call.callbacks()).to_json();
    });
    return result;
  });
}

std::string generate_answers(SharedModel& self, const std::vector<GivenPrompt>& given, int64_t first,
                             const std::string& keys, const std::vector<std::string>& stop_strings,
                             bool with_adapter, nb::handle listener) {
  const bool hears_tokens = nb::hasattr(listener, "on_token");
  return self.ask(kReads, listener, [&](LoadedModel& model, Call& call) {
    const Settings settings = settings_from("generate", keys);
    AnswerOptions options =
        read_keys(settings, declare_output_keys, read_keys(settings, declare_generation_keys));
    options.stop_strings = stop_strings;
    const TokenListener on_token = [&](size_t prompt, TokenId token) {
      bool goes_on = true;
      if (hears_tokens)
        call.in_python([&] { goes_on = nb::cast<bool>(listener.attr("on_token")(prompt, token)); });
      return goes_on;
    };
    std::optional<AdapterOff> base;
    if (!with_adapter) base.emplace(model);
    JobImages images(model, image_bound_in(settings));
    std::vector<Prompt> prompts;
    prompts.reserve(given.size());
    for (const GivenPrompt& prompt : given) prompts.push_back(images.read(prompt));
    Json answers = Json::array();
    for (const Answer& answer : answer_prompts(model, prompts, options, on_token, call.callbacks(), first))
      answers.push_back(answer.to_json());
    return answers;
  });
}

// Each row is a prompt, and how many of its last positions are wanted.
void fill_logits(SharedModel& self, const std::vector<std::pair<GivenPrompt, int64_t>>& given,
                 std::optional<int64_t> most_image_tokens,
                 const nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu>& logits,
                 bool with_adapter, nb::handle listener) {
  self.use(kReads, listener, [&](LoadedModel& model, Call& call) {
    std::vector<LogitsRow> rows;
    size_t count = 0;
    JobImages images(model, most_image_tokens);
    for (const auto& [prompt, wanted] : given)
      count += rows.emplace_back(LogitsRow{images.read(prompt),
                                           std::clamp<int64_t>(wanted, 0, std::ssize(prompt.first))})
                   .wanted;
    if (logits.size() != count * model.spec().vocabulary)
      throw InputError("the model's vocabulary changed during the call. Call it again");
    std::optional<AdapterOff> base;
    if (!with_adapter) base.emplace(model);
    compute_logits(model, rows, {logits.data(), logits.size()}, call.callbacks());
  });
}

}  // namespace

void bind_jobs(nb::class_<SharedModel>& model) {
  model.def("train", train_on_rows)
      .def("grpo", train_on_rewards)
      .def("distill", train_on_teacher)
      .def("attempt", attempt_rows)
      .def("evaluate", evaluate_loss, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("generate", generate_answers)
      .def("logits", fill_logits, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
}

}  // namespace burnish::python
