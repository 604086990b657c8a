#include "model/stored_experts.h"

#include <cstring>

#include "base/error.h"
#include "formats/mxfp4.h"
#include "formats/nf4_files.h"

namespace burnish {
namespace {

// to[row][column] = from[column][first + row], a square at a time, so that both stay in the first cache.
template <size_t kBytes>
void turn_elements(const std::byte* from, int64_t from_columns, Extent rows, int64_t columns, std::byte* to) {
  constexpr int64_t kSide = 32;
  for (int64_t first = 0; first < columns; first += kSide) {
    const int64_t end = std::min(first + kSide, columns);
    for (int64_t row = 0; row < rows.count; ++row) {
      for (int64_t column = first; column < end; ++column)
        std::memcpy(to + (row * columns + column) * kBytes,
                    from + (column * from_columns + rows.first + row) * kBytes, kBytes);
    }
  }
}

void check_mxfp4(const StoredTensor& tensor, const Shape& shape) {
  tensor.expect_shape(shape);
  if (tensor.bytes != static_cast<uint64_t>(count_elements(shape)))
    throw InputError("{} has type {}, but MXFP4 is stored as U8. Download it again", tensor.where(),
                     tensor.dtype);
}

// One product serves all the experts, so they must be stored alike.
void find_format_apart(const Safetensors& files, const std::vector<std::string>& names, Parameter& stack) {
  const StoredExperts stored(files, stack);
  for (size_t i = 0; i < names.size(); ++i) {
    const StoredTensor& tensor = *files.find(names[i]);
    const std::optional<Nf4Blocks> blocks =
        is_quantized(files, names[i]) ? std::optional(read_nf4_blocks(files, names[i])) : std::nullopt;
    const DType type = blocks ? stack.stored_type : tensor.float_type();
    if (!blocks) tensor.expect_shape({stored.rows_of(i % stack.sections.size()).count, stack.inputs()});
    if (i > 0 && (blocks != stack.stored_blocks || type != stack.stored_type)) {
      throw InputError(
          "{} is not stored as {} is, and a layer's experts must be alike. Use the 16-bit model with "
          "@model.quantization=nf4",
          tensor.where(), names.front());
    }
    stack.stored_blocks = blocks;
    stack.stored_type = type;
  }
}

}  // namespace

void turn_rows(std::span<const std::byte> from, size_t element, int64_t columns, Extent rows,
               std::span<std::byte> to) {
  const auto from_rows = static_cast<int64_t>(from.size() / element) / columns;
  (element == 4 ? turn_elements<4> : turn_elements<2>)(from.data(), columns, rows, from_rows, to.data());
}

std::optional<std::string> StoredExperts::find(const Safetensors& files, Parameter& stack) {
  const StoredExperts stored(files, stack);
  const Shape turned = {stack.experts(), stack.inputs(), stack.outputs()};
  if (const StoredTensor* whole = files.find(stack.name)) {
    // A square matrix does not show its layout, so there the family's usual one holds.
    const bool is_turned =
        stack.stored_layout == ExpertLayout::kTransposed || (whole->shape == turned && turned != stack.shape);
    whole->expect_shape(is_turned ? turned : stack.shape);
    stack.stored_layout = is_turned ? ExpertLayout::kTransposed : ExpertLayout::kStacked;
    stack.stored_type = whole->float_type();
    stack.stored_blocks.reset();
    return std::nullopt;
  }
  if (files.find(stack.name + "_blocks") != nullptr) {
    stack.stored_layout = ExpertLayout::kMxfp4;
  } else if (!stack.names_apart.empty() && files.find(name_apart(stack, 0, 0)) != nullptr) {
    stack.stored_layout = ExpertLayout::kApart;
  }
  const std::vector<std::string> names = stored.tensor_names();
  for (const std::string& name : names) {
    if (files.find(name) == nullptr) return name;
  }
  stack.stored_name = names.front();
  if (stack.stored_layout == ExpertLayout::kApart) {
    find_format_apart(files, names, stack);
    return std::nullopt;
  }
  const int64_t blocks = divide_up(stack.inputs(), kMxfp4Blocks.size);
  const StoredTensor& codes = *files.find(names[0]);
  if (stack.inputs() % kMxfp4Blocks.size != 0) {
    throw InputError(
        "{}: the config gives it {} inputs, which are not whole blocks of MXFP4. Use the config that came "
        "with these weights",
        codes.where(), stack.inputs());
  }
  check_mxfp4(codes, {stack.experts(), stack.outputs(), blocks, kMxfp4Blocks.size / 2});
  check_mxfp4(*files.find(names[1]), {stack.experts(), stack.outputs(), blocks});
  stack.stored_blocks = kMxfp4Blocks;
  return std::nullopt;
}

std::vector<std::string> StoredExperts::tensor_names() const {
  if (stack_.stored_layout == ExpertLayout::kMxfp4) return {stack_.name + "_blocks", stack_.name + "_scales"};
  if (stack_.stored_layout != ExpertLayout::kApart) return {stack_.name};
  std::vector<std::string> names;
  for (int64_t expert = 0; expert < stack_.experts(); ++expert) {
    for (size_t section = 0; section < stack_.sections.size(); ++section)
      names.push_back(name_apart(stack_, expert, section));
  }
  return names;
}

std::string name_apart(const Parameter& stack, int64_t expert, size_t section) {
  return fmt::format("{}.{}.{}.weight", stack.name.substr(0, stack.name.rfind('.')), expert,
                     stack.names_apart[section]);
}

Extent StoredExperts::rows_of(size_t section) const { return cuts_of(stack_, 0, 1)[section].outputs; }

std::vector<std::byte> StoredExperts::read(int64_t expert, size_t section) const {
  assert(!stack_.stored_blocks);
  const Extent rows = rows_of(section);
  const int64_t inputs = stack_.inputs();
  const size_t element = size_of(stack_.stored_type);
  std::vector<std::byte> piece(rows.count * inputs * element);
  if (stack_.stored_layout == ExpertLayout::kApart) {
    files_.find(name_apart(stack_, expert, section))->read_elements(0, piece);
  } else if (stack_.stored_layout == ExpertLayout::kStacked) {
    files_.find(stack_.name)->read_elements((expert * stack_.outputs() + rows.first) * inputs, piece);
  } else {
    std::vector<std::byte> turned(stack_.outputs() * inputs * element);
    files_.find(stack_.name)->read_elements(expert * stack_.outputs() * inputs, turned);
    turn_rows(turned, element, stack_.outputs(), rows, piece);
  }
  return piece;
}

Nf4Matrix StoredExperts::read_as_nf4(int64_t expert, size_t section) const {
  const Extent rows = rows_of(section);
  const int64_t inputs = stack_.inputs();
  if (!stack_.stored_blocks) {
    const std::vector<std::byte> piece = read(expert, section);
    return quantize_nf4(
        rows.count, inputs,
        [&](int64_t first, std::span<float> values) {
          widen(stack_.stored_type, &piece[first * size_of(stack_.stored_type)], values);
        },
        {}, stack_.nests_scales);
  }
  if (stack_.stored_layout == ExpertLayout::kApart)
    return read_nf4(files_, name_apart(stack_, expert, section), rows.count, inputs);
  const auto read_bytes = [&](const std::string& name, int64_t per_row) {
    std::vector<uint8_t> bytes(rows.count * per_row);
    files_.find(name)->read((expert * stack_.outputs() + rows.first) * per_row,
                            std::as_writable_bytes(std::span(bytes)));
    return bytes;
  };
  const std::vector<std::string> names = tensor_names();
  return from_mxfp4(rows.count, inputs, read_bytes(names[0], inputs / 2),
                    read_bytes(names[1], inputs / kMxfp4Blocks.size));
}

void StoredExperts::read_floats(int64_t expert, size_t section, std::span<float> values) const {
  if (stack_.stored_blocks) return read_as_nf4(expert, section).widen(0, values);
  widen(stack_.stored_type, read(expert, section).data(), values);
}

}  // namespace burnish
