#include "formats/safetensors.h"

#include <cstring>

#include "support/support.h"

namespace burnish {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string with_header(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + std::string(data_bytes, '\0');
}

std::string refusal_of(const std::string& content) {
  const test::TemporaryFolder folder;
  const fs::path path = folder.write("bad.safetensors", content);
  std::string message = test::input_error([&] { Safetensors({&path, 1}); });
  EXPECT_THAT(message, HasSubstr("bad.safetensors"));
  return message;
}

TEST(Safetensors, ReadsBackWhatWasWritten) {
  const test::TemporaryFolder folder;
  const fs::path path = folder.path() / "a.safetensors";
  const std::vector<uint16_t> halves = {to_f16(1.5), to_f16(-0x1p-24F), to_f16(65504)};
  const StreamedTensor written{
      "w", DType::kF16, {1, 3}, [&](const ByteSink& sink) { sink(std::as_bytes(std::span(halves))); }};
  stream_safetensors(path, {&written, 1});
  const Safetensors file({&path, 1});
  EXPECT_THAT(file.find("w")->read_floats(), ElementsAre(1.5, -0x1p-24F, 65504));
  EXPECT_THAT(test::input_error([&] {
                file.find("w")->expect_shape({3, 1});
              }),
              HasSubstr("tensor w has shape [1, 3], but the config implies [3, 1]"));
}

TEST(Safetensors, Fp8IsWidenedByTheScaleOfEachBlock) {
  const test::TemporaryFolder folder;
  const std::string header = R"({"p.weight":{"dtype":"F8_E4M3","shape":[2,3],"data_offsets":[0,6]},
      "p.weight_scale_inv":{"dtype":"F32","shape":[1,2],"data_offsets":[6,14]}})";
  const std::array scales = {2.0F, 0.5F};
  // 1, the least subnormal and the largest value; and then -1, 1.5 and 0.
  const std::string data = std::string("\x38\x01\x7e\xb8\x3c\x00", 6) +
                           std::string(reinterpret_cast<const char*>(scales.data()), 8);
  const fs::path path = folder.write("a.safetensors", with_header(header, 0) + data);
  Safetensors file({&path, 1});
  EXPECT_THAT(test::input_error([&] { file.find("p.weight")->read_floats(); }), HasSubstr("F8_E4M3"));
  EXPECT_THAT(test::input_error([&] {
                file.widen_fp8(DType::kBf16, {1, 2});
              }),
              HasSubstr("not one scale for each block"));
  file.widen_fp8(DType::kBf16, {2, 2});
  EXPECT_THAT(file.find("p.weight")->read_floats(), ElementsAre(2, 0x1p-8F, 224, -2, 3, 0));
  EXPECT_EQ(file.tensors().size(), 1);
}

TEST(Safetensors, EveryCutIsRefused) {
  const std::string whole = with_header(R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})", 8);
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(refusal_of(whole.substr(0, size)), HasSubstr("cut off")) << size;
  }
}

TEST(Safetensors, InconsistentHeadersAreRefused) {
  for (const char* header : {
           R"({"w":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}})",
           R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})",
           R"({"w":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}})",
           R"({"w":{"dtype":"U8","shape":[8],"data_offsets":[0,8]},
               "v":{"dtype":"U8","shape":[4],"data_offsets":[4,8]}})",
       }) {
    EXPECT_THAT(refusal_of(with_header(header, 8)), HasSubstr("inconsistent")) << header;
  }
  EXPECT_THAT(refusal_of(with_header(R"({"w":{"dtype":"F32","shape":[-2],"data_offsets":[0,8]}})", 8)),
              HasSubstr("no valid dtype, shape"));
  EXPECT_THAT(refusal_of("<html>Not found</html>"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(refusal_of("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("git lfs pull"));
}

}  // namespace
}  // namespace burnish
