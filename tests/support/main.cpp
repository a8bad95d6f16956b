// Runs the tests on the device that WICK_TEST_DEVICE names (by default, the CPU).
#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include <cstdlib>
#include <iostream>
#include <wick/error.hpp>
#include <wick/modes.hpp>

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;  // Meson's exit code for it
  const char* device = std::getenv("WICK_TEST_DEVICE");
  try {
    wick::set_current_device(wick::Device::parse(device != nullptr ? device : "cpu"));
  } catch (const wick::DeviceError& error) {
    std::cout << "skipped: " << error.what() << '\n';
    return kSkipped;
  }
  wick::detail::modes.validate = true;
  return Catch::Session().run(argc, argv);
}
