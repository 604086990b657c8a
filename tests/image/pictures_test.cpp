// Files and sizes against Pillow's, which tests/peers/make_vision_fixtures.py recorded.

#include <sstream>

#include "base/error.h"
#include "base/random.h"
#include "image/codecs.h"
#include "image/data_url.h"
#include "image/tile_queue.h"
#include "support/support.h"

namespace burnish {
namespace {

using testing::HasSubstr;

std::string image_file(const std::string& name) { return read_file(test::fixture("images") / name); }

Pixels read_ppm(const std::string& name) {
  std::istringstream stream(image_file(name));
  std::string word;
  ImageSize size;
  stream >> word >> size.width >> size.height >> word;
  Pixels pixels(size);
  stream.ignore().read(reinterpret_cast<char*>(pixels.values.data()), std::ssize(pixels.values));
  return pixels;
}

std::string fault_of(std::string_view file) try {
  decode_image(file);
  return "none";
} catch (const InputError& error) {
  return error.what();
}

TEST(Codecs, EachFileIsWhatAViewerShows) {
  int files = 0;
  for (const fs::path& path : fs::directory_iterator(test::fixture("images"))) {
    if (path.extension() == ".ppm") continue;
    SCOPED_TRACE(path);
    const Pixels ours = decode_image(read_file(path));
    const Pixels shown = read_ppm(path.filename().string() + ".ppm");
    ASSERT_EQ(ours.size, shown.size);
    for (size_t i = 0; i < ours.values.size(); ++i) ASSERT_NEAR(ours.values[i], shown.values[i], 1) << i;
    ++files;
  }
  EXPECT_EQ(files, 21);
}

TEST(Codecs, AFileThatEndsEarlyIsRefused) {
  for (const char* name : {"plain.png", "plain.jpg", "progressive.jpg", "lossy.webp", "alpha.webp"}) {
    const std::string file = image_file(name);
    for (size_t size = 16; size + 16 < file.size(); size += 7)
      ASSERT_THAT(fault_of(file.substr(0, size)), HasSubstr("is damaged")) << name << " " << size;
  }
  EXPECT_THAT(fault_of(""), HasSubstr("it is empty"));
  EXPECT_THAT(fault_of("GIF89a"), HasSubstr("Save it as PNG, JPEG or WebP"));
}

TEST(Codecs, TooManyPixelsAreRefusedFromTheHeader) {
  std::string file = image_file("plain.jpg");
  file.replace(file.find("\xff\xc0") + 5, 4, "\x40\x01\x40\x01");
  EXPECT_THAT(fault_of(file), HasSubstr("16,385 x 16,385 pixels, and the limit is 67,108,864"));
}

TEST(Codecs, AChunkLongerThanItsFileIsRefusedFromItsHeader) {
  std::string file = image_file("turned_4.png");
  file[file.find("eXIf") - 4] = '\x55';
  EXPECT_THAT(fault_of(file), HasSubstr("a chunk is longer than the file"));
}

TEST(Resampling, GivesPillowsBytes) {
  for (const auto& [width, height, filter] : {std::tuple{7, 30, 1}, {40, 4, 2}, {18, 3, 3}, {5, 9, 3}}) {
    EXPECT_EQ(resize(read_ppm("plain.png.ppm"), {height, width}, static_cast<Resampling>(filter)).values,
              read_ppm(fmt::format("resized_{}_{}_{}.ppm", width, height, filter)).values);
  }
}

TEST(DataUrls, HoldBytesOfEveryLength) {
  for (std::string bytes = "\xff"; bytes.size() < 6; bytes += static_cast<char>(bytes.size() * 63))
    EXPECT_EQ(bytes_of_data_url(to_data_url("image/png", bytes)), bytes);
  EXPECT_EQ(bytes_of_data_url("data:image/png;base64,YW\nJj"), "abc");
  EXPECT_THROW(bytes_of_data_url("data:image/png,abc"), InputError);
  EXPECT_THROW(bytes_of_data_url("data:image/png;base64,a!c?"), InputError);
}

TEST(Sizing, ABoundHoldsForEveryShape) {
  const Sizing rules[] = {TileGrid{2048, 512}, AreaRange{1 << 16, 1 << 24}, TokenBudget{280}};
  const Random random(0, Random::Stream::kData);
  for (const Sizing& rule : rules) {
    for (const int64_t bound : {64, 100, 333}) {
      const ImageProcessor processor = ImageProcessor{.sizing = rule, .token_side = 64}.bounded(bound);
      for (int i = 0; i < 400; i += 2) {
        const auto edge = [&](int at) { return static_cast<int32_t>(std::pow(8000, random.uniform(at))); };
        const int64_t tokens = processor.tokens_of(processor.tiling_of({edge(i), edge(i + 1)}));
        ASSERT_TRUE(tokens >= 1 && tokens <= bound) << edge(i) << " x " << edge(i + 1) << ": " << tokens;
      }
    }
  }
}

class Stored : public testing::Test {
 protected:
  std::shared_ptr<const Picture> add(const std::string& name) const {
    return store->open(store->add_file(folder.write(name, image_file(name))).record());
  }

  test::TemporaryFolder folder;
  std::shared_ptr<PictureStore> store =
      std::make_shared<PictureStore>(ImageProcessor{.sizing = TileGrid{16, 8}, .token_side = 4});
};

TEST_F(Stored, AQueueGivesEachPictureItsOwnTilesInAnyOrder) {
  const Pictures pictures = {add("plain.png"), add("grey.png"), add("alpha.webp"), add("cmyk.jpg")};
  TileQueue queue(2);
  for (const auto& picture : pictures) queue.expect(picture);
  for (const size_t i : {1, 1, 3, 0}) {
    const TileQueue::Tiles tiles = queue.take(pictures[i]);
    ASSERT_EQ(tiles->size(), 5);
    EXPECT_EQ(tiles->back().values, pictures[i]->tiles().back().values);
  }
}

TEST_F(Stored, AFileThatHasChangedIsNotTrainedOn) {
  const auto picture = add("plain.png");
  folder.write("plain.png", image_file("grey.png"));
  TileQueue queue(1);
  EXPECT_THROW(queue.take(picture), RunError);
  folder.write("plain.png", image_file("plain.png"));
  EXPECT_EQ(queue.take(picture)->size(), 5);
}

}  // namespace
}  // namespace burnish
