#include "export/destination.h"

#include "base/error.h"
#include "support/support.h"

namespace burnish {
namespace {

using testing::HasSubstr;
using testing::UnorderedElementsAre;

class Destinations : public testing::Test {
 protected:
  std::vector<std::string> everything() const {
    std::vector<std::string> paths;
    for (const fs::path& path : fs::recursive_directory_iterator(root))
      paths.push_back(path.lexically_relative(root));
    return paths;
  }

  test::TemporaryFolder folder;
  const fs::path root = folder.path();
};

TEST_F(Destinations, NothingAppearsUntilItIsPublished) {
  fs::create_directory(root / "empty");
  for (const char* name : {"new/deep/", "empty"}) {
    for (const bool published : {false, true}) {
      Staging staging(check_destination(root / name, false));
      write_file(staging.folder() / "file", "x");
      EXPECT_FALSE(fs::exists(root / name / "file"));
      if (published) staging.publish();
    }
  }
  EXPECT_THAT(everything(), UnorderedElementsAre("empty", "empty/file", "new", "new/deep", "new/deep/file"));
}

TEST_F(Destinations, WhatExistsIsRefused) {
  folder.write("full/file", "mine");
  fs::create_symlink("nowhere", root / "link");
  for (const char* name : {"full", "full/file", "link"}) {
    for (const bool is_file : {false, true})
      EXPECT_THAT(test::input_error([&] { check_destination(root / name, is_file); }),
                  HasSubstr("already exists"));
  }
  EXPECT_THAT(test::input_error([&] { check_destination(root / "full/file/below", false); }),
              HasSubstr("is a file"));
}

TEST_F(Destinations, WhatAppearsMeanwhileIsKept) {
  {
    Staging staging(check_destination(root / "a.gguf", true));
    write_file(staging.folder() / "a.gguf", "ours");
    folder.write("a.gguf", "theirs");
    EXPECT_THAT(test::input_error([&] { staging.publish(); }), HasSubstr("already exists"));
  }
  EXPECT_EQ(read_file(root / "a.gguf"), "theirs");
  EXPECT_THAT(everything(), UnorderedElementsAre("a.gguf"));
}

TEST_F(Destinations, AKilledExportsLeftoversGoButALiveOnesStay) {
  folder.write("out.burnish-partial/leftover", "x");
  Staging first(check_destination(root / "out", false));
  write_file(first.folder() / "file", "x");
  EXPECT_THAT(test::input_error([&] { const Staging second(check_destination(root / "out", false)); }),
              HasSubstr("another export is writing"));
  first.publish();
  EXPECT_THAT(everything(), UnorderedElementsAre("out", "out/file"));
}

TEST_F(Destinations, TooLittleSpaceIsFoundBeforeWriting) {
  const Destination destination = check_destination(root / "out", false);
  EXPECT_NO_THROW(check_space(destination, 1));
  EXPECT_THROW(check_space(destination, uint64_t{1} << 62), RunError);
}

}  // namespace
}  // namespace burnish
