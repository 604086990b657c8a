#pragma once

#include "export/encoder.h"
#include "formats/gguf.h"
#include "image/processor.h"

namespace burnish {

// llama.cpp's "mmproj" file, which holds the vision tower and says how images are sized. Matrices take
// `type`, which has no blocks. The encoder must outlive the file.
GgufFile gguf_of_tower(const Encoder& encoder, const ImageProcessor& processor, GgmlType type);

}  // namespace burnish
