// A pool's servers are replaced by others at new addresses, as Kubernetes replaces pods.
#include <dlfcn.h>
#include <netdb.h>

#include <atomic>
#include <cstring>

#include "tests/client/state/state_fixture.h"

namespace {

std::atomic<const char*> host_of_the_pool = nullptr;

}  // namespace

// Stands in for the name server, for the one name `pods.test`.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int getaddrinfo(const char* name, const char* service, const addrinfo* hints,
                           addrinfo** found) {
  if (name != nullptr && std::strcmp(name, "pods.test") == 0) {
    name = host_of_the_pool;
    if (name == nullptr) return EAI_NONAME;
  }
  return reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, "getaddrinfo"))(name, service,
                                                                                   hints, found);
}

namespace tensord {
namespace {

class PoolTest : public StateTest {
 protected:
  PoolTest() {
    address_ = "127.0.0.2:0";
    host_of_the_pool = "127.0.0.2";
  }

  std::string port() const { return address_.substr(address_.find(':')); }

  void Replace(int signal, const char* host) {
    Stop(signal);
    host_of_the_pool = nullptr;
    address_ = host + port();
    Start();
    host_of_the_pool = host;
  }
};

TEST_F(PoolTest, ASessionFollowsItsServerToANewAddress) {
  Start();
  const Client client = Connect("", "pool:pods.test" + port());
  const Tensor tensor = Hold(client, 5 << 20);
  for (const char* host : {"127.0.0.3", "127.0.0.4"}) {
    Replace(SIGTERM, host);
    EXPECT_TRUE(HasPattern(tensor));
    EXPECT_TRUE(HasPattern(Hold(client, 5 << 20, 2), 2));
  }
}

TEST_F(PoolTest, CallsFailWhenTheReplacementHasNotGotTheSession) {
  has_folder_ = false;
  Start();
  const Client client = Connect("", "pool:pods.test" + port());
  const Tensor tensor = Hold(client, 16);
  Replace(SIGKILL, "127.0.0.3");
  EXPECT_THAT(tensor.Download(),
              StatusIs(absl::StatusCode::kUnavailable, testing::HasSubstr("has exited")));
}

}  // namespace
}  // namespace tensord
