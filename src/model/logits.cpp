#include "model/logits.h"

namespace burnish {
namespace {

// All that it takes is in the caller's arena scope.
class Head {
 public:
  Head(const Pass& pass, const Tensor& hidden)
      : pass_(pass),
        device_(pass.device),
        table_(pass.model.table(kHeadTable)),
        norm_(pass, 0, pass.model.spec.final_norm, pass.model.weights.final_norm),
        hidden_(hidden) {}

  void forward(const Tensor& logits) const {
    const Tensor normed = normed_input();
    if (table_.is_whole()) {
      pass_.model.trained().for_each_slice(
          table_.values, Walk::kHead, [&](int64_t first, const Tensor& rows) {
            device_.run(op::Product{
                .a = normed, .b = rows, .transpose_b = true, .y = logits.slice_columns(first, rows.rows)});
          });
    } else {
      pass_.model.weights.for_each_slice(Walk::kHead, [&](const VocabularySlice& slice) {
        const op::MatmulPart part{.weight = slice.matrix};
        device_.run(op::Matmul{
            .x = normed, .parts = {&part, 1}, .y = logits.slice_columns(slice.first, slice.matrix.rows)});
      });
    }
    if (table_.tokens) {
      const Tensor own = own_columns(logits);
      device_.run(op::Product{.a = normed, .b = table_.values, .transpose_b = true, .y = own});
      device_.run(op::SwapColumns{table_.tokens, logits, own});
    }
    if (table_.by_token)
      device_.run(op::Product{
          .a = lower(normed), .b = table_.by_token, .transpose_b = true, .addend = logits, .y = logits});
  }

  // The adapter's rows and LoRA have a share of the normed input's gradient, and so has each slice of the
  // head.
  void backward(const Tensor& d_logits) {
    const Tensor d_normed = device_.operand(hidden_.rows, hidden_.columns);
    if (table_.tokens || table_.by_token) {
      adapter_backward(d_logits, d_normed);
      add_share(d_normed, false);
    }
    if (table_.is_whole()) return whole_backward(d_logits, d_normed);
    pass_.model.weights.for_each_slice(Walk::kHead, [&](const VocabularySlice& slice) {
      device_.run(op::MatmulBackward{.dy = d_logits.slice_columns(slice.first, slice.matrix.rows),
                                     .weights = {&slice.matrix, 1},
                                     .dx = d_normed});
      add_share(d_normed, slice.first + slice.matrix.rows == d_logits.columns);
    });
  }

 private:
  // The logits are linear in the head's input, so their scale is applied to that, which is far narrower.
  void apply_logit_scale(const Tensor& normed) const {
    if (const float scale = pass_.model.spec.logit_scale; scale != 1)
      device_.run(op::Scale{normed, scale, {}, normed});
  }

  Tensor normed_input() const {
    const Tensor normed = device_.operand(hidden_.rows, hidden_.columns);
    device_.run(op::Norm{hidden_, norm_.values, pass_.model.spec.norm_epsilon, {}, normed});
    apply_logit_scale(normed);
    return normed;
  }

  // Room for the logits of the adapter's own rows.
  Tensor own_columns(const Tensor& logits) const {
    return device_.tensor(logits.rows, round_up(table_.values.rows, 8), MemoryUse::kLogits, logits.type)
        .slice_columns(0, table_.values.rows);
  }

  Tensor lower(const Tensor& normed) const {
    const Tensor low = device_.operand(normed.rows, table_.by_hidden.rows);
    device_.run(op::Product{
        .a = normed, .b = table_.by_hidden, .transpose_b = true, .scale = table_.scale, .y = low});
    return low;
  }

  // Every part of a layer has the same head, so only the first adds to its gradient.
  void add_gradient(const Tensor& parameters, const Tensor& a, const Tensor& b) const {
    if (pass_.model.ranks().part() == 0) pass_.add_gradient(parameters, a, b);
  }

  void whole_backward(const Tensor& d_logits, const Tensor& d_normed) {
    const Tensor normed = normed_input();
    pass_.model.trained().for_each_slice(table_.values, Walk::kHeadBackward,
                                         [&](int64_t first, const Tensor& rows) {
                                           const Tensor own = d_logits.slice_columns(first, rows.rows);
                                           add_gradient(rows, own, normed);
                                           device_.run(op::Product{.a = own, .b = rows, .y = d_normed});
                                           add_share(d_normed, first + rows.rows == d_logits.columns);
                                         });
  }

  // It leaves zeros in the columns that are not the base's.
  void adapter_backward(const Tensor& d_logits, const Tensor& d_normed) const {
    const auto scope = device_.scope();
    const Tensor normed = normed_input();
    if (table_.by_token) {
      const Tensor low = lower(normed);
      add_gradient(table_.by_token, d_logits, low);
      device_.run(op::Product{.a = d_logits, .b = table_.by_token, .scale = table_.scale, .y = low});
      add_gradient(table_.by_hidden, low, normed);
      device_.run(op::Product{.a = low, .b = table_.by_hidden, .y = d_normed});
    }
    if (!table_.tokens) return;
    const Tensor own = own_columns(d_logits);
    device_.run(op::Zero{own});
    device_.run(op::SwapColumns{table_.tokens, d_logits, own});
    add_gradient(table_.values, own, normed);
    device_.run(op::Product{
        .a = own, .b = table_.values, .addend = table_.by_token ? d_normed : Tensor{}, .y = d_normed});
  }

  // NormBackward is linear in its dy, so it also adds up the shares.
  void add_share(const Tensor& d_normed, bool is_last) {
    const Tensor earlier = sum_;
    if (!sum_ && !is_last) sum_ = device_.tensor_like(hidden_);
    apply_logit_scale(d_normed);
    norm_.norm_backward(hidden_, pass_.model.spec.norm_epsilon, d_normed, earlier, is_last ? hidden_ : sum_);
  }

  const Pass& pass_;
  Device& device_;
  TableAdapter table_;
  VectorView norm_;
  Tensor hidden_;
  Tensor sum_;
};

}  // namespace

void logits_forward(const Pass& pass, const Tensor& hidden, const Tensor& logits) {
  const auto scope = pass.device.scope();
  Head(pass, hidden).forward(logits);
}

void logits_backward(const Pass& pass, const Tensor& d_logits, const Tensor& hidden) {
  const auto scope = pass.device.scope();
  Head(pass, hidden).backward(d_logits);
}

}  // namespace burnish
