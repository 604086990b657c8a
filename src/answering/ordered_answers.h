#pragma once

#include <deque>

#include "answering/generation_plan.h"
#include "base/stopwatch.h"
#include "runs/answer_file.h"

namespace burnish {

struct GenerateRowsResult {
  std::optional<fs::path> output;
  AnswersReport progress;
  int64_t too_long = 0;  // lines that report their prompt in place of an answer
  int64_t cut = 0;       // answers that reached their length
  int64_t prompt_tokens = 0;
  SchedulerCounts counts;
  int64_t batch_size = 0;
  uint64_t peak_memory_bytes = 0;
  bool cancelled = false;

  Json to_json() const;
};

// One line of the output, before it is answered.
struct AnswerRequest {
  int64_t row = 0;  // from 0
  int64_t sample = 0;
  std::string_view where;
  Prompt prompt;
  Json tools;
  std::optional<std::string> refusal;
  std::string start;  // of the line: the row's own fields, and the comma after them
};

// Keeps a generator's batch full, and writes each answer once those before it are written. Data ranks take
// the requests in turn, and pool their lines after each round of some batches.
class OrderedAnswers {
 public:
  // Without a file, lines go to the callbacks' `on_text`.
  OrderedAnswers(const Model& model, Generator& generator, const AnswerRules& rules, AnswerFile* file,
                 const JobCallbacks& callbacks, GenerateRowsResult& result)
      : model_(model),
        generator_(generator),
        rules_(rules),
        file_(file),
        callbacks_(callbacks),
        result_(result) {}

  // Every rank is given every request.
  void add(const AnswerRequest& request);
  void finish();

 private:
  struct Line {
    std::string text;
    int64_t prompt_tokens = 0;
    int64_t new_tokens = 0;
    bool was_cut = false;
    bool is_too_long = false;
    std::unique_ptr<AnswerBuilder> answer;  // until the text is whole
    Json tools;

    void finish(const Json& fields);
  };

  int64_t data_ranks() const { return model_.ranks().mesh().data_ranks(); }
  void start(const AnswerRequest& request);
  void step();
  void size_next_round();
  void pass_on_finished();
  void write(const Line& line);
  void report();

  Model model_;
  Generator& generator_;
  const AnswerRules& rules_;
  AnswerFile* file_;
  const JobCallbacks& callbacks_;
  GenerateRowsResult& result_;
  std::deque<Line> lines_;      // this rank's, that are not passed on yet
  int64_t passed_on_ = 0;       // so a sequence's id is this, and its place in `lines_`
  int64_t in_round_ = 0;        // requests of all the ranks
  Json round_ = Json::array();  // this rank's finished lines, until they are pooled
  int64_t round_batches_ = 1;
  Stopwatch round_watch_;
  Stopwatch watch_;
};

}  // namespace burnish
