#include "device/collective.h"

#include <algorithm>

#include "device/backend.h"

namespace burnish {
namespace {

class StagedCollective final : public Collective {
 public:
  StagedCollective(Backend& backend, Communicator& group) : backend_(backend), group_(group) {}

  void sum(const Tensor& tensor) override {
    for (int64_t first = 0; first < tensor.size(); first += kStagedElements) {
      const Tensor piece = tensor.view(first, 1, std::min(kStagedElements, tensor.size() - first));
      values_.resize(piece.size());
      piece.type == DType::kF32 ? sum_floats(piece) : sum_halves(piece);
    }
  }

  void start_broadcast(const Tensor& tensor, int root) override {
    words_.resize(tensor.bytes() / sizeof(uint64_t));
    arriving_ = root == group_.rank() ? Tensor{} : tensor;
    if (!arriving_) backend_.download(tensor, std::as_writable_bytes(std::span(words_)));
    group_.start_broadcast(std::move(words_), root);
  }

  void finish_broadcast() override {
    words_ = group_.finish_broadcast();
    if (arriving_) backend_.upload(std::as_bytes(std::span(words_)), arriving_);
  }

 private:
  void sum_floats(const Tensor& piece) {
    backend_.download(piece, std::as_writable_bytes(std::span(values_)));
    values_ = group_.sum(std::move(values_));
    backend_.upload(std::as_bytes(std::span(values_)), piece);
  }

  // MPI has no 16-bit numbers.
  void sum_halves(const Tensor& piece) {
    std::vector<uint16_t> halves(piece.size());
    const std::span bytes = std::as_writable_bytes(std::span(halves));
    backend_.download(piece, bytes);
    widen(piece.type, bytes.data(), values_);
    values_ = group_.sum(std::move(values_));
    std::ranges::transform(values_, halves.begin(), piece.type == DType::kBf16 ? to_bf16 : to_f16);
    backend_.upload(bytes, piece);
  }

  Backend& backend_;
  Communicator& group_;
  std::vector<float> values_;
  std::vector<uint64_t> words_;
  Tensor arriving_;  // absent on the root
};

}  // namespace

std::unique_ptr<Collective> make_staged_collective(Backend& backend, Communicator& group) {
  return std::make_unique<StagedCollective>(backend, group);
}

}  // namespace burnish
