#include "bench/peer.h"

#include <grpcpp/grpcpp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <vector>

#include "bench/measure.h"
#include "peer.grpc.pb.h"
#include "proto/wire/posix.h"
#include "tests/server/harness/child_process.h"
#include "tests/server/harness/loopback.h"

namespace tensord::bench {
namespace {

constexpr size_t kMessageBytes = size_t{1} << 20;
constexpr char kSmallMessage[] = "about as long as one command";

template <typename Writer>
void WriteBlobs(std::span<const std::byte> bytes, Writer& writer) {
  Blob blob;
  for (size_t offset = 0; offset < bytes.size(); offset += kMessageBytes) {
    blob.set_data(&bytes[offset], std::min(kMessageBytes, bytes.size() - offset));
    writer.Write(blob);
  }
}

bool ReceiveAll(int socket, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count = recv(socket, out.data(), out.size(), 0);
    if (count <= 0) return false;
    out = out.subspan(count);
  }
  return true;
}

// Grows on first use, which the warm-up pays for.
std::span<std::byte> PeerMemory(size_t offset, size_t size) {
  static std::vector<std::byte> memory;
  if (memory.size() < offset + size) memory.resize(offset + size);
  return std::span(memory).subspan(offset, size);
}

class BareService final : public Bare::Service {
  grpc::Status Echo(grpc::ServerContext* /*context*/,
                    grpc::ServerReaderWriter<Blob, Blob>* stream) override {
    for (Blob blob; stream->Read(&blob);) stream->Write(blob);
    return grpc::Status::OK;
  }

  grpc::Status Sink(grpc::ServerContext* /*context*/, grpc::ServerReader<Blob>* reader,
                    Blob* /*reply*/) override {
    size_t offset = 0;
    for (Blob blob; reader->Read(&blob); offset += blob.data().size()) {
      const std::string& data = blob.data();
      std::memcpy(PeerMemory(offset, data.size()).data(), data.data(), data.size());
    }
    return grpc::Status::OK;
  }

  grpc::Status Source(grpc::ServerContext* /*context*/, const Blob* request,
                      grpc::ServerWriter<Blob>* writer) override {
    WriteBlobs(PeerMemory(0, request->wanted_bytes()), *writer);
    return grpc::Status::OK;
  }
};

// A raw transfer starts with its size, negated for a download. An upload ends with the size again.
void ServeRawSocket(int socket) {
  int64_t size = 0;
  const auto header = std::as_writable_bytes(std::span(&size, 1));
  while (ReceiveAll(socket, header)) {
    const std::span<std::byte> memory = PeerMemory(0, std::abs(size));
    if (size > 0) ReceiveAll(socket, memory);
    wire::SendAll(socket, size > 0 ? std::span<std::byte>(header) : memory);
  }
}

std::shared_ptr<grpc::ChannelCredentials> ClientCredentials(const std::string& secrets_dir) {
  if (secrets_dir.empty()) return grpc::InsecureChannelCredentials();
  return grpc::SslCredentials({Required(ReadWholeFile(secrets_dir + "/ca.crt"))});
}

std::shared_ptr<grpc::ServerCredentials> ServerCredentials(const std::string& secrets_dir) {
  if (secrets_dir.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs = {{Required(ReadWholeFile(secrets_dir + "/server.key")),
                                 Required(ReadWholeFile(secrets_dir + "/server.crt"))}};
  return grpc::SslServerCredentials(options);
}

class PeerProcess final : public Peer {
 public:
  explicit PeerProcess(const std::string& secrets_dir)
      : process_({"/proc/self/exe", kPeerFlag, secrets_dir}) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    stub_ = Bare::NewStub(grpc::CreateCustomChannel("127.0.0.1:" + process_.ReadLine(),
                                                    ClientCredentials(secrets_dir), arguments));
    socket_ = harness::ConnectToLoopback(std::stoi(process_.ReadLine()));
    echo_ = stub_->Echo(&echo_context_);
    small_.set_data(kSmallMessage);
  }

  void GrpcRoundTrip() override { Require(echo_->Write(small_) && echo_->Read(&small_), "echo"); }

  void GrpcOneWay(int64_t messages) override {
    Sink([&](grpc::ClientWriter<Blob>& writer) {
      for (int64_t i = 0; i < messages; ++i) writer.Write(small_);
    });
  }

  void GrpcUp(std::span<const std::byte> bytes) override {
    Sink([&](grpc::ClientWriter<Blob>& writer) { WriteBlobs(bytes, writer); });
  }

  void GrpcDown(std::span<std::byte> bytes) override {
    grpc::ClientContext context;
    Blob blob;
    blob.set_wanted_bytes(std::ssize(bytes));
    const auto reader = stub_->Source(&context, blob);
    for (; reader->Read(&blob); bytes = bytes.subspan(blob.data().size())) {
      std::memcpy(bytes.data(), blob.data().data(), blob.data().size());
    }
    Require(reader->Finish().ok() && bytes.empty(), "the bare download");
  }

  void TcpUp(std::span<const std::byte> bytes) override {
    std::byte answer[sizeof(int64_t)];
    Require(SendSize(std::ssize(bytes)) && wire::SendAll(socket_.get(), bytes) &&
                ReceiveAll(socket_.get(), answer),
            "the raw upload");
  }

  void TcpDown(std::span<std::byte> bytes) override {
    Require(SendSize(-std::ssize(bytes)) && ReceiveAll(socket_.get(), bytes), "the raw download");
  }

 private:
  void Sink(const std::function<void(grpc::ClientWriter<Blob>&)>& write) {
    grpc::ClientContext context;
    Blob reply;
    const auto writer = stub_->Sink(&context, &reply);
    write(*writer);
    Require(writer->WritesDone() && writer->Finish().ok(), "the bare upload");
  }

  bool SendSize(int64_t size) {
    return wire::SendAll(socket_.get(), std::as_bytes(std::span(&size, 1)));
  }

  harness::ChildProcess process_;
  std::unique_ptr<Bare::Stub> stub_;
  FileDescriptor socket_;
  grpc::ClientContext echo_context_;
  std::unique_ptr<grpc::ClientReaderWriter<Blob, Blob>> echo_;
  Blob small_;
};

}  // namespace

int RunPeer(const std::string& secrets_dir) {
  BareService service;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", ServerCredentials(secrets_dir), &port);
  const auto server = builder.RegisterService(&service).BuildAndStart();
  const harness::LoopbackListener listener;
  std::cout << port << '\n' << listener.port << '\n' << std::flush;
  ServeRawSocket(listener.Accept().get());
  return 0;
}

std::unique_ptr<Peer> Peer::Start(const std::string& secrets_dir) {
  return std::make_unique<PeerProcess>(secrets_dir);
}

}  // namespace tensord::bench
