#include <cmath>

#include "base/random.h"
#include "support/gguf_reader.h"

namespace burnish {
namespace {

std::vector<float> bell_curve(size_t count, float deviation) {
  const Random random(1, Random::Stream::kData);
  std::vector<float> values(count, -6);
  for (size_t i = 0; i < 12 * count; ++i) values[i / 12] += random.uniform(i);
  for (float& value : values) value *= deviation;
  return values;
}

// The error's norm over the values'.
double error_of_encoding(GgmlType type, const std::vector<float>& values) {
  std::vector<uint8_t> bytes(layout_of(type).bytes(std::ssize(values)));
  layout_of(type).encode(values, std::as_writable_bytes(std::span(bytes)));
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    error += std::pow(test::ggml_value(type, bytes.data(), i) - values[i], 2);
    size += std::pow(values[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

constexpr std::pair<GgmlType, double> kErrorsOnABellCurve[] = {
    {GgmlType::kF32, 0},           {GgmlType::kF16, 0.0003},     {GgmlType::kBf16, 0.002},
    {GgmlType::kQ8Plain, 0.0055},  {GgmlType::kQ5Plain, 0.0425}, {GgmlType::kQ4K, 0.0715},
    {GgmlType::kQ5Offset, 0.0362}, {GgmlType::kQ5K, 0.0362},     {GgmlType::kQ6K, 0.0178}};

TEST(GgmlTypes, EachHasTheErrorOfItsBits) {
  for (const auto& [type, bound] : kErrorsOnABellCurve) {
    for (const float deviation : {0.02F, 300.0F})
      EXPECT_LE(error_of_encoding(type, bell_curve(1 << 14, deviation)), bound) << layout_of(type).name;
  }
}

TEST(GgmlTypes, AwkwardBlocksStayFiniteAndClose) {
  std::vector<float> outlier = bell_curve(256, 0.01F);
  outlier[77] = -40;
  std::vector<float> positive = bell_curve(256, 0.1F);
  for (float& value : positive) value += 2;
  for (const auto& [type, bound] : kErrorsOnABellCurve) {
    SCOPED_TRACE(layout_of(type).name);
    EXPECT_EQ(error_of_encoding(type, std::vector(256, 0.0F)), 0);
    EXPECT_LE(error_of_encoding(type, bell_curve(256, 1e-39F)), 1);
    for (const std::vector<float>& values :
         {outlier, positive, std::vector(256, 0.37F), std::vector(256, -0.37F), std::vector(256, 65000.0F)}) {
      EXPECT_LE(error_of_encoding(type, values), 2 * bound) << values[0];
    }
  }
}

TEST(Gguf, HoldsEachKindOfValueAndAlignsItsTensors) {
  GgufFile file;
  file.metadata.add_count("count", 4000000000);
  file.metadata.add_number("number", 0.5F);
  file.metadata.add_flag("flag", true);
  file.metadata.add_text("text", "日本");
  file.metadata.add_integers("integers", std::array{-1, 2});
  file.metadata.add_numbers("numbers", std::array{1.5F});
  file.metadata.add_texts("texts", 2, [](size_t i) { return std::string(i, 'a'); });
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  const auto in_two_pieces = [&](const ByteSink& sink) {
    sink(std::as_bytes(std::span(values)).first(5));
    sink(std::as_bytes(std::span(values)).subspan(5));
  };
  file.tensors = {{"matrix", GgmlType::kF32, {2, 3}, in_two_pieces},
                  {"row", GgmlType::kF32, {6}, in_two_pieces}};

  const test::GgufReader read(file);
  EXPECT_EQ(dump_json(read.metadata), R"({"count":4000000000,"number":0.5,"flag":true,"text":"日本",)"
                                      R"("integers":[-1,2],"numbers":[1.5],"texts":["","a"]})");
  EXPECT_EQ(read.tensors.at("matrix").shape, (Shape{2, 3}));
  EXPECT_EQ(read.values("matrix"), values);
  EXPECT_EQ(read.values("row"), values);
}

}  // namespace
}  // namespace burnish
