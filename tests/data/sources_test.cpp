// Which rows a folder, a glob, a slice or a name on the hub stands for.

#include "base/strings.h"
#include "data/sources/row_source.h"
#include "hub/example.h"

namespace burnish {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr const char* kExampleCard = R"(---
license: mit
configs:
- config_name: main
  data_files:
  - split: train
    path: main/train-*
  - {split: test, path: [main/test-*]}
- config_name: socratic
  data_files: "**/other.csv"
- config_name: plain
  data_dir: main
---
# Rows
)";

const test::FakeHub::Files kExampleFiles = {{"README.md", kExampleCard},
                                            {"main/train-0.csv", "text\na\nb\n"},
                                            {"main/train-1.csv", "text\nc\n"},
                                            {"main/test-0.csv", "text\nt\n"},
                                            {"socratic/deep/other.csv", "text\ns\n"}};

class Sources : public testing::Test {
 protected:
  // Each file gets one row, which is its name.
  void write(const std::vector<std::string>& files) {
    for (const std::string& file : files) folder.write(file, dump_json({{"text", file}}));
  }

  std::string rows(const std::optional<DataOptions>& other = std::nullopt) {
    recording.warnings.clear();
    RowSource source(other.value_or(options), {recording.log}, recording.log);
    std::vector<std::string> texts;
    while (const std::optional<SourceRow> row = source.next())
      texts.push_back(row->fault ? "bad" : row->values["text"]);
    return join(texts, " ");
  }

  std::string rows_of(const char* split) {
    options.split = split;
    return rows();
  }

  std::string refusal() {
    return test::input_error([&] { rows(); });
  }

  test::TemporaryFolder folder;
  test::RecordingLog recording;
  DataOptions options{.dataset = folder.path()};
};

TEST_F(Sources, AFolderIsReadInOrderAndWhatIsLeftOutIsNamed) {
  write({"b.jsonl", "a/z.json", "b.parquet", "notes.txt", "README.md", ".hidden.json", "dataset_info.json",
         "logo.png"});
  EXPECT_EQ(rows(), "a/z.json b.jsonl");
  EXPECT_THAT(recording.warnings, ElementsAre(HasSubstr("not read: b.parquet, logo.png, notes.txt.")));
}

TEST_F(Sources, TheFilesOfOtherSplitsAreNamed) {
  write({"train.json", "dev_questions.json", "unit-test-help.json"});
  EXPECT_EQ(rows(), "train.json");
  EXPECT_THAT(recording.notes, testing::IsSupersetOf({HasSubstr("validation: dev_questions.json"),
                                                      HasSubstr("test: unit-test-help.json")}));
}

TEST_F(Sources, NamesOfFilesAndFoldersGiveTheSplits) {
  write({"my_train.json", "dev2.json", "contest.json", "Test.json"});
  EXPECT_EQ(rows(), "my_train.json");
  EXPECT_THAT(recording.warnings, ElementsAre(HasSubstr("not read: contest.json")));
  EXPECT_EQ(rows_of("validation+test"), "dev2.json Test.json");
  EXPECT_EQ(rows(DataOptions{.dataset = options.dataset, .is_held_out = true}), "dev2.json");
  options.split = "tset";
  EXPECT_THAT(refusal(), HasSubstr("has no split 'tset'. Set data.split to one of test, train, validation"));

  write({"training/a.json"});
  EXPECT_EQ(rows_of("train"), "training/a.json");
  write({"data/train_sft-00000-of-00001-1f.json", "data/test_sft-00000-of-00001.json"});
  EXPECT_EQ(rows_of("test_sft"), "data/test_sft-00000-of-00001.json");
  options.split.reset();
  EXPECT_THAT(refusal(), HasSubstr("one of test_sft, train_sft"));
}

TEST_F(Sources, AGlobTakesAllThatItMatches) {
  write({"set [1]/train.json", "set [1]/test.json", "set [1]/more/a.json", "set [1]/.b.json"});
  options.dataset = folder.path() / "set [1]/*.json";
  EXPECT_EQ(rows(), "set [1]/test.json set [1]/train.json");
  EXPECT_TRUE(lies_in_dataset(folder.path() / "set [1]/answers.json", options.dataset));
  EXPECT_FALSE(lies_in_dataset(folder.path() / "set [1]/answers.jsonl", options.dataset));
  options.dataset = folder.path() / "**/[a-s].json";
  EXPECT_EQ(rows(), "set [1]/more/a.json");
}

TEST_F(Sources, SlicesAreThoseOfDatasets) {
  folder.write("a.csv", "text\n0\n1\n2,bad\n");
  folder.write("b.csv", "text\n3\n4\n5\n6\n7\n8\n9\n");
  EXPECT_EQ(rows_of("train[:4]"), "0 1 bad 3");
  EXPECT_EQ(rows_of("train[8:1_000]"), "8 9");
  EXPECT_EQ(rows_of("train[-3:-1] + train[:10%]"), "7 8 0");
  EXPECT_EQ(rows_of("train[45%:75%]"), "4 5 6 7");  // a half goes to the even row
  options.limit = 2;
  EXPECT_EQ(rows_of("train[-70%:]"), "3 4");
  options.split = "train[5:5]";
  EXPECT_THAT(refusal(), HasSubstr("has no rows in train[5:5]"));
  for (const char* split :
       {"train[", "train[5]", "train[:101%]", "train[1:2:3]", "[:5]", "train+", "train:5"}) {
    options.split = split;
    EXPECT_THAT(refusal(), HasSubstr("expected a split such as")) << split;
  }
}

TEST_F(Sources, ACardGivesTheSubsets) {
  for (const auto& [file, content] : kExampleFiles) folder.write(file, content);
  EXPECT_EQ(rows(), "a b c");
  EXPECT_THAT(recording.notes, Contains(HasSubstr("Using the subset main")));
  options.subset = "socratic";
  EXPECT_EQ(rows(), "s");
  options.subset = "plain";
  EXPECT_EQ(rows_of("test"), "t");
  options.subset = "mian";
  EXPECT_THAT(refusal(), HasSubstr("has no subset 'mian'. Set data.subset to one of main, socratic, plain"));

  options = {.dataset = folder.path()};
  folder.write("README.md", "---\nconfigs: [{config_name: a}, {config_name: b}]\n---\n");
  EXPECT_THAT(refusal(), HasSubstr("has several subsets"));
  folder.write("README.md", "---\nconfigs: [{data_files: 3]\n---\n");
  EXPECT_THAT(refusal(), HasSubstr("README.md: its list of configs cannot be read"));
  fs::remove(folder.path() / "README.md");
  options.subset = "socratic";
  EXPECT_EQ(rows(), "s");
  options.dataset = folder.path() / "main/test-0.csv";
  EXPECT_EQ(rows(), "t");
  EXPECT_THAT(recording.warnings, ElementsAre(HasSubstr("data.subset changes nothing")));
}

class HubSources : public Sources {
 protected:
  HubSources() {
    hub.commits[commit] = kExampleFiles;
    hub.refs["main"] = commit;
    options.dataset = "org/rows";
  }

  std::vector<std::string> requested_paths() {
    std::vector<std::string> paths;
    for (const test::SeenRequest& request : hub.front.take_requests()) paths.push_back(request.path);
    return paths;
  }

  void spoil_listing(const std::function<void(const test::SeenRequest&, test::Reply&)>& change) {
    hub.tamper = [=](const test::SeenRequest& request, test::Reply& reply) {
      if (request.path.starts_with("/api/")) change(request, reply);
    };
  }

  const std::string commit = std::string(40, 'b');
  test::FakeHub hub;
  test::ScopedVariable endpoint{"HF_ENDPOINT", hub.front.url().c_str()};
  test::ScopedVariable cache{"HF_HUB_CACHE", folder.path().c_str()};
  test::ScopedVariable token{"HF_TOKEN", "secret"};
  test::ScopedVariable proxy{"no_proxy", "*"};
  test::ScopedVariable offline{"HF_HUB_OFFLINE", "0"};
};

TEST_F(HubSources, OnlyTheFilesThatAreReachedAreDownloadedAndOnlyOnce) {
  EXPECT_EQ(rows_of("train[:2]"), "a b");
  EXPECT_THAT(requested_paths(),
              AllOf(Contains(HasSubstr("/api/")).Times(4), Not(Contains(HasSubstr("train-1")))));
  EXPECT_EQ(rows_of("train+test"), "a b c t");
  EXPECT_TRUE(fs::exists(folder.path() / "datasets--org--rows/snapshots" / commit / "main/train-1.csv"));
  requested_paths();
  EXPECT_EQ(rows(), "a b c t");
  EXPECT_THAT(requested_paths(), Each(testing::EndsWith("/README.md")));  // whether the branch has moved

  offline.assign("1");
  options = {.dataset = "hf://datasets/org/rows"};
  EXPECT_EQ(rows(), "a b c");
  options.subset = "socratic";
  EXPECT_THAT(refusal(), AllOf(HasSubstr("other.csv"), HasSubstr("HF_HUB_OFFLINE")));
}

TEST_F(HubSources, ARevisionAndAHeldOutSplitCanBeNamed) {
  hub.commits[hub.refs["refs/convert/parquet"] = std::string(40, 'c')] = {{"x/train/0.csv", "text\n1"},
                                                                          {"x/test/0.csv", "text\n2"}};
  options = {.dataset = "org/rows", .limit = 1, .revision = "refs/convert/parquet", .subset = "x"};
  EXPECT_EQ(rows(), "1");
  EXPECT_EQ(rows_of("test"), "2");
  EXPECT_EQ(rows(DataOptions{.dataset = "org/rows", .is_held_out = true}), "t");
}

TEST_F(HubSources, AGlobChoosesFilesWhateverTheCardSays) {
  options.dataset = "hf://datasets/org/rows/main/*-0.csv";
  EXPECT_EQ(rows(), "t a b");
  EXPECT_EQ(absolute_dataset(options.dataset), options.dataset);
  options.dataset = "hf://datasets/org/rows/rows.json";
  EXPECT_THAT(refusal(),
              HasSubstr("no file of org/rows matches \"rows.json\". It has README.md, main/test-0.csv"));
}

TEST_F(HubSources, PagesAreAskedOfTheEndpointWhereverTheLinksPoint) {
  hub.is_mirror = true;
  EXPECT_EQ(rows(), "a b c");
  EXPECT_THAT(hub.storage.take_requests(), IsEmpty());
}

TEST_F(HubSources, APageThatFailsIsAskedForAgain) {
  spoil_listing([failures = std::make_shared<int>(1)](const test::SeenRequest& request, test::Reply& reply) {
    if (request.cursor == "4" && (*failures)-- > 0) reply.cut_after = 10;
  });
  EXPECT_EQ(rows(), "a b c");
  EXPECT_THAT(recording.notes, Contains(HasSubstr("Trying again")));
}

TEST_F(HubSources, NoPartOfAListingIsTakenForTheWhole) {
  const std::pair<test::Reply, const char*> cases[] = {
      {{403, {{"X-Error-Code", "GatedRepo"}}}, "/datasets/org/rows, with the account of your token"},
      {{429, {{"Retry-After", "9000"}}}, "limits how often it is asked"},
      {{200, {}, "<html>"}, "is not a list"},
      {{200, {}, R"([{"type": "file", "path": "../x.csv"}])"}, "not a plain path"},
      {{200, {{"Link", "<?cursor=2>; rel=\"next\""}}, "[]"}, "has no end"}};
  for (const auto& [fixed, cause] : cases) {
    spoil_listing([fixed = fixed](const test::SeenRequest& request, test::Reply& reply) {
      if (!request.cursor.empty()) reply = fixed;
    });
    EXPECT_THAT(refusal(), HasSubstr(cause));
  }
  hub.tamper = {};
  EXPECT_EQ(rows(), "a b c");
}

TEST_F(HubSources, WrongNamesAreExplained) {
  options.revision = "v2";
  EXPECT_THAT(refusal(), HasSubstr("there is no branch, tag or commit 'v2'"));
  options = {.dataset = "org/none"};
  EXPECT_THAT(refusal(), HasSubstr("no such repository"));
  requested_paths();
  for (const char* path : {"org/rows.csv", "rows", "./org/rows"}) {
    options.dataset = path;
    EXPECT_THAT(refusal(), HasSubstr("there is no file"));
  }
  EXPECT_THAT(requested_paths(), IsEmpty());
  hub.commits[commit] = {{"rows.py", "print()"}};
  options.dataset = "org/rows";
  EXPECT_THAT(refusal(), HasSubstr("Scripts are not run"));
}

}  // namespace
}  // namespace burnish
