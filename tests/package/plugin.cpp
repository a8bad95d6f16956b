// A plug-in for host.cpp, built with Wick's flags as any program is.
#include <wick/wick.hpp>

extern "C" [[gnu::visibility("default")]] void f(const wick::Tensor& x, wick::Tensor& y) {
  y = (3 * x).square();
}
