// TLS 1.3 with a pre-shared key: each side proves that it knows the secret, without sending it.
//
// There are no certificates to make or trust. The handshake still agrees on fresh session keys by
// Diffie-Hellman, which gives forward secrecy: a secret that leaks later does not decrypt traffic
// that was recorded earlier.
#pragma once

#include <array>
#include <asio/ssl/context.hpp>
#include <asio/ssl/stream_base.hpp>
#include <string_view>

namespace wick::remote {

using Side = asio::ssl::stream_base::handshake_type;

// The settings for one end of a connection. It must outlive the streams made from it.
class Tls {
 public:
  Tls(Side side, std::string_view secret);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;

  asio::ssl::context& context() { return context_; }

  using Key = std::array<unsigned char, 32>;

 private:
  Key key_;
  asio::ssl::context context_;
};

}  // namespace wick::remote
