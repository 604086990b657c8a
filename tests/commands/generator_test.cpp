// The generation engine on the tiny models: against Transformers, and against itself under other limits.

#include "generate/generator.h"

#include <map>
#include <numeric>

#include "commands/tiny_model.h"
#include "model/decoder.h"
#include "model/head.h"

namespace burnish::test {
namespace {

using IdLists = std::vector<std::vector<TokenId>>;

std::vector<TokenId> random_ids(uint64_t seed, int64_t count) {
  std::vector<TokenId> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = 3 + Random(seed, Random::Stream::kData).below(i, 67);
  return ids;
}

std::vector<TokenId> joined(std::vector<TokenId> first, const std::vector<TokenId>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// A real backend whose recordings are lists of operations. Replaying one runs the operations as they were
// recorded, so a key that fails to cover a change gives wrong tokens here as it would on a GPU.
class ReplayingBackend final : public Backend {
 public:
  explicit ReplayingBackend(Backend& real) : real_(real) {}

  std::string name() const override { return real_.name(); }
  bool is_gpu() const override { return true; }  // only those record
  std::string description() const override { return real_.description(); }
  uintptr_t reserve(size_t bytes) override { return real_.reserve(bytes); }
  void release(uintptr_t address, size_t bytes) override { real_.release(address, bytes); }
  uint64_t available_bytes() const override { return real_.available_bytes(); }
  int64_t saturating_tokens() const override { return real_.saturating_tokens(); }
  size_t packed_bytes(const Matrix& matrix) const override { return real_.packed_bytes(matrix); }
  void pack(const Nf4Matrix& values, const Matrix& matrix) override { real_.pack(values, matrix); }
  void pack(std::span<const std::byte> rows, int64_t first_row, const Matrix& matrix) override {
    real_.pack(rows, first_row, matrix);
  }
  void upload(std::span<const std::byte> host, const Tensor& tensor) override {
    EXPECT_EQ(recording_, nullptr);
    real_.upload(host, tensor);
  }
  void download(const Tensor& tensor, std::span<std::byte> host) override {
    EXPECT_EQ(recording_, nullptr);
    real_.download(tensor, host);
  }

  void run(const Operation& operation) override {
    if (recording_ == nullptr) return real_.run(operation);
    if (auto* matmul = std::get_if<op::Matmul>(&recording_->operations.emplace_back(operation)))
      matmul->parts = recording_->parts.emplace_back(matmul->parts.begin(), matmul->parts.end());
  }

  std::unique_ptr<Recording> record(const std::function<void()>& work) override {
    auto list = std::make_unique<List>(*this);
    recording_ = list.get();
    work();
    recording_ = nullptr;
    ++recordings;
    return list;
  }

  int64_t recordings = 0;
  int64_t replays = 0;

 private:
  struct List final : Recording {
    explicit List(ReplayingBackend& owner) : backend(owner) {}
    void replay() override {
      ++backend.replays;
      for (const Operation& operation : operations) backend.run(operation);
    }

    ReplayingBackend& backend;
    std::vector<Operation> operations;
    std::list<std::vector<op::MatmulPart>> parts;
  };

  Backend& real_;
  List* recording_ = nullptr;
};

class TinyGenerator : public TinyModel {
 protected:
  // In an arena of exactly the planned size.
  struct Planned {
    Planned(Backend& backend, const Model& model, const GeneratorLimits& limits)
        : device(backend,
                 dry_run(backend, [&](Device& dry) { Generator(dry, model, limits).rehearse(); }).total()),
          generator(device, model, limits) {}

    // One prompt, with whatever is cached.
    std::vector<TokenId> answer(const std::vector<TokenId>& prompt, const GenerationOptions& options,
                                int64_t row = 0) {
      std::vector<TokenId> ids;
      generator.add(0, prompt, options, options.random(row));
      while (generator.size() > 0) {
        for (const Draw& draw : generator.step()) ids.push_back(draw.token);
      }
      return ids;
    }

    Device device;
    Generator generator;
  };

  Planned planned(const GeneratorLimits& limits) { return {loaded.backend(), loaded.model(), limits}; }

  bool has_states() const {
    return std::ranges::any_of(loaded.spec().layers,
                               [](const LayerSpec& layer) { return layer.cache().state_size > 0; });
  }

  static IdLists ids_of(const std::vector<Completion>& completions) {
    IdLists ids;
    for (const Completion& completion : completions) ids.push_back(completion.ids);
    return ids;
  }

  std::vector<float> last_logits(const std::vector<TokenId>& ids) {
    const auto scope = device.scope();
    Batch batch;
    batch.add_segment(ids, {.sequence_length = static_cast<int32_t>(ids.size())});
    batch.add_target(std::ssize(ids) - 1);
    const Pass pass{device, loaded.model(), upload_batch(device, batch)};
    return test::logits_of(pass);
  }

  const GenerationOptions sampled{24, {.repetition_penalty = 1.2, .temperature = 1}, {4, 9}};
};

// Windows, pages and LongRoPE's line are all passed several times.
TEST_P(TinyGenerator, EachTokenIsTheOneThatAWholePassGives) {
  std::vector<TokenId> ids = random_ids(1, 27);
  for (const TokenId token : planned({1, 80, 11}).answer(ids, {53})) {
    const std::vector<float> logits = last_logits(ids);
    ASSERT_EQ(token, std::ranges::max_element(logits) - logits.begin()) << "at " << ids.size();
    ids.push_back(token);
  }
  EXPECT_EQ(ids.size(), 80);
}

TEST_P(TinyGenerator, NoLimitChangesACompletion) {
  std::vector<Prompt> prompts;
  for (const int64_t length : {1, 15, 16, 17, 31, 33, 50}) {
    prompts.emplace_back(random_ids(length, length));
    prompts.emplace_back(random_ids(0, length));  // these start alike
  }
  IdLists alone;
  for (int64_t i = 0; i < std::ssize(prompts); ++i)
    alone.push_back(planned({1, 74, 74}).answer(prompts[i].ids, sampled, i));
  EXPECT_EQ(ids_of(planned({14, 74, 400}).generator.complete(prompts, sampled)), alone);
  EXPECT_EQ(ids_of(planned({5, 74, 3}).generator.complete(prompts, sampled)), alone);
  EXPECT_EQ(ids_of(planned({6, 74, 20, 80}).generator.complete(prompts, sampled)), alone);
}

// Three join, with a page each, and then all need a second at once.
TEST_P(TinyGenerator, ASequenceThatGivesUpItsPagesEndsAsItWouldHave) {
  const std::vector<Prompt> prompts = {random_ids(1, 5), random_ids(2, 5), random_ids(3, 5),
                                       random_ids(4, 5)};
  const GenerationOptions options{50, sampled.sampling};
  Planned tight = planned({4, 55, 20, 5 * kPageTokens});
  EXPECT_EQ(ids_of(tight.generator.complete(prompts, options)),
            ids_of(planned({1, 55, 55}).generator.complete(prompts, options)));
  EXPECT_GT(tight.generator.counts().suspensions, 0);
}

TEST_P(TinyGenerator, SamplesShareTheirPromptInMemoryAndInWork) {
  const std::vector<Prompt> prompts(4, random_ids(2, 70));
  Planned small = planned({4, 80, 100, 12 * kPageTokens});  // unshared, they would take 20 pages
  const IdLists shared = ids_of(small.generator.complete(prompts, {6, {.temperature = 1}}));
  const int64_t once = has_states() ? 64 : 69;  // a snapshot lies at the end of a page
  EXPECT_EQ(small.generator.counts().reused_tokens, 3 * once);
  EXPECT_EQ(small.generator.counts().computed_tokens, once + 4 * (70 - once + 5));
  EXPECT_NE(shared[0], shared[1]);
  Planned fresh = planned({1, 80, 100});
  EXPECT_EQ(fresh.answer(prompts[0].ids, {6, {.temperature = 1}}), shared[0]);
}

// The adapter of a model with experts is on those, and so takes passes of its own.
TEST_P(TinyGenerator, AdaptersAndTheBaseRunSideBySide) {
  const Model model = loaded.model();
  const Adapter halved(device, loaded.spec(), model.adapter->spec());
  device.run(op::Scale{model.adapter->parameters(), 0.5F, {}, halved.parameters()});
  const std::vector<const Adapter*> adapters = {model.adapter, nullptr, &halved};
  Generator together(device, model, {4, 60, 24, 100}, adapters);
  const auto options_of = [&](int64_t i) {
    return GenerationOptions{.max_new_tokens = 6, .top_logprobs = 0, .adapter = adapters[i % 3]};
  };
  for (int64_t i = 0; i < 6; ++i) together.add(i, random_ids(1, 5 + 9 * i), options_of(i), {});
  std::map<int64_t, std::vector<Draw>> draws;
  while (together.size() > 0) {
    for (const Draw& draw : together.step()) draws[draw.id].push_back(draw);
  }
  for (int64_t i = 0; i < 6; ++i) {
    Planned alone(loaded.backend(), {model.spec, model.weights, adapters[i % 3]}, {1, 60, 60});
    alone.generator.add(0, random_ids(1, 5 + 9 * i), options_of(i), {});
    ASSERT_EQ(draws[i].size(), 6);
    for (const Draw& draw : draws[i]) {
      std::vector<Draw> next;
      while (next.empty()) next = alone.generator.step();
      const Draw& wanted = next.front();
      EXPECT_EQ(draw.token, wanted.token);
      EXPECT_NEAR(draw.scores->logprob, wanted.scores->logprob, 1e-3);
    }
  }
}

TEST_P(TinyGenerator, AChoiceIsScoredWholeAndWithItsStop) {
  const IdLists choices = {{5}, {5, 6, 7}, {9, 8}};
  const std::vector<TokenId> prompt = random_ids(2, 19);
  std::vector<double> odds;
  for (const std::vector<TokenId>& choice : choices) {
    const std::vector<TokenId> ids = joined(joined(prompt, choice), {2});
    Batch batch;
    batch.add_segment(ids, {.sequence_length = static_cast<int32_t>(ids.size())});
    for (int32_t row = 18; row + 1 < std::ssize(ids); ++row) batch.add_target(row, ids[row + 1]);
    const std::vector<float> logprobs = score_batch(device, loaded.model(), batch, {1000, 16}).log_probs;
    odds.push_back(std::reduce(logprobs.begin(), logprobs.end(), 0.0));
  }
  Planned side = planned({2, 30, 16});
  side.generator.add(0, prompt, choices, {.stop_tokens = {2, 2}}, {});
  std::vector<TokenId> tokens;
  Draw last;
  while (side.generator.size() > 0) {
    for (const Draw& draw : side.generator.step()) tokens.push_back((last = draw).token);
  }
  EXPECT_EQ(tokens, joined(choices[std::ranges::max_element(odds) - odds.begin()], {2}));
  for (size_t i = 1; i < choices.size(); ++i)
    EXPECT_NEAR(std::log(last.probabilities.at(i) / last.probabilities[0]), odds[i] - odds[0], 2e-3);
}

TEST_P(TinyGenerator, ALaterTurnReusesTheCacheUnlessTheAdapterIsSwitched) {
  Planned chat = planned({1, 120, 40});
  const std::vector<TokenId> first = random_ids(3, 40);
  const std::vector<TokenId> second = joined(joined(first, chat.answer(first, {20})), {5, 6, 7});
  const std::vector<TokenId> adapted = chat.answer(second, {20});
  const int64_t reused = has_states() ? 32 : 48;  // the pages of the first prompt, or of its answer too
  EXPECT_EQ(chat.generator.counts().reused_tokens, reused);
  EXPECT_EQ(adapted, planned({1, 120, 40}).answer(second, {20}));

  const std::vector<TokenId> base = chat.answer(second, {.max_new_tokens = 20, .adapter = nullptr});
  EXPECT_EQ(chat.generator.counts().reused_tokens, reused);
  const Model bare{loaded.spec(), loaded.model().weights};
  EXPECT_EQ(base, Planned(loaded.backend(), bare, {1, 120, 40}).answer(second, {20}));
}

INSTANTIATE_TEST_SUITE_P(Families, TinyGenerator, tiny_model_names(),
                         [](const auto& test) { return test.param; });

// What does not depend on the family is tried on one with both kinds of layer.
class GemmaGenerator : public TinyGenerator {};

TEST_P(GemmaGenerator, CompletingAgainSeesChangedWeights) {
  const std::vector<Prompt> prompts = {random_ids(4, 40)};
  Planned kept = planned({1, 60, 60});
  const IdLists before = ids_of(kept.generator.complete(prompts, {20}));
  const Tensor& parameters = loaded.model().adapter->parameters();
  std::vector<float> trained = device.download(parameters);
  for (float& parameter : trained) parameter *= 4;
  device.upload(trained, parameters);
  const IdLists after = ids_of(kept.generator.complete(prompts, {20}));
  EXPECT_NE(after, before);
  EXPECT_EQ(after, ids_of(planned({1, 60, 60}).generator.complete(prompts, {20})));
}

TEST_P(GemmaGenerator, SlidingLayersKeepOnlyTheirWindow) {
  const auto cache_bytes = [&](int64_t tokens) {
    return dry_run(loaded.backend(), [&](Device& dry) {
      const Generator counted(dry, loaded.model(), {2, tokens, 32});
    })[MemoryUse::kKvCache];
  };
  const uint64_t one_layer =
      2 * loaded.spec().attention().key_width() * sizeof(float);  // for a token; the other slides
  EXPECT_EQ(cache_bytes(2048) - cache_bytes(1024), 2 * 1024 * one_layer);
}

TEST_P(GemmaGenerator, DecodingIsReplayedAndAnyChangeIsRecordedAnew) {
  ReplayingBackend backend(loaded.backend());
  Planned replayed(backend, loaded.model(), {3, 100, 16});
  Planned direct = planned({3, 100, 16});
  const auto tokens_of = [](Planned& side) {
    GenerationOptions options{90};
    // Each change of sampling starts the three sequences again, so that only the sampling differs.
    const auto restart = [&] {
      side.generator.reset();
      for (int64_t i = 0; i < 3; ++i) side.generator.add(i, random_ids(i, 2 + i), options, options.random(i));
    };
    const auto set = [&](auto& field, auto value) {
      field = value;
      restart();
    };
    const std::function<void()> changes[] = {restart,
                                             [&] { set(options.sampling.temperature, 1.0F); },
                                             [&] { set(options.sampling.repetition_penalty, 3.0F); },
                                             [&] { set(options.sampling.top_k, 3); },
                                             [&] { set(options.sampling.top_p, 0.4F); },
                                             [&] { set(options.sampling.min_p, 0.95F); },
                                             [&] { side.generator.remove(1); },
                                             [&] { set(options.adapter, nullptr); }};
    std::vector<TokenId> tokens;
    for (const std::function<void()>& change : changes) {
      change();
      for (int step = 0; step < 10; ++step) {
        for (const Draw& draw : side.generator.step()) tokens.push_back(draw.token);
      }
    }
    return tokens;
  };
  EXPECT_EQ(tokens_of(replayed), tokens_of(direct));
  EXPECT_GE(backend.recordings, 8);
  EXPECT_GE(backend.replays, 80 - 10 - 8 * (Replayer::kRecordedAtUse - 1));  // of 80 passes, 10 read prompts
}

// Pearson's statistic against the distribution that Transformers' filters leave, worked out here by sorting.
TEST_P(GemmaGenerator, RequestsInOneBatchKeepTheirOwnSamplingSeedAndStops) {
  const std::vector<TokenId> prompt = random_ids(0, 5);
  const op::Sampling warm{.temperature = 2};
  std::vector<GenerationOptions> requests = {{30},
                                             {30, warm, {}, 1},
                                             {30, warm, {}, 2},
                                             {9, warm, {}, 2},
                                             {30, {.repetition_penalty = 5}},
                                             {30, {.temperature = 2, .top_k = 3}, {}, 1}};
  requests.push_back({30, warm, {planned({1, 100, 16}).answer(prompt, requests[1])[4]}, 1});
  ReplayingBackend backend(loaded.backend());
  Planned together(backend, loaded.model(), {7, 100, 16});
  for (int64_t i = 0; i < 7; ++i) together.generator.add(i, prompt, requests[i], requests[i].random(0));
  IdLists answers(requests.size());
  while (together.generator.size() > 0) {
    for (const Draw& draw : together.generator.step()) answers[draw.id].push_back(draw.token);
  }
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(answers[i], planned({1, 100, 16}).answer(prompt, requests[i])) << i;
    EXPECT_EQ(std::ranges::count(answers, answers[i]), 1) << i;
  }
  EXPECT_GT(backend.replays, 0);
}

TEST_P(GemmaGenerator, SampledFrequenciesMatchTheDistribution) {
  constexpr int64_t kSamples = 1500;
  const std::vector<TokenId> prompt = {7};
  const op::Sampling sampling{.repetition_penalty = 1.5, .temperature = 0.7, .top_k = 20, .top_p = 0.8};
  std::multimap<double, TokenId, std::greater<>> weights;
  const double cap = loaded.spec().logit_softcap;
  for (const float raw : last_logits(prompt)) {
    double logit = cap * std::tanh(raw / cap);
    if (std::ssize(weights) == prompt[0]) logit = logit < 0 ? logit * 1.5 : logit / 1.5;
    weights.emplace(std::exp(logit / 0.7), weights.size());
  }
  weights.erase(std::next(weights.begin(), 20), weights.end());
  double total = 0;
  for (const auto& [weight, token] : weights) total += weight;
  std::map<TokenId, double> kept;
  double mass = 0;
  for (auto next = weights.begin(); mass < 0.8 * total; ++next) mass += kept[next->second] = next->first;

  std::map<TokenId, int64_t> counts;
  for (const Completion& completion :
       planned({100, 2, 100}).generator.complete(std::vector<Prompt>(kSamples, prompt), {1, sampling}))
    ++counts[completion.ids.at(0)];
  double statistic = 0;
  for (const auto& [token, weight] : kept) {
    const double expected_count = kSamples * weight / mass;
    statistic += std::pow(counts[token] - expected_count, 2) / expected_count;
  }
  EXPECT_EQ(counts.size(), kept.size());
  const double freedom = std::ssize(kept) - 1;
  ASSERT_GT(freedom, 4);
  EXPECT_LT(statistic, freedom + 4 * std::sqrt(2 * freedom));
}

TEST_P(GemmaGenerator, ASequenceEndsAtTheLimitAndAPromptMustLeaveRoom) {
  Planned small = planned({1, 20, 20});
  EXPECT_EQ(small.answer(random_ids(5, 17), {100}).size(), 3);
  EXPECT_THAT(input_error([&] { small.generator.add(0, random_ids(5, 20), {}, {}); }),
              testing::HasSubstr("20 tokens"));
  EXPECT_THAT(input_error([&] { small.generator.add(0, {}, {}, {}); }), testing::HasSubstr("at least 1"));
}

INSTANTIATE_TEST_SUITE_P(Gemma2, GemmaGenerator, testing::Values("gemma2"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace burnish::test
