// What the tests of remote devices share: a real server on loopback, and a way to wait for it.
#pragma once

#include <chrono>
#include <thread>
#include <wick/remote.hpp>

#include "testing.hpp"

namespace wick::testing {

inline const std::string kSecret = "a secret for the tests alone";

inline remote::Server serve(remote::ServerOptions options = {}) {
  options.listen = "127.0.0.1:0";
  options.secret = kSecret;
  return remote::Server(options);
}

inline Device connect_to(const std::string& address, double timeout = 10) {
  return remote::connect(address, {.secret = kSecret, .timeout = timeout});
}

// For what the server does in its own time, such as noticing that a client has left.
template <class Condition>
bool eventually(const Condition& holds) {
  for (int attempt = 0; attempt < 4000 && !holds(); ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return holds();
}

inline bool is_empty(const remote::Server& server) {
  return server.clients() == 0 && server.memory() == 0;
}

}  // namespace wick::testing
