#include "data/loading.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/random.h"
#include "data/holding_out.h"
#include "data/mixing.h"
#include "data/sources/builtin_task.h"
#include "data/statistics.h"
#include "support/support.h"
#include "text/chat_template.h"

namespace burnish {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::vector<int64_t> row_numbers(const Dataset& dataset) {
  std::vector<int64_t> rows(dataset.size());
  for (int64_t i = 0; i < dataset.size(); ++i) rows[i] = dataset.row(i);
  return rows;
}

class Loading : public ::testing::Test {
 protected:
  void write(std::string_view rows) { options.dataset = folder.write("rows.jsonl", rows); }
  std::vector<RowEncoder> encoders() const { return {{tokenizer, chat_template, tokenizer.size(), options}}; }
  Dataset load(const std::function<bool()>& cancelled = {}) {
    return load_rows(encoders(), {{recording.log, {}, cancelled}, {}}).examples;
  }
  std::string refusal() {
    return test::input_error([&] { load(); });
  }

  test::TemporaryFolder folder;
  Tokenizer tokenizer = Tokenizer::load(test::fixture("tokenizers/smollm2"));
  ChatTemplate chat_template = ChatTemplate::load(folder.path(), std::nullopt, tokenizer, {});
  test::RecordingLog recording;
  DataOptions options;
};

TEST_F(Loading, CountsAndNamesRowsThatAreCutOrHaveNoTargets) {
  write(R"({"input_ids": [1, 2]}
           {"input_ids": [1, 2], "labels": [1, -100]}
           {"input_ids": [3, 4, 5, 6]}
           {"input_ids": [1, 2, 3, 4, 5], "labels": [-100, -100, -100, 4, 5]})");
  options.max_length = 3;
  const Dataset dataset = load();
  ASSERT_THAT(row_numbers(dataset), ElementsAre(1, 3));
  EXPECT_EQ(std::vector(dataset.ids(1).begin(), dataset.ids(1).end()), std::vector<TokenId>({3, 4, 5}));
  EXPECT_EQ(dataset.target_count(1), 2);
  EXPECT_TRUE(dataset.was_cut(1) && !dataset.was_cut(0));
  EXPECT_THAT(recording.notes,
              ElementsAre(HasSubstr("as token ids (column input_ids)"), HasSubstr("Row 2 is the first")));
  EXPECT_THAT(recording.warnings,
              ElementsAre(AllOf(HasSubstr("2 rows (rows 3, 4) cut"), HasSubstr("data.max_length=5")),
                          HasSubstr("1 row (row 4) left out"), HasSubstr("1 row (row 2) left out")));

  DataStatistics statistics;
  for_each_row(encoders(), {}, [&](std::span<const Example> row) { statistics.add(row); });
  EXPECT_THAT((std::vector{statistics.rows, statistics.tokens, statistics.trained_tokens,
                           statistics.cut.count(), statistics.without_targets.count()}),
              ElementsAre(4, 10, 3, 2, 2));
  EXPECT_THAT((std::vector{statistics.min_length(), statistics.median_length(), statistics.p95_length(),
                           statistics.max_length()}),
              ElementsAre(2, 2, 5, 5));
}

TEST_F(Loading, RefusesDataWithNothingToTrain) {
  write(R"({"messages": [{"role": "user", "content": "Anyone?"}]})");
  EXPECT_THAT(refusal(), HasSubstr("data.train_on=all"));
  write(R"({"prompt": "A long question", "completion": "Yes"})");
  options.max_length = 4;
  EXPECT_THAT(refusal(), HasSubstr("Raise data.max_length"));
  write("[]");
  EXPECT_THAT(refusal(), HasSubstr("has no rows"));
}

TEST_F(Loading, NamesTheRowOfAFaultWithinTheLimit) {
  write("{\"text\": \"a\"}\n\n{\"text\": null}\n");
  EXPECT_THAT(refusal(), HasSubstr("rows.jsonl, row 2 (line 3): column \"text\""));
  options.limit = 1;
  EXPECT_EQ(load().size(), 1);
  EXPECT_THROW(load([] { return true; }), Cancelled);
}

TEST_F(Loading, SaysWhyADataSetIsNotFound) {
  options.dataset = "data/train.jsonl";
  EXPECT_THAT(refusal(), HasSubstr("there is no file \"data/train.jsonl\". Give the path"));
  options.dataset = folder.path();
  EXPECT_THAT(refusal(), HasSubstr("has no JSON, CSV, TSV, Parquet or text files"));
  options.dataset = folder.path() / "*.csv";
  EXPECT_THAT(refusal(), HasSubstr("no file matches"));
}

TEST_F(Loading, SkipsBadRowsOnlyWhenAskedAndCountsThem) {
  write("{\"text\": \"a\"}\n{\"text\": \"b\n{\"text\": null}\noops\n{\"text\": \"c\"}\n{\"text\":");
  EXPECT_THAT(refusal(),
              AllOf(HasSubstr("row 2 (line 2): not valid JSON"), HasSubstr("data.skip_bad_rows=true")));
  options.skips_bad_rows = true;
  EXPECT_THAT(row_numbers(load()), ElementsAre(1, 5));
  EXPECT_THAT(recording.warnings,
              ElementsAre(HasSubstr("row 2 (line 2)"), HasSubstr("row 3 (line 3): column \"text\""),
                          HasSubstr("line 4"), HasSubstr("4 rows (rows 2, 3, 4, 6) of 6 skipped")));
  write("{\"other\": 1}");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("every row"), HasSubstr("no known form")));
}

TEST_F(Loading, NothingDependsOnTheNumberOfWorkers) {
  std::string rows;
  for (int i = 1; i <= 900; ++i)
    rows +=
        dump_json({{"text", i % 400 == 0 ? Json() : Json(std::string(i % 50, 'a') + std::to_string(i))}}) +
        "\n";
  write(rows + "[");
  options.max_length = 40;
  const auto outcome = [&](int workers) {
    options.workers = workers;
    test::RecordingLog log;
    Json seen;
    try {
      for_each_row(encoders(), log.log, [&](std::span<const Example> row) {
        seen.push_back({row.back().row, row.back().ids});
      });
    } catch (const InputError& error) {
      log.warnings.emplace_back(error.what());
    }
    return std::pair(seen, log.warnings);
  };
  for (const bool skips : {false, true}) {
    options.skips_bad_rows = skips;
    const auto alone = outcome(1);
    EXPECT_EQ(alone.first.size(), skips ? 898 : 399);
    EXPECT_TRUE(outcome(5) == alone);
  }
}

TEST_F(Loading, WarningsSayWhereARowOfSeveralFilesIs) {
  folder.write("a.csv", "text\nOne\n");
  folder.write("b.jsonl", "\n{\"text\": \" \"}");
  options.dataset = folder.path();
  EXPECT_EQ(load().size(), 1);
  EXPECT_THAT(recording.warnings,
              ElementsAre(AllOf(HasSubstr("1 row (row 2; row 2 is"), HasSubstr("b.jsonl, row 1 (line 2)"))));
}

TEST_F(Loading, TheBuiltinTaskHasDistinctRowsThatThePromptsDetermine) {
  std::set<std::string> prompts;
  for (const auto reader = open_builtin_task("builtin"); const std::optional<Json> row = reader->next();) {
    const std::string prompt = (*row)["prompt"];
    const Json booking = Json::parse((*row)["completion"].get<std::string>());
    for (const char* key : {"name", "day", "time"})
      EXPECT_THAT(prompt, HasSubstr(booking[key].get<std::string>()));
    const std::vector<std::string> words = {"",     "",    "two",   "three", "four",
                                            "five", "six", "seven", "eight", "nine"};
    EXPECT_THAT(prompt, HasSubstr(words.at(booking["people"])));
    prompts.insert(prompt);
  }
  EXPECT_EQ(prompts.size(), 400);
  for (const char* task : {"builtin", "builtin_questions", "builtin_sums"}) {
    options.dataset = task;
    EXPECT_EQ(load().size(), 400);
  }
  EXPECT_THAT(recording.warnings, IsEmpty());
}

TEST_F(Loading, ReadsPublishedFiles) {
  const std::vector<std::pair<std::string, std::string>> files = {
      {"alpaca/instruction-data.json", "as Alpaca"},
      {"gsm8k/test.jsonl", "as question and answer"},
      {"messages/multi_turn_chat.jsonl", "as messages"},
      {"sharegpt/dummy_conversation.json", "as ShareGPT"},
      {"sharegpt/glaive_toolcall_en_demo.json", "as ShareGPT (columns conversations, tools)"}};
  for (const auto& [file, form] : files) {
    SAMPLE_OR_SKIP(path, "datasets/" + file);
    recording.notes.clear();
    options = {.dataset = path, .limit = 5};
    EXPECT_EQ(load().size(), 5) << file;
    EXPECT_THAT(recording.notes.at(0), HasSubstr(form));
  }
}

TEST_F(Loading, StopsAtPublishedFilesThatMeanTwoThings) {
  SAMPLE_OR_SKIP(pairs, "datasets/preference/instruction-data-with-preference.json");
  options.dataset = pairs;
  EXPECT_THAT(refusal(), AllOf(HasSubstr("row 1"), HasSubstr("data.completion_column=chosen")));
  SAMPLE_OR_SKIP(classes, "datasets/csv/banking77_test.csv");
  options.dataset = classes;
  EXPECT_THAT(refusal(), AllOf(HasSubstr("data.prompt_column=text data.completion_column=category"),
                               HasSubstr("data.text_column=text")));
}

TEST_F(Loading, SourcesAreNumberedThroughAndSeenAsOftenAsTheirWeightsSay) {
  std::string rows;
  for (int i = 0; i < 4; ++i) rows += dump_json({{"input_ids", {1, 2 + i}}}) + "\n";
  const DataSources sources = {{.dataset = folder.write("a.jsonl", rows), .weight = 0.5},
                               {.dataset = folder.write("b.csv", "q,a\nHi,Yo\n"),
                                .prompt_column = "q",
                                .completion_column = "a",
                                .weight = 3},
                               {.dataset = folder.write("c.jsonl", rows), .limit = 2}};
  std::vector<RowEncoder> each;
  for (const DataOptions& source : sources)
    each.emplace_back(tokenizer, chat_template, tokenizer.size(), source);
  const LoadedRows loaded = load_rows(each, {});
  EXPECT_THAT(loaded.reading.last_rows, ElementsAre(4, 5, 7));
  EXPECT_THAT(row_numbers(weighted(loaded.examples, sources, loaded.reading, 1, {})),
              ElementsAre(testing::Le(3), testing::Le(4), 5, 5, 5, 6, 7));
}

TEST_F(Loading, ALongDocumentIsHeldOutWholeOrNotAtAll) {
  std::string rows;
  for (int i = 0; i < 10; ++i)
    rows += dump_json({{"text", fmt::format("One two three four five six seven eight {}", i)}}) + "\n";
  write(rows);
  options.max_length = 5;
  const Dataset dataset = load();
  const Split split = hold_out(dataset, choose_held_out_rows(dataset.rows(), 0.2, 3));
  EXPECT_GT(dataset.size(), 20);
  EXPECT_EQ(split.held_out.count_rows(), 2);
  EXPECT_EQ(split.held_out.size(), dataset.size() / 5);
  EXPECT_EQ(split.train.count_rows(), 8);
}

Dataset numbered_rows(int count) {
  Dataset dataset;
  for (int row = 1; row <= count; ++row) {
    dataset.add(
        {.ids = std::vector(row % 3 + 2, row), .labels = std::vector(row % 3 + 2, row + 1), .row = row});
  }
  return dataset;
}

// The prompt of each row, from row 1 on.
RowWalk rows_asking(const std::vector<uint64_t>& prompts) {
  return [prompts](const auto& visit) {
    for (size_t i = 0; i < prompts.size(); ++i)
      visit(static_cast<int64_t>(i) + 1, RowKeys{.prompt = prompts[i], .tokens = prompts[i]});
  };
}

std::vector<uint64_t> prompts_up_to(uint64_t count, int times = 1) {
  std::vector<uint64_t> prompts(count * times);
  for (size_t i = 0; i < prompts.size(); ++i) prompts[i] = i % count;
  return prompts;
}

std::multiset<uint64_t> held_out_prompts(const std::vector<uint64_t>& prompts, double fraction, uint64_t seed,
                                         const KeySet& trained = {}) {
  std::multiset<uint64_t> chosen;
  for (const int64_t row : choose_held_out_rows(rows_asking(prompts), fraction, seed, trained))
    chosen.insert(prompts[row - 1]);
  return chosen;
}

TEST(HoldOut, KeepsOrderAndTokens) {
  const Split split = hold_out(numbered_rows(5), std::vector<int64_t>{2, 5});
  EXPECT_THAT(row_numbers(split.train), ElementsAre(1, 3, 4));
  EXPECT_THAT(row_numbers(split.held_out), ElementsAre(2, 5));
  EXPECT_THAT(split.train.read(1).labels, ElementsAre(4, 4));
}

TEST(HoldOut, GoesByContentAndSeedAndNotByOrder) {
  std::vector<uint64_t> prompts = prompts_up_to(5000);
  const std::multiset<uint64_t> chosen = held_out_prompts(prompts, 0.01, 7);
  EXPECT_EQ(chosen.size(), 50);
  EXPECT_NE(held_out_prompts(prompts, 0.01, 8), chosen);
  std::ranges::reverse(prompts);
  EXPECT_EQ(held_out_prompts(prompts, 0.01, 7), chosen);
}

TEST(HoldOut, TakesAllRowsOfAPromptAndNoneThatWasTrainedOn) {
  const std::multiset<uint64_t> chosen = held_out_prompts(prompts_up_to(60, 4), 0.05, 1);
  EXPECT_EQ(chosen.size(), 12);
  for (const uint64_t prompt : chosen) EXPECT_EQ(chosen.count(prompt), 4);
  EXPECT_THAT(held_out_prompts(prompts_up_to(1, 40), 0.5, 1), IsEmpty());
  EXPECT_THAT(held_out_prompts(prompts_up_to(60), 0.5, 1, KeySet(prompts_up_to(58))), ElementsAre(58, 59));
  const PromptWalk training = [](const auto& visit) { std::ranges::for_each(std::array{1, 9}, visit); };
  EXPECT_THAT(find_overlap(rows_asking({7, 8, 9}), training, KeySet({7})), ElementsAre(1, 3));
}

TEST(Dataset, ReturnsEveryTokenAndLabelFromDisk) {
  const auto example_of = [](int row) {
    Example example{.row = row};
    for (int i = 0; i < 1000; ++i) {
      example.ids.push_back(i % 2 == 0 ? i : INT32_MAX - row * i);
      example.labels.push_back(i % 3 == 0 ? kIgnoredLabel : i % 3 == 1 ? example.ids.back() : row);
    }
    return example;
  };
  Dataset dataset;
  for (int row = 0; row < 400; ++row) dataset.add(example_of(row));  // more than stays in memory
  const Dataset rest =
      dataset.select(std::vector<int64_t>{1, 6, 8, 399}).select(std::vector<int64_t>{3, 0, 1, 2});
  EXPECT_THAT(row_numbers(rest), ElementsAre(399, 1, 6, 8));
  for (int row = 0; row < 400; ++row) {
    ASSERT_EQ(dataset.read(row).ids, example_of(row).ids);
    ASSERT_EQ(dataset.read(row).labels, example_of(row).labels);
  }
}

TEST(Statistics, CountRepeatsAndRowsThatAreAlsoHeldOut) {
  DataStatistics statistics;
  RepeatFinder rows;
  for (const TokenId id : {1, 2, 1, 3, 1, 2}) {
    const Example example{
        .ids = {0, id}, .labels = {0, id}, .row = statistics.rows + 1, .keys = {static_cast<uint64_t>(id)}};
    statistics.add({&example, 1});
    rows.add({&example, 1});
  }
  RepeatFinder held_out;
  held_out.add(std::vector<Example>{{.ids = {0, 2}, .labels = {0, 2}, .keys = {2}}});
  DataStatistics by_fraction = statistics;
  RepeatFinder(rows).count(held_out, statistics);
  EXPECT_EQ(statistics.duplicated.describe(), "3 rows (rows 3, 5, 6)");
  EXPECT_EQ(statistics.also_held_out.describe(), "2 rows (rows 2, 6)");

  std::move(rows).count(0.17, 1, by_fraction);
  EXPECT_EQ(by_fraction.held_out_rows, 1);
  EXPECT_EQ(by_fraction.also_held_out.count(), 0);
}

TEST(Statistics, TheHistogramSetsRareLongRowsApart) {
  DataStatistics statistics;
  for (int row = 0; row < 200; ++row) statistics.add(std::vector<Example>{{.full_length = 20 + row % 40}});
  statistics.add(std::vector<Example>{{.full_length = 9000}});
  std::vector<std::vector<int64_t>> bins;
  for (const LengthBin& bin : statistics.histogram(3)) bins.push_back({bin.least, bin.most, bin.examples});
  EXPECT_THAT(bins,
              ElementsAre(ElementsAre(20, 39, 100), ElementsAre(40, 59, 100), ElementsAre(60, 9000, 1)));
}

TEST(HoldOut, StaysWithinItsBounds) {
  EXPECT_EQ(held_out_prompts(prompts_up_to(1000), 0.5, 1).size(), kMaxHeldOutRows);
  EXPECT_EQ(held_out_prompts(prompts_up_to(2), 0.99, 1).size(), 1);
  EXPECT_THAT(held_out_prompts(prompts_up_to(10), 0, 1), IsEmpty());
  EXPECT_THAT(test::input_error([] { held_out_count(2, 1); }), HasSubstr("data.eval_fraction"));
}

}  // namespace
}  // namespace burnish
