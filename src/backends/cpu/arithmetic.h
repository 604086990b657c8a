#pragma once

namespace burnish::cpu {

// How a level can multiply numbers that are narrower than fp32.
enum class Dots {
  kNone,
  kPlain,   // with its ordinary instructions
  kNative,  // with one that is made for them: vdpbf16ps or bfdot; vpdpbusd or sdot
};

struct Arithmetic {
  Dots bf16 = Dots::kNone;   // operands are bf16, and else fp32
  Dots bytes = Dots::kNone;  // frozen weights, and what they multiply, are rounded to 8 bits
};

}  // namespace burnish::cpu
