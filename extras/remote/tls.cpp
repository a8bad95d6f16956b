// Configures OpenSSL with the pre-shared key. tls.hpp explains the design.
#include "tls.hpp"

#include <openssl/sha.h>

#include <algorithm>
#include <cstdio>

#include "check.hpp"

namespace wick::remote {

namespace {

constexpr const char* kIdentity = "wick";

// The index of the slot in which an OpenSSL context keeps the address of its key.
int key_slot() {
  static const int slot = SSL_CTX_get_ex_new_index(0, nullptr, nullptr, nullptr, nullptr);
  return slot;
}

unsigned give_key(SSL* ssl, const char* /*identity*/, unsigned char* out, unsigned room) {
  const auto& key = *static_cast<Tls::Key*>(SSL_CTX_get_ex_data(SSL_get_SSL_CTX(ssl), key_slot()));
  if (room < key.size()) return 0;
  std::ranges::copy(key, out);
  return key.size();
}

unsigned give_identity_and_key(SSL* ssl, const char* /*hint*/, char* identity,
                               unsigned identity_room, unsigned char* out, unsigned room) {
  std::snprintf(identity, identity_room, "%s", kIdentity);
  return give_key(ssl, identity, out, room);
}

Tls::Key key_from(std::string_view secret) {
  // A channel's thread may still be sending at exit, so disable OpenSSL's exit-time cleanup.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  Tls::Key key{};
  if (SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), key.data()) ==
      nullptr) {
    fail<DeviceError>("OpenSSL has no SHA-256.");
  }
  return key;
}

}  // namespace

Tls::Tls(Side side, std::string_view secret)
    : key_(key_from(secret)), context_(asio::ssl::context::tlsv13) {
  SSL_CTX* settings = context_.native_handle();
  SSL_CTX_set_ex_data(settings, key_slot(), &key_);
  // OpenSSL ties a key from the callbacks below to SHA-256, so the cipher suite must use that hash.
  SSL_CTX_set_ciphersuites(settings, "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256");
  SSL_CTX_set_num_tickets(settings, 0);
  if (side == Side::server) {
    SSL_CTX_set_psk_server_callback(settings, give_key);
    return;
  }
  SSL_CTX_set_psk_client_callback(settings, give_identity_and_key);
  // An impostor could ignore the key and offer a certificate. The client verifies certificates and
  // trusts no authority, so every certificate fails.
  context_.set_verify_mode(asio::ssl::verify_peer);
}

}  // namespace wick::remote
