// Trains on a bad label, and ends without a read. The script `prints` checks that the error shows.
#include <cstdlib>
#include <wick/wick.hpp>

using namespace wick;

int main() try {
  const char* device = std::getenv("WICK_TEST_DEVICE");
  set_current_device(Device::parse(device != nullptr ? device : "cpu"));
  nn::Linear net(2, 3);
  compile([&] {
    nn::cross_entropy(net(ones({3, 2})), tensor({1, 2, 3})).backward();
    // On the CPU the call throws the label's error, unless another is on its way.
    if (current_device().is_cpu()) throw std::logic_error("the user's own");
  })();
} catch (const std::logic_error&) {
  return 0;
} catch (const DeviceError&) {
  return 77;  // Meson's code for a skipped test
}
