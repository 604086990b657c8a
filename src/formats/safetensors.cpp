#include "formats/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "formats/fp8.h"

namespace burnish {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");

// A header takes about 100 bytes a tensor, and the largest real shards have a few thousand.
constexpr uint64_t kMaxHeaderBytes = 8 << 20;
constexpr std::string_view kCopyAgain = "Download or copy the file again";

// Zero for a type that this list lacks; such a tensor is refused only if it is used.
uint64_t element_bytes(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  if (dtype == "U8" || dtype == "I8" || dtype == "BOOL" || dtype.starts_with("F8_")) return 1;
  return 0;
}

std::string_view spelling_of(DType type) {
  constexpr std::array<std::string_view, 6> kInEnumOrder = {"F32", "BF16", "F16", "F64", "I32", "U8"};
  return kInEnumOrder.at(static_cast<size_t>(type));
}

std::string read_header(const InputFile& file) {
  const std::string start = file.read_start(64);
  refuse_lfs_pointer(file.path(), start);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min(start.size(), sizeof length));
  if (start.size() > 8 && (start[8] != '{' || length > kMaxHeaderBytes)) {
    throw InputError("{} is not a safetensors file: it does not start with a header of at most {}. {}",
                     file.path().string(), format_bytes(kMaxHeaderBytes), kCopyAgain);
  }
  if (start.size() <= 8 || length > file.size() - 8) {
    throw InputError("{} is cut off: it ends inside its header, after {}. {}", file.path().string(),
                     counted(file.size(), "byte"), kCopyAgain);
  }
  return file.read(8, length);
}

bool is_size_list(const Json& value) {
  return value.is_array() && std::all_of(value.begin(), value.end(), [](const Json& size) {
           return size.is_number_unsigned() && size.get<uint64_t>() < 1ULL << 60;
         });
}

void read_entry(const Json& entry, uint64_t data_start, StoredTensor& tensor) {
  if (!entry.is_object() || !entry.value("dtype", Json()).is_string() ||
      !is_size_list(entry.value("shape", Json())) || !is_size_list(entry.value("data_offsets", Json())) ||
      entry["data_offsets"].size() != 2 || entry["data_offsets"][0] > entry["data_offsets"][1]) {
    throw InputError("{} has no valid dtype, shape and data_offsets. {}", tensor.where(), kCopyAgain);
  }
  tensor.dtype = entry["dtype"];
  tensor.shape = entry["shape"].get<Shape>();
  tensor.offset = data_start + entry["data_offsets"][0].get<uint64_t>();
  tensor.bytes = data_start + entry["data_offsets"][1].get<uint64_t>() - tensor.offset;

  uint64_t needed = element_bytes(tensor.dtype);
  bool overflow = false;
  for (const int64_t size : tensor.shape) overflow |= __builtin_mul_overflow(needed, size, &needed);
  if (element_bytes(tensor.dtype) != 0 && (overflow || needed != tensor.bytes)) {
    throw InputError("{} is inconsistent: {} {} cannot take {}. {}", tensor.where(), tensor.dtype,
                     format_shape(tensor.shape), counted(tensor.bytes, "byte"), kCopyAgain);
  }
}

// The format has the tensors fill the file exactly, with no gap or overlap.
void check_layout(std::vector<const StoredTensor*> tensors, uint64_t data_start, const InputFile& file) {
  std::sort(tensors.begin(), tensors.end(), [](const StoredTensor* a, const StoredTensor* b) {
    return std::pair(a->offset, a->bytes) < std::pair(b->offset, b->bytes);
  });
  uint64_t end = data_start;
  for (const StoredTensor* tensor : tensors) {
    if (tensor->offset != end) {
      throw InputError("{} is inconsistent: it starts at byte {}, but what precedes it ends at {}. {}",
                       tensor->where(), tensor->offset, end, kCopyAgain);
    }
    end += tensor->bytes;
  }
  if (end != file.size()) {
    throw InputError("{} is {}: its header describes {} bytes, and it has {}. {}", file.path().string(),
                     end > file.size() ? "cut off" : "inconsistent", format_count(end),
                     format_count(file.size()), kCopyAgain);
  }
}

}  // namespace

int64_t count_elements(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string_view torch_name(DType type) {
  constexpr std::array<std::string_view, 6> kInEnumOrder = {"float32", "bfloat16", "float16",
                                                            "float64", "int32",    "uint8"};
  return kInEnumOrder.at(static_cast<size_t>(type));
}

std::string StoredTensor::where() const {
  return fmt::format("{}: tensor {}", file->path().string(), excerpt(name, 200));
}

void StoredTensor::expect_shape(const Shape& expected) const {
  if (shape == expected) return;
  throw InputError("{} has shape {}, but the config implies {}. Use the config that came with these weights",
                   where(), format_shape(shape), format_shape(expected));
}

DType StoredTensor::float_type() const {
  if (fp8) return fp8->type;
  for (const DType type : {DType::kF32, DType::kBf16, DType::kF16}) {
    if (dtype == spelling_of(type)) return type;
  }
  throw InputError(
      "{} has type {}. Supported: BF16, F16 and F32, F8_E4M3 with a weight_scale_inv, or NF4 from "
      "bitsandbytes",
      where(), excerpt(dtype));
}

std::vector<std::byte> StoredTensor::read() const {
  std::vector<std::byte> content(bytes);
  read(0, content);
  return content;
}

void StoredTensor::read_elements(int64_t first_element, std::span<std::byte> into) const {
  if (spare_row) {
    const uint64_t first = first_element * size_of(float_type());
    const uint64_t stored = first < bytes ? std::min<uint64_t>(bytes - first, into.size()) : 0;
    if (stored > 0) read(first, into.first(stored));
    for (size_t i = stored; i < into.size(); ++i) into[i] = (*spare_row)[(first + i) % spare_row->size()];
    return;
  }
  if (!fp8) return read(first_element * size_of(float_type()), into);
  std::vector<std::byte> codes(into.size() / size_of(fp8->type));
  read(first_element, codes);
  fp8->widen(codes, first_element, into);
}

std::vector<float> StoredTensor::read_floats() const {
  std::vector<float> values(fp8 ? bytes : bytes / size_of(float_type()));
  if (!values.empty()) read_floats(0, values);
  return values;
}

void StoredTensor::read_floats(int64_t first_element, std::span<float> into) const {
  std::vector<std::byte> narrow(into.size() * size_of(float_type()));
  read_elements(first_element, narrow);
  widen(float_type(), narrow.data(), into);
}

Safetensors::Safetensors(std::span<const fs::path> files) {
  for (const fs::path& path : files) add_file(path);
}

void Safetensors::add_file(const fs::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const std::string text = read_header(*file);
  const Json header = parse_json(text, fmt::format("{}: the header", path.string()));
  std::vector<const StoredTensor*> added;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const auto [place, is_new] = tensors_.try_emplace(name, StoredTensor{.name = name, .file = file});
    if (!is_new) {
      throw InputError("{} is also in {}. Keep one set of shards", place->second.where(), path.string());
    }
    read_entry(entry, 8 + text.size(), place->second);
    added.push_back(&place->second);
  }
  check_layout(std::move(added), 8 + text.size(), *file);
}

void Safetensors::widen_fp8(DType type, const Shape& block) {
  for (auto& [name, tensor] : tensors_) {
    const StoredTensor* scales = find(name + "_scale_inv");
    if (tensor.dtype != "F8_E4M3" || tensor.shape.size() != 2 || scales == nullptr) continue;
    tensor.fp8 = std::make_shared<const Fp8Scales>(tensor, *scales, block, type);
    tensors_.erase(name + "_scale_inv");
    tensors_.erase(name.substr(0, name.rfind('.')) +
                   ".activation_scale");  // activations are not rounded to FP8
  }
}

const StoredTensor* Safetensors::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

uint64_t StreamedTensor::bytes() const { return size_of(type) * count_elements(shape); }

void stream_safetensors(const fs::path& path, std::span<const StreamedTensor> tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  uint64_t end = 0;
  for (const StreamedTensor& tensor : tensors) {
    const uint64_t begin = std::exchange(end, end + tensor.bytes());
    header[tensor.name] = {
        {"dtype", spelling_of(tensor.type)}, {"shape", tensor.shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = dump_json(header);
  text.append(-text.size() % 8, ' ');  // readers that map the file want the data aligned
  const uint64_t length = text.size();

  AtomicFile file(path);
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(text);
  for (const StreamedTensor& tensor : tensors)
    tensor.write([&](std::span<const std::byte> piece) { file.write(piece); });
  file.commit();
}

}  // namespace burnish
