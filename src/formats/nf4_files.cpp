#include "formats/nf4_files.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "base/tensor.h"

namespace burnish {
namespace {

constexpr const char* kNf4State = ".quant_state.bitsandbytes__nf4";
constexpr const char* kFp4State = ".quant_state.bitsandbytes__fp4";

const StoredTensor& nf4_part(const Safetensors& file, const std::string& name, const char* suffix) {
  if (const StoredTensor* tensor = file.find(name + suffix)) return *tensor;
  throw InputError("the checkpoint lacks {}{}, a part of a 4-bit weight. Download it again", name, suffix);
}

Json read_quant_state(const StoredTensor& tensor) {
  Json state = parse_json(tensor.file->read(tensor.offset, tensor.bytes), tensor.where());
  const auto is_block_size = [&](const char* key) {
    const Json size = state.value(key, Json());
    return size.is_number_unsigned() && size <= 1 << 16 && std::has_single_bit(size.get<uint64_t>());
  };
  if (!state.is_object() || !is_block_size("blocksize") ||
      (state.contains("nested_blocksize") &&
       !(is_block_size("nested_blocksize") && state.value("nested_offset", Json()).is_number()))) {
    throw InputError("{} is not a state that bitsandbytes writes: {}. Quantize the model again",
                     tensor.where(), excerpt(dump_json(state), 200));
  }
  return state;
}

Nf4Blocks blocks_in(const Json& state) { return {state["blocksize"], state.value("nested_blocksize", 0)}; }

// Any type will do: `quant_storage` labels the same bytes BF16 or F32.
std::vector<uint8_t> read_codes(const StoredTensor& tensor, uint64_t count) {
  if (tensor.bytes != count) {
    throw InputError("{} is {} {}, but its state implies U8 [{}]. Quantize the model again", tensor.where(),
                     tensor.dtype, format_shape(tensor.shape), count);
  }
  std::vector<uint8_t> codes(count);
  tensor.read(0, std::as_writable_bytes(std::span(codes)));
  return codes;
}

std::vector<float> read_table(const StoredTensor& tensor, int64_t count) {
  tensor.expect_shape({count});
  return tensor.read_floats();
}

// A file's header gives this text's length before the offset in it is known, so it is padded with spaces.
constexpr int64_t kQuantStateBytes = 256;

std::string quant_state_of(const Nf4Matrix& matrix, DType wide_type) {
  Json state = {{"quant_type", "nf4"},
                {"blocksize", matrix.blocks.size},
                {"dtype", torch_name(wide_type)},
                {"shape", {matrix.rows, matrix.columns}}};
  if (matrix.blocks.nested_size > 0) {
    state.update({{"nested_blocksize", matrix.blocks.nested_size},
                  {"nested_dtype", "float32"},
                  {"nested_offset", matrix.scale_offset}});
  }
  return fmt::format("{:<{}}", dump_json(state), kQuantStateBytes);
}

}  // namespace

bool is_quantized(const Safetensors& file, const std::string& name) {
  if (const StoredTensor* state = file.find(name + kFp4State)) {
    throw InputError("{}: FP4 is not supported, only NF4. Use the 16-bit model with @model.quantization=nf4",
                     state->where());
  }
  return file.find(name + kNf4State) != nullptr;
}

Nf4Blocks read_nf4_blocks(const Safetensors& file, const std::string& name) {
  return blocks_in(read_quant_state(nf4_part(file, name, kNf4State)));
}

Shape read_nf4_shape(const Safetensors& file, const std::string& name) {
  const StoredTensor& state = nf4_part(file, name, kNf4State);
  const Json shape = read_quant_state(state).value("shape", Json());
  const auto is_size = [](const Json& size) {
    return size.is_number_unsigned() && size > 0 && size < 1 << 30;
  };
  if (!shape.is_array() || shape.size() != 2 || !std::all_of(shape.begin(), shape.end(), is_size)) {
    throw InputError("{} gives the shape {}, which is not a matrix's. Quantize the model again",
                     state.where(), excerpt(dump_json(shape)));
  }
  return shape.get<Shape>();
}

Nf4Matrix read_nf4(const Safetensors& file, const std::string& name, int64_t rows, int64_t columns) {
  const auto part = [&](const char* suffix) -> const StoredTensor& { return nf4_part(file, name, suffix); };
  const Json state = read_quant_state(part(kNf4State));
  if (const Json shape = state.value("shape", Json()); shape != Json{rows, columns}) {
    throw InputError(
        "{} has shape {}, but the config implies {}. Use the config that came with these weights",
        part("").where(), excerpt(dump_json(shape)), format_shape({rows, columns}));
  }
  Nf4Matrix matrix{.rows = rows, .columns = columns, .blocks = blocks_in(state)};
  matrix.codes = read_codes(part(""), divide_up(rows * columns, 2));
  std::copy_n(read_table(part(".quant_map"), 16).begin(), 16, matrix.levels.begin());
  const int64_t blocks = divide_up(rows * columns, matrix.blocks.size);
  if (matrix.blocks.nested_size == 0) {
    matrix.scales = read_table(part(".absmax"), blocks);
    return matrix;
  }
  matrix.scale_codes = read_codes(part(".absmax"), blocks);
  matrix.scales = read_table(part(".nested_absmax"), divide_up(blocks, matrix.blocks.nested_size));
  std::copy_n(read_table(part(".nested_quant_map"), 256).begin(), 256, matrix.scale_levels.begin());
  matrix.scale_offset = state["nested_offset"];
  return matrix;
}

std::vector<StreamedTensor> nf4_tensors(const std::string& name, const Shape& shape, Nf4Blocks blocks,
                                        DType wide_type, std::function<Nf4Matrix()> make) {
  const auto matrix = std::make_shared<Nf4Matrix>();  // filled by the first tensor, and emptied by the last
  const auto part = [&](const char* suffix, DType type, int64_t size, auto member) {
    return StreamedTensor{name + suffix, type, {size}, [matrix, member](const ByteSink& sink) {
                            sink(std::as_bytes(std::span(*matrix.*member)));
                          }};
  };
  const int64_t size = shape[0] * shape[1];
  const int64_t scales = divide_up(size, blocks.size);
  std::vector<StreamedTensor> tensors;
  tensors.push_back(
      {name, DType::kU8, {divide_up(size, 2), 1}, [matrix, make = std::move(make)](const ByteSink& sink) {
         *matrix = make();
         sink(std::as_bytes(std::span(matrix->codes)));
       }});
  tensors.push_back(part(".quant_map", DType::kF32, 16, &Nf4Matrix::levels));
  if (blocks.nested_size == 0) {
    tensors.push_back(part(".absmax", DType::kF32, scales, &Nf4Matrix::scales));
  } else {
    const int64_t nested_scales = divide_up(scales, blocks.nested_size);
    tensors.push_back(part(".absmax", DType::kU8, scales, &Nf4Matrix::scale_codes));
    tensors.push_back(part(".nested_absmax", DType::kF32, nested_scales, &Nf4Matrix::scales));
    tensors.push_back(part(".nested_quant_map", DType::kF32, 256, &Nf4Matrix::scale_levels));
  }
  tensors.push_back(
      {name + kNf4State, DType::kU8, {kQuantStateBytes}, [matrix, wide_type](const ByteSink& sink) {
         const std::string state = quant_state_of(std::exchange(*matrix, {}), wide_type);
         sink(std::as_bytes(std::span(state)));
       }});
  return tensors;
}

}  // namespace burnish
