// A daemon for each test, and the ways to reach it.
#pragma once

#include <tensord/tensord.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "server/rpc/service.h"
#include "tests/server/harness/child_process.h"
#include "tests/server/harness/memory_transport.h"
#include "tests/server/harness/programs.h"
#include "tests/server/harness/relay.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace tensord {

using harness::Eventually;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

inline constexpr int64_t kMiB = int64_t{1} << 20;

// For set-up that must work for the test to mean anything. Throwing fails the test and ends it.
template <typename R>
auto Must(R result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// Sets a variable for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { unsetenv(name_); }

 private:
  const char* name_;
};

// The first two run the real program. The last runs its service in this process.
enum class Link : uint8_t { kTcp, kUnix, kInMemory };
void PrintTo(Link link, std::ostream* out);

class DaemonTest : public testing::TestWithParam<Link> {
 protected:
  ~DaemonTest() override;

  // Only needed for flags: otherwise the first connection starts it.
  void Start(std::vector<std::string> flags = {});
  Client Connect(ClientOptions options = {});
  Result<Client> TryToConnect(ClientOptions options);
  // Has the daemon read its tenants file again, soon.
  void Reload();
  // The test's own client, on a link that never breaks.
  const Client& client();

  // These clients suffer from Cut and SetReachable. Not for Unix sockets.
  Client ConnectBreakably(ClientOptions options = {});
  void Cut();
  void SetReachable(bool reachable);

  int64_t MemoryUsed(size_t device = 0);

  ScratchFolder folder_;

 private:
  std::unique_ptr<harness::DaemonProcess> process_;
  std::unique_ptr<harness::Relay> relay_;
  std::unique_ptr<server::Service> service_;
  std::shared_ptr<harness::MemoryTransport> steady_;
  std::shared_ptr<harness::MemoryTransport> breakable_;
  std::optional<Client> client_;
};

#define ON_LINKS(suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), testing::PrintToStringParamName())

// An array in which neighbouring elements differ, and that differs with the seed.
Literal Pattern(const Shape& shape, uint64_t seed = 1);
inline Shape Bytes(int64_t count) { return {ElementType::kU8, {count}}; }

Tensor UploadInts(const Client& client, const std::vector<int32_t>& values,
                  const std::string& device = "");

template <typename T>
std::vector<T> ValuesOf(const Literal& literal) {
  const std::span<const T> values = Must(literal.values<T>());
  return {values.begin(), values.end()};
}

inline std::vector<int32_t> IntsOf(const Tensor& tensor) {
  return ValuesOf<int32_t>(Must(tensor.Download()));
}

// The only result of one execution.
inline Tensor RunOnce(const Executable& program, std::initializer_list<Argument> arguments) {
  return Must(program.Execute(arguments)).at(0);
}

}  // namespace tensord
