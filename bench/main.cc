// transport_bench: what the network costs, each line beside its baseline.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "bench/cases.h"
#include "bench/peer.h"

namespace tensord::bench {
namespace {

struct Case {
  const char* name;
  void (*run)(const Settings&);
};

constexpr Case kCases[] = {
    {"wait", ExecuteAndWait},
    {"queued", QueuedExecutions},
    {"tcp", BulkOverTcp},
    {"unix", BulkOverUnixSocket},
    {"steps", DependentSteps},
    {"tensors", ManyTensors},
    {"memory", MemoryToMoveATensor},
    {"cancel", Cancellation},
    {"tls-calls", CallsUnderTls},
    {"tls-bulk", BulkUnderTls},
    {"sharing", CallsBesideEndlessWork},
    {"neighbours", CallsBesideNeighbours},
    {"soak", Soak},
    {"soak-restarts", SoakWithRestarts},
};

int RunBenchmark(int argc, char** argv) {
  Settings settings;
  std::vector<std::string> chosen;
  for (const Case& known : kCases) chosen.emplace_back(known.name);
  CLI::App app("Measures calls and transfers beside their baselines, on daemons that it starts.");
  app.add_option("--device", settings.device,
                 "The device to use (default: the first GPU, or cpu:0)");
  app.add_option("--only", chosen, "The cases to run (default: all but the soaks)")
      ->delimiter(',')
      ->check(CLI::IsMember(std::vector(chosen)));
  std::erase_if(chosen, [](const std::string& name) { return name.starts_with("soak"); });
  app.add_option("--rounds", settings.rounds, "Samples of each time")->check(CLI::Range(1, 1000));
  app.add_option("--shrink", settings.shrink, "Divide sizes and counts by this")
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--connections", settings.transfer_connections, "For large tensors")
      ->check(CLI::Range(1, 64));
  try {
    app.parse(argc, argv);
    PrintHeading();
    for (const Case& known : kCases) {
      if (std::ranges::count(chosen, known.name) > 0) known.run(settings);
    }
  } catch (const CLI::ParseError& mistake) {
    return app.exit(mistake) == 0 ? 0 : 2;
  } catch (const std::runtime_error& failure) {
    std::cerr << "transport_bench: " << failure.what() << '\n';
    return 1;
  }
  return 0;
}

}  // namespace
}  // namespace tensord::bench

int main(int argc, char** argv) {
  if (argc == 3 && std::string(argv[1]) == tensord::bench::kPeerFlag) {
    return tensord::bench::RunPeer(argv[2]);
  }
  if (argc == 5 && std::string(argv[1]) == tensord::bench::kSoakClientFlag) {
    return tensord::bench::RunSoakClient(argv[2], std::stoul(argv[3]), std::stoi(argv[4]) != 0);
  }
  return tensord::bench::RunBenchmark(argc, argv);
}
