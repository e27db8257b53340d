#include "tests/client/fixture.h"

#include <algorithm>
#include <csignal>
#include <cstring>

#include "client/graph/location.h"
#include "client/remote/cluster.h"
#include "server/daemon/flags.h"

// c-ares 1.18 leaks the name "localhost" when gRPC resolves it.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:libcares.so"; }

namespace tensord {
namespace {

Result<Client> ConnectInMemory(const ClientOptions& options,
                               const std::shared_ptr<harness::MemoryTransport>& transport) {
  auto cluster = client::Cluster::Connect(options, transport, {});
  if (!cluster.ok()) return FromAbsl(cluster.status());
  graph::NoteNewClient(*cluster);
  return client::Access::MakeClient(*std::move(cluster));
}

}  // namespace

void PrintTo(Link link, std::ostream* out) {
  constexpr const char* kNames[] = {"Tcp", "Unix", "InMemory"};
  *out << kNames[static_cast<int>(link)];
}

DaemonTest::~DaemonTest() {
  client_.reset();
  if (process_ != nullptr) {
    EXPECT_EQ(process_->process().Finish(SIGINT), 0);
  }
  if (service_ == nullptr) return;
  steady_->Stop();
  breakable_->Stop();
}

void DaemonTest::Start(std::vector<std::string> flags) {
  // One compute thread: tests run side by side, and ThreadSanitizer cannot see into OpenMP.
  flags.insert(flags.end(), {"--backends", "cpu,null", "--cpu-threads", "1"});
  // Many tests wait for a disconnected session to give way.
  if (std::ranges::count(flags, "--reconnect-time") == 0) {
    flags.insert(flags.end(), {"--reconnect-time", "100ms"});
  }
  if (GetParam() != Link::kInMemory) {
    const std::string address =
        GetParam() == Link::kTcp ? "127.0.0.1:0" : "unix:" + folder_.PathOf("socket");
    process_ = Must(harness::DaemonProcess::Start(flags, {address}));
    if (GetParam() == Link::kTcp) relay_ = std::make_unique<harness::Relay>(process_->address());
    return;
  }
  flags.insert(flags.begin(), "tensord");
  std::vector<char*> words;
  for (std::string& flag : flags) words.push_back(flag.data());
  auto options = std::get<server::DaemonOptions>(
      server::ParseFlags(static_cast<int>(words.size()), words.data()));
  options.service.compile.worker_program = BuiltProgram("tensord");
  server::SetLogLevel(server::LogLevel::kWarning);
  service_ = Must(server::Service::Create(options.service));
  steady_ = std::make_shared<harness::MemoryTransport>(*service_);
  breakable_ = std::make_shared<harness::MemoryTransport>(*service_);
}

Client DaemonTest::Connect(ClientOptions options) { return Must(TryToConnect(std::move(options))); }

Result<Client> DaemonTest::TryToConnect(ClientOptions options) {
  if (process_ == nullptr && service_ == nullptr) Start();
  options.address = process_ ? process_->address() : "localhost:1";
  options.device = "cpu:0";
  return process_ ? Client::Connect(options) : ConnectInMemory(options, steady_);
}

void DaemonTest::Reload() {
  if (process_ == nullptr) return service_->ReloadTenants().IgnoreError();
  kill(process_->process().pid(), SIGHUP);
}

const Client& DaemonTest::client() {
  if (!client_) client_ = Connect();
  return *client_;
}

Client DaemonTest::ConnectBreakably(ClientOptions options) {
  if (process_ == nullptr && service_ == nullptr) Start();
  options.address = relay_ ? relay_->address() : "localhost:2";
  options.device = "cpu:0";
  return Must(relay_ ? Client::Connect(options) : ConnectInMemory(options, breakable_));
}

void DaemonTest::Cut() { relay_ ? relay_->Cut() : breakable_->Cut(); }

void DaemonTest::SetReachable(bool reachable) {
  relay_ ? relay_->SetReachable(reachable) : breakable_->SetReachable(reachable);
}

int64_t DaemonTest::MemoryUsed(size_t device) {
  return Must(client().ListDevices()).at(device).memory_used_bytes;
}

Literal Pattern(const Shape& shape, uint64_t seed) {
  Literal literal = Must(Literal::Uninitialized(shape));
  const std::span<std::byte> bytes = literal.mutable_bytes();
  std::byte* const data = bytes.data();
  const size_t size = bytes.size();
  for (size_t offset = 0; offset < size; offset += sizeof(seed)) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    // Clearing one bit of each exponent keeps floats finite.
    const uint64_t word = (seed ^ (seed >> 32U)) & 0xBFFFFFFFBFFFFFFFU;
    std::memcpy(data + offset, &word, size - offset < sizeof(word) ? size - offset : sizeof(word));
  }
  if (shape.element_type() == ElementType::kPred) std::ranges::fill(bytes, std::byte{1});
  return literal;
}

Tensor UploadInts(const Client& client, const std::vector<int32_t>& values,
                  const std::string& device) {
  return Must(client.Upload(Must(Literal::FromValues({std::ssize(values)}, values)), device));
}

}  // namespace tensord
