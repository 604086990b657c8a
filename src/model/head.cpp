#include "model/head.h"

#include "model/decoder.h"
#include "model/logits.h"

namespace burnish {
namespace {

// Operands can become their own gradient. Rows stay aligned whatever the vocabulary.
Tensor chunk_logits(const Pass& pass, const Tensor& hidden) {
  const int64_t vocabulary = pass.model.spec.vocabulary;
  const DType type = pass.has_fp32_logits ? DType::kF32 : pass.device.operand_type();
  const Tensor logits = pass.device.tensor(hidden.rows, round_up(vocabulary, 8), MemoryUse::kLogits, type)
                            .slice_columns(0, vocabulary);
  logits_forward(pass, hidden, logits);
  return logits;
}

// Some of a pass's targets.
struct Chunk {
  Tensor hidden;
  Tensor tokens;
  TargetScores scores;
  std::function<Tensor()> coefficients;  // once the scores are found; empty unless it goes backward
};

op::Distribution score_tokens(const Pass& pass, const Tensor& logits, const Chunk& chunk, float temperature) {
  const op::Distribution found{logits, pass.model.spec.logit_softcap, pass.device.tensor(logits.rows, 1)};
  pass.device.run(op::LogSoftmaxGather{logits, chunk.tokens, found.softcap, chunk.scores.log_probs,
                                       found.log_sums, chunk.scores.is_likeliest, temperature});
  return found;
}

void score_chunk(const Pass& pass, const Chunk& chunk) {
  const auto [logits, softcap, log_sums] =
      score_tokens(pass, chunk_logits(pass, chunk.hidden), chunk, pass.temperature);
  if (!chunk.coefficients) return;
  pass.device.run(op::LogSoftmaxBackward{chunk.tokens, softcap, log_sums, chunk.coefficients(), logits,
                                         pass.gradient.scale, pass.temperature});
  logits_backward(pass, logits, chunk.hidden);
}

// A teacher's forward pass over the student's batch. Only its output is kept.
class TeacherPass {
 public:
  TeacherPass(const Pass& student, const Teaching& teaching)
      : student_(student),
        divergence_(teaching.divergence),
        pass_{.device = student.device,
              .model = teaching.teacher,
              .batch = student.batch,
              .has_fp32_logits = student.has_fp32_logits,
              .mlp_tile = student.mlp_tile},
        hidden_(pass_.device.tensor(pass_.batch.target_tokens.rows, pass_.model.spec.hidden)) {
    const auto scope = pass_.device.scope();
    pass_.device.run(op::Copy{Decoder(pass_, Keep::kNothing).output(), hidden_});
  }

  // Models pad their vocabularies to different sizes, so only the tokens that both have are compared.
  void score_chunk(const Chunk& chunk, int64_t first) const {
    Device& device = pass_.device;
    const int64_t shared = std::min(student_.model.spec.vocabulary, pass_.model.spec.vocabulary);
    const Tensor taught = chunk_logits(pass_, hidden_.slice_rows(first, chunk.hidden.rows));
    const Tensor logits = chunk_logits(student_, chunk.hidden);
    const op::Distribution teacher =
        score_tokens(pass_, taught.slice_columns(0, shared), chunk, divergence_.temperature);
    const op::Distribution student =
        score_tokens(student_, logits.slice_columns(0, shared), chunk, divergence_.temperature);
    const op::DivergenceInputs in{student, teacher, divergence_.temperature, divergence_.beta};
    const Tensor slopes = device.tensor(logits.rows, 1);
    device.run(op::Divergence{in, chunk.scores.log_probs, slopes});
    if (!chunk.coefficients) return;
    device.run(op::DivergenceBackward{in, slopes, chunk.coefficients(), student_.gradient.scale});
    if (shared < logits.columns) device.run(op::Zero{logits.slice_columns(shared, logits.columns - shared)});
    logits_backward(student_, logits, chunk.hidden);
  }

 private:
  const Pass& student_;
  DivergenceOptions divergence_;
  Pass pass_;
  Tensor hidden_;
};

}  // namespace

TargetScores score_targets(const Pass& pass, const Tensor& hidden, int64_t chunk,
                           const Coefficients& coefficients) {
  Device& device = pass.device;
  const TargetScores scores{device.tensor(hidden.rows, 1), device.tensor(hidden.rows, 1)};
  std::optional<TeacherPass> teacher;
  if (pass.model.teaching != nullptr) teacher.emplace(pass, *pass.model.teaching);
  // Wider logits take the same room.
  if (pass.has_fp32_logits && device.operand_type() != DType::kF32) chunk = divide_up(chunk, 2);
  const int64_t end = device.is_dry_run() ? std::min(chunk, hidden.rows) : hidden.rows;  // no chunk is larger
  for (int64_t first = 0; first < end; first += chunk) {
    const auto scope = device.scope();
    const auto part = [&](const Tensor& tensor) {
      return tensor.slice_rows(first, std::min(chunk, hidden.rows - first));
    };
    Chunk own{
        part(hidden), part(pass.batch.target_tokens), {part(scores.log_probs), part(scores.is_likeliest)}};
    if (coefficients) own.coefficients = [&] { return coefficients(own.scores.log_probs, first); };
    teacher ? teacher->score_chunk(own, first) : score_chunk(pass, own);
  }
  return scores;
}

}  // namespace burnish
