// The input is a safetensors file, which may hold NF4 or FP8 matrices.

#include "formats/nf4_files.h"
#include "fuzz.h"

void burnish::fuzz::try_input(std::string_view input) {
  const fs::path path = write_scratch("model.safetensors", input);
  Safetensors file({&path, 1});
  file.widen_fp8(DType::kBf16, input.size() % 2 == 0 ? Shape{} : Shape{4, 4});
  for (const auto& [name, tensor] : file.tensors()) {
    require(tensor.offset + tensor.bytes <= input.size(), "a tensor lies within its file");
    tensor.read();
    try {
      if (!is_quantized(file, name)) {
        tensor.read_floats();
      } else if (const Shape shape = read_nf4_shape(file, name); shape.size() == 2) {
        read_nf4(file, name, shape[0], shape[1]);
      }
    } catch (const InputError&) {  // the other tensors are still worth reading
    }
  }
}
