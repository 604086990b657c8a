#include "model/adapter/parameter_set.h"

#include <algorithm>

namespace burnish {
namespace {

constexpr int64_t kPiece = 1 << 18;
constexpr int64_t kValueBytes = sizeof(float);

}  // namespace

ParameterSet::ParameterSet(Device& device, int64_t size, MemoryUse use, Sharding sharding)
    : ranks_(device.is_dry_run() ? sharding.ranks.unlinked() : sharding.ranks), bundles_(sharding.bundles) {
  if (!bundles_.empty()) {
    std::vector<uint64_t> sizes(bundles_.size());
    std::ranges::transform(bundles_, sizes.begin(), [](Extent bundle) { return bundle.count * kValueBytes; });
    shards_ = std::make_shared<WeightShards>(ranks_, sizes, std::move(sharding.routes));
  }
  lay_out(size);
  values_ = device.tensor(1, common_ + (shards_ ? shards_->bytes() / kValueBytes : 0), use);
  if (shards_) shards_->place_at(values_.address + common_ * kValueBytes);
  expose(values_);
}

// What lies between the bundles is common.
void ParameterSet::lay_out(int64_t size) {
  common_ = size;
  for (const Extent bundle : bundles_) common_ -= bundle.count;
  held_ = common_ + (shards_ ? shards_->share_bytes() / kValueBytes : 0);
  int64_t index = 0;
  int64_t place = 0;
  const auto add_common = [&](int64_t end) {
    if (end > index) stretches_.push_back({{index, end - index}, std::exchange(place, place + end - index)});
  };
  for (size_t i = 0; i < bundles_.size(); ++i) {
    add_common(bundles_[i].first);
    stretches_.push_back(
        {bundles_[i], common_ + static_cast<int64_t>(shards_->offset_in_share(i)) / kValueBytes, i});
    index = bundles_[i].first + bundles_[i].count;
  }
  add_common(size);
}

// Each part lies in one stretch, and has no more than `most` values.
void ParameterSet::for_each_part(Extent indices, int64_t most,
                                 const std::function<void(const Stretch&)>& visit) const {
  for (const Stretch& stretch : stretches_) {
    const int64_t end =
        std::min(indices.first + indices.count, stretch.indices.first + stretch.indices.count);
    for (int64_t first = std::max(indices.first, stretch.indices.first); first < end; first += most)
      visit({{first, std::min(most, end - first)},
             stretch.place + first - stretch.indices.first,
             stretch.bundle});
  }
}

Tensor ParameterSet::in_use(const Stretch& part, int64_t rows, int64_t columns) const {
  if (!part.bundle) return values_.view(part.place, rows, columns);
  const int64_t within = part.indices.first - bundles_[*part.bundle].first;
  return {shards_->address(*part.bundle) + within * kValueBytes, DType::kF32, rows, columns, columns};
}

Tensor ParameterSet::add(std::string module, int64_t rows, int64_t columns) {
  const Extent indices{std::exchange(used_, used_ + rows * columns), rows * columns};
  Tensor first_slice{.rows = rows, .columns = columns};
  for_each_part(indices, indices.count, [&](const Stretch& part) {
    if (!first_slice) first_slice = in_use(part, part.indices.count / columns, columns);
  });
  members_.push_back({std::move(module), first_slice, indices});
  Tensor whole = first_slice;
  whole.rows = rows;
  return whole;
}

void ParameterSet::enter_group(Group kind) {
  kind.first = groups_.back().first;
  if (kind == groups_.back()) return;
  start_block();
  kind.first = used_;
  groups_.push_back(kind);
}

Tensor ParameterSet::add_to_group(Group kind, std::string module, int64_t rows, int64_t columns) {
  enter_group(kind);
  used_ = round_up(used_, 8);
  return add(std::move(module), rows, columns);
}

void ParameterSet::for_each_held(Extent indices, const std::function<void(Extent, int64_t)>& visit) const {
  for_each_part(indices, indices.count, [&](const Stretch& part) {
    if (holds(part)) visit(part.indices, part.place);
  });
}

void ParameterSet::for_each_slice(const Tensor& table, Walk walk,
                                  const std::function<void(int64_t, const Tensor&)>& visit) const {
  if (!shards_) return visit(0, table);
  shards_->begin(walk);
  for (int64_t first = 0; const size_t bundle : shards_->route(walk)) {
    shards_->advance();
    const int64_t rows = std::min(bundles_[bundle].count / table.columns, table.rows - first);
    visit(std::exchange(first, first + rows), in_use({bundles_[bundle], 0, bundle}, rows, table.columns));
  }
}

void ParameterSet::upload(Backend& backend, const Tensor& flat, Extent indices, const Filler& fill,
                          int64_t grain) const {
  std::vector<std::byte> bytes;
  for_each_part(indices, kPiece, [&](const Stretch& part) {
    if (!holds(part)) return;
    const Tensor piece = flat.view(part.place / grain, 1, divide_up(part.indices.count, grain));
    bytes.resize(piece.bytes());
    fill((part.indices.first - indices.first) / grain, bytes);
    backend.upload(bytes, piece);
  });
}

void ParameterSet::download(Backend& backend, const Tensor& flat, Extent indices, const ByteSink& sink,
                            int64_t grain) const {
  std::string bytes;
  for_each_part(indices, kPiece, [&](const Stretch& part) {
    const Tensor piece = flat.view(part.place / grain, 1, divide_up(part.indices.count, grain));
    if (holds(part)) {
      bytes.resize(piece.bytes());
      backend.download(piece, std::as_writable_bytes(std::span(bytes)));
    } else {
      bytes = ranks_.read_from(shards_->owner(*part.bundle), piece);
    }
    sink(std::as_bytes(std::span(bytes)));
  });
}

void ParameterSet::expose(const Tensor& flat) const {
  if (shards_) ranks_.expose(flat);
}

void ParameterSet::finish_downloads() const {
  if (shards_) ranks_.finish_reads();
}

void ParameterSet::use_gradient(const Tensor& gradient) const {
  if (shards_) shards_->place_gradient_at(gradient.address + common_ * kValueBytes);
}

// The walks have summed each bundle over the shards already.
void ParameterSet::sum_gradient(const Tensor& gradient) const {
  ranks_.sum(gradient.view(0, 1, common_));
  if (shards_) ranks_.sum_replicas(gradient.view(common_, 1, held_ - common_));
}

std::vector<double> ParameterSet::sum_once(const std::function<std::vector<double>(Extent)>& measure) const {
  if (!shards_) return measure({0, held_});
  const int64_t first = ranks_.shard() == 0 ? 0 : common_;
  return ranks_.sum_shards(measure({first, held_ - first}));
}

}  // namespace burnish
