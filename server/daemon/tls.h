// The daemon's certificate, which can be replaced while it listens.
#pragma once

#include <absl/status/status.h>

#include <memory>
#include <string>
#include <utility>

#include "core/base/mutex.h"
#include "server/daemon/certificates.h"

namespace grpc {
class ServerCredentials;
}

namespace tensord::server {

struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;  // If set, every client must show a certificate that it has signed.
};

// Thread-safe. It must outlive the server.
class Tls {
 public:
  explicit Tls(TlsFiles files) : files_(std::move(files)) {}

  // Reads the files, for the connections that are made from now on. After an error nothing has
  // changed.
  absl::Status Load();
  // Call it after Load.
  std::shared_ptr<grpc::ServerCredentials> MakeCredentials();

 private:
  class PortCredentials;

  struct Contents {
    KeyPair pair;
    std::string client_ca;
  };

  std::shared_ptr<const Contents> contents();

  const TlsFiles files_;
  Mutex mutex_;
  std::shared_ptr<const Contents> contents_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensord::server
