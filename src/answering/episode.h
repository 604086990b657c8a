#pragma once

#include "answering/answer_rules.h"
#include "rewards/reward.h"
#include "rewards/toolbox.h"

namespace burnish {

// One attempt in the making: a turn of the model's and, while it calls tools, their results and another turn.
// All of it counts against the limit on new tokens. Its arguments must outlive it.
class Episode {
 public:
  // Starts the first turn. `id` is its name in the generator.
  Episode(Generator& generator, int64_t id, const Problem& problem, const AnswerRules& rules,
          const Toolbox& toolbox, Random random);

  void push(const Draw& draw);

  bool is_finished() const { return !turn_; }
  const Attempt& attempt() const { return attempt_; }

 private:
  void start_turn();
  void take_turn(const Answer& answer);
  bool add_results();

  Generator& generator_;
  int64_t id_;
  const Problem& problem_;
  const AnswerRules& rules_;
  const Toolbox& toolbox_;
  Random random_;
  int64_t earlier_turns_ = 0;
  Prompt context_;  // of the latest turn
  std::optional<AnswerBuilder> turn_;
  Attempt attempt_;
};

}  // namespace burnish
