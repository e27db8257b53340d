// A client in a process of its own: guest_client ADDRESS BEHAVIOUR. It prints "ready" once it holds
// a tensor, and then:
//   hold    sleeps until it is killed
//   upload  uploads until it is killed
//   exit    calls exit in the middle of a transfer, with static handles
//   fork    prints what a forked child is told, and then what the parent is
//   parent  sleeps until it is killed; its child prints "forked", and lives until its input ends
//   reuse   disconnects, opens sockets of its own, and prints how many a forked child has lost
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <tensord/tensord.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <string>
#include <vector>

namespace {

void Say(const std::string& line) { std::cout << line << '\n' << std::flush; }

template <typename T>
T OrFail(tensord::Result<T> result) {
  if (result.ok()) return *std::move(result);
  Say(result.status().ToString());
  std::exit(1);
}

void Fork(const tensord::ClientOptions& options, tensord::Tensor& tensor) {
  if (fork() == 0) {
    Say(tensor.Download().status().ToString());
    Say(tensord::Client::Connect(options).status().ToString());
    tensor = {};
    std::exit(0);
  }
  int status = -1;
  wait(&status);
  Say("child " + std::to_string(status) + ", parent " + tensor.Download().status().ToString());
}

void ForkAndSleep() {
  if (fork() == 0) {
    Say("forked");
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
    _exit(0);
  }
  pause();
}

void ForkWithOtherSockets(const tensord::Client& client) {
  client.Close();
  std::vector<int> sockets(64);
  for (int& made : sockets) made = socket(AF_UNIX, SOCK_STREAM, 0);
  if (fork() == 0) {
    const auto is_lost = [](int descriptor) {
      struct stat file{};
      return fstat(descriptor, &file) != 0 || !S_ISSOCK(file.st_mode);
    };
    Say("lost " + std::to_string(std::ranges::count_if(sockets, is_lost)));
    _exit(0);
  }
  wait(nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const tensord::ClientOptions options{.address = argv[1], .device = "cpu:0"};
  const std::string behaviour = argv[2];
  static const tensord::Client client = OrFail(tensord::Client::Connect(options));
  const auto data = OrFail(tensord::Literal::Zeros({tensord::ElementType::kU8, {8 << 20}}));
  static tensord::Tensor tensor = OrFail(client.Upload({data.shape(), data.bytes()}));
  Say("ready");
  if (behaviour == "hold") pause();
  while (behaviour == "upload") tensor = OrFail(client.Upload({data.shape(), data.bytes()}));
  if (behaviour == "fork") Fork(options, tensor);
  if (behaviour == "parent") ForkAndSleep();
  if (behaviour == "reuse") ForkWithOtherSockets(client);
  if (behaviour == "exit") {
    tensor = OrFail(client.Upload(data));
    std::exit(0);
  }
  return 0;
}
