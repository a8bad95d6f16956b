// Whether the processor has the instructions that these kernels were compiled for.
//
// This file includes no header. Next to a plain declaration, the `target` attribute below would
// declare a second version of the function (function multiversioning).

namespace wick::cpu {

#ifdef __x86_64__

// This file is compiled with the kernels' flags, so the compiler's macros name the extensions that
// the kernels use: each macro is 1 or undefined. The attribute restricts the check itself to
// baseline x86-64 instructions.
#define WICK_TEXT(macro) #macro
#define WICK_REQUIRE(macro, name) \
  if (WICK_TEXT(macro)[0] == '1' && !__builtin_cpu_supports(name)) missing = name

[[gnu::target("arch=x86-64")]] const char* missing_extension() {
  __builtin_cpu_init();
  const char* missing = nullptr;  // ends up as the oldest missing extension
  WICK_REQUIRE(__AVX512FP16__, "avx512fp16");
  WICK_REQUIRE(__AVX512BF16__, "avx512bf16");
  WICK_REQUIRE(__GFNI__, "gfni");
  WICK_REQUIRE(__AVX512BITALG__, "avx512bitalg");
  WICK_REQUIRE(__AVX512VPOPCNTDQ__, "avx512vpopcntdq");
  WICK_REQUIRE(__AVX512VBMI2__, "avx512vbmi2");
  WICK_REQUIRE(__AVX512VNNI__, "avx512vnni");
  WICK_REQUIRE(__AVX512VBMI__, "avx512vbmi");
  WICK_REQUIRE(__AVX512VL__, "avx512vl");
  WICK_REQUIRE(__AVX512BW__, "avx512bw");
  WICK_REQUIRE(__AVX512DQ__, "avx512dq");
  WICK_REQUIRE(__AVX512F__, "avx512f");
  WICK_REQUIRE(__MOVBE__, "movbe");
  WICK_REQUIRE(__LZCNT__, "lzcnt");
  WICK_REQUIRE(__F16C__, "f16c");
  WICK_REQUIRE(__BMI2__, "bmi2");
  WICK_REQUIRE(__BMI__, "bmi");
  WICK_REQUIRE(__FMA__, "fma");
  WICK_REQUIRE(__AVX2__, "avx2");
  WICK_REQUIRE(__AVX__, "avx");
  WICK_REQUIRE(__POPCNT__, "popcnt");
  WICK_REQUIRE(__SSE4A__, "sse4a");
  WICK_REQUIRE(__SSE4_2__, "sse4.2");
  WICK_REQUIRE(__SSE4_1__, "sse4.1");
  WICK_REQUIRE(__SSSE3__, "ssse3");
  return missing;
}

#else

const char* missing_extension() { return nullptr; }  // only x86-64 has a check

#endif

}  // namespace wick::cpu
