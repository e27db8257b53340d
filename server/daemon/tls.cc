#include "server/daemon/tls.h"

#include <absl/strings/str_cat.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpcpp/security/server_credentials.h>

#include "core/base/file.h"
#include "core/base/mutex.h"
#include "core/base/status_macros.h"
#include "proto/wire/protocol.h"

namespace tensord::server {

// gRPC's C++ credentials are either fixed or poll their files. Its C ones ask before each
// handshake, so a reload takes effect at once, and never with half of a new pair.
class Tls::PortCredentials final : public grpc::ServerCredentials {
 public:
  explicit PortCredentials(Tls& tls) : tls_(tls) {}

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    grpc_server_credentials* credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            tls_.files_.client_ca.empty()
                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
            Fetch, this));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  static grpc_ssl_certificate_config_reload_status Fetch(
      void* self, grpc_ssl_server_certificate_config** config) {
    PortCredentials& port = *static_cast<PortCredentials*>(self);
    const std::shared_ptr<const Contents> now = port.tls_.contents();
    const MutexLock lock(port.mutex_);
    if (std::exchange(port.in_use_, now) == now)
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair{now->pair.key.c_str(), now->pair.certificate.c_str()};
    // gRPC insists on an authority, even when it asks no client for a certificate.
    const std::string& authority = now->client_ca.empty() ? now->pair.certificate : now->client_ca;
    *config = grpc_ssl_server_certificate_config_create(authority.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  Tls& tls_;
  Mutex mutex_;
  std::shared_ptr<const Contents> in_use_ ABSL_GUARDED_BY(mutex_);
};

absl::Status Tls::Load() {
  auto loaded = std::make_shared<Contents>();
  TD_ASSIGN_OR_RETURN(loaded->pair, ReadServerPair(files_.certificate, files_.key));
  if (!files_.client_ca.empty()) {
    TD_ASSIGN_OR_RETURN(loaded->client_ca, ReadWholeFile(files_.client_ca));
    if (const absl::Status status = CheckCertificate(loaded->client_ca); !status.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot use ", wire::Quoted(files_.client_ca), ": ", status.message()));
    }
  }
  const MutexLock lock(mutex_);
  contents_ = std::move(loaded);
  return {};
}

std::shared_ptr<grpc::ServerCredentials> Tls::MakeCredentials() {
  return std::make_shared<PortCredentials>(*this);
}

std::shared_ptr<const Tls::Contents> Tls::contents() {
  const MutexLock lock(mutex_);
  return contents_;
}

}  // namespace tensord::server
