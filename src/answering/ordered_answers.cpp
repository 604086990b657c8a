#include "answering/ordered_answers.h"

namespace burnish {

void OrderedAnswers::Line::finish(const Json& fields) {
  text = text + dump_json_line(fields).substr(1) + "\n";
  text.shrink_to_fit();
  answer.reset();
  tools = nullptr;
}

void OrderedAnswers::add(const AnswerRequest& request) {
  if (in_round_++ % data_ranks() == model_.ranks().data_rank()) start(request);
  if (data_ranks() > 1 && in_round_ == data_ranks() * generator_.limits().sequences * round_batches_) {
    finish();
    size_next_round();
  }
}

// A long round keeps the batch fuller, but is lost if the job is stopped.
void OrderedAnswers::size_next_round() {
  constexpr double kWantedSeconds = 30;
  const double seconds = model_.ranks().from_leader(std::exchange(round_watch_, {}).seconds());
  if (2 * seconds < kWantedSeconds) round_batches_ = std::min(2 * round_batches_, kWaitingAnswers);
  if (seconds > 2 * kWantedSeconds) round_batches_ = divide_up(round_batches_, 2);
}

void OrderedAnswers::finish() {
  while (!lines_.empty()) step();
  if (data_ranks() == 1) return;
  const std::vector<Json> all = model_.pool(std::exchange(round_, Json::array()));
  for (int64_t i = 0; i < in_round_; ++i) {
    const Json& line = all[i % data_ranks()].at(i / data_ranks());
    result_.progress.new_tokens += line[2].get<int64_t>();
    write({line[0], line[1], line[2], line[3], line[4]});
  }
  in_round_ = 0;
  report();
}

void OrderedAnswers::start(const AnswerRequest& request) {
  const int64_t batch = generator_.limits().sequences;
  while (generator_.size() >= batch || std::ssize(lines_) >= batch * kWaitingAnswers) step();
  Line& line = lines_.emplace_back(Line{request.start});
  if (request.refusal) {
    line.is_too_long = true;
    line.finish({{"completion", nullptr},
                 {"completion_ids", Json::array()},
                 {"finish_reason", "error"},
                 {"error", *request.refusal}});
    return pass_on_finished();
  }
  line.tools = request.tools;
  line.prompt_tokens = std::ssize(request.prompt);
  line.answer = std::make_unique<AnswerBuilder>(
      rules_.start(generator_, passed_on_ + std::ssize(lines_) - 1, request.prompt,
                   rules_.generation.random(request.row, request.sample)));
}

void OrderedAnswers::step() {
  callbacks_.stop_if_cancelled();
  for (const Draw& draw : generator_.step()) {
    Line& line = lines_[draw.id - passed_on_];
    line.answer->push(draw);
    ++line.new_tokens;
    if (data_ranks() == 1) ++result_.progress.new_tokens;
    if (!line.answer->is_finished()) continue;
    generator_.remove(draw.id);
    line.was_cut = line.answer->answer().was_cut();
    line.finish(rules_.completed(line.answer->answer(), line.tools).to_json());
  }
  pass_on_finished();
}

void OrderedAnswers::pass_on_finished() {
  for (; !lines_.empty() && !lines_.front().answer; lines_.pop_front(), ++passed_on_) {
    const Line& line = lines_.front();
    if (data_ranks() == 1) {
      write(line);
    } else {
      round_.push_back({line.text, line.prompt_tokens, line.new_tokens, line.was_cut, line.is_too_long});
    }
  }
  report();
}

void OrderedAnswers::write(const Line& line) {
  if (file_ != nullptr) {
    file_->append(line.text);
  } else if (callbacks_.on_text) {
    callbacks_.on_text(line.text);
  }
  ++result_.progress.written;
  result_.prompt_tokens += line.prompt_tokens;
  result_.cut += line.was_cut ? 1 : 0;
  result_.too_long += line.is_too_long ? 1 : 0;
}

void OrderedAnswers::report() {
  result_.progress.seconds = watch_.seconds();
  if (callbacks_.on_answers) callbacks_.on_answers(result_.progress);
}

Json GenerateRowsResult::to_json() const {
  return {{"output", output ? Json(output->string()) : Json()},
          {"answers", progress.answers},
          {"written", progress.written},
          {"resumed", progress.resumed},
          {"too_long", too_long},
          {"cut", cut},
          {"cancelled", cancelled},
          {"batch_size", batch_size},
          {"prompt_tokens", prompt_tokens},
          {"reused_tokens", counts.reused_tokens},
          {"new_tokens", progress.new_tokens},
          {"seconds", progress.seconds},
          {"tokens_per_second", progress.seconds > 0 ? progress.new_tokens / progress.seconds : 0},
          {"peak_memory_bytes", peak_memory_bytes}};
}

}  // namespace burnish
