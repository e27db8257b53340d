// One client of the soak: random work whose answers are checked, and some bad requests.
#include <algorithm>
#include <cerrno>
#include <cstring>
#include <iostream>
#include <numeric>
#include <random>
#include <vector>

#include "bench/cases.h"
#include "tests/server/harness/programs.h"

namespace tensord::bench {
namespace {

// A cut in the handshake, a lease that ran out on a crowded machine, or a fault of SoakFaults.
struct SessionLost {
  Status cause;
};

// Of the faults, only those that the system causes may reach other tenants than the troublemaker.
bool IsSystemsRefusal(const Status& status) {
  return status.code() == StatusCode::kResourceExhausted &&
         (status.message().find("thread") != std::string::npos ||
          status.message().find(std::strerror(EMFILE)) != std::string::npos);
}

void Expect(const Status& status, StatusCode expected = StatusCode::kOk) {
  if (status.code() == expected) return;
  if (status.code() == StatusCode::kUnavailable ||
      status.code() == StatusCode::kFailedPrecondition || IsSystemsRefusal(status)) {
    throw SessionLost{status};
  }
  Require(false, "expected " + std::string(Name(expected)) + ", got " + status.ToString());
}

template <typename T>
T Got(Result<T> result) {
  Expect(result.status());
  return *std::move(result);
}

class SoakClient {
 public:
  SoakClient(Client client, std::mt19937& random) : client_(std::move(client)), random_(random) {}

  void DoSomething() {
    using Action = void (SoakClient::*)();
    constexpr Action kActions[] = {&SoakClient::Count,   &SoakClient::Count,
                                   &SoakClient::Publish, &SoakClient::Keep,
                                   &SoakClient::GiveUp,  &SoakClient::AskForTheImpossible};
    (this->*kActions[random_() % std::size(kActions)])();
  }

 private:
  // From one element to 4 MiB, each above the one before.
  std::vector<int32_t> SomeValues() {
    std::vector<int32_t> values(size_t{1} << (random_() % 6 * 4));
    std::iota(values.begin(), values.end(), static_cast<int32_t>(random_() % 1'000'000));
    return values;
  }

  Tensor Upload(const std::vector<int32_t>& values) {
    return Got(client_.Upload(Got(Literal::FromValues({std::ssize(values)}, values))));
  }

  static void Check(const Tensor& tensor, const std::vector<int32_t>& expected) {
    const Literal value = Got(tensor.Download());
    Require(std::ranges::equal(Got(value.values<int32_t>()), expected), "the answer is right");
  }

  void Count() {
    std::vector<int32_t> values = SomeValues();
    const Executable increment = Got(client_.Compile(harness::Increment(std::ssize(values))));
    const auto steps = static_cast<int32_t>(random_() % 20);
    Tensor x = Upload(values);
    for (int32_t i = 0; i < steps; ++i) x = Got(increment.Execute({Donate(x)}))[0];
    for (int32_t& value : values) value += steps;
    Check(x, values);
  }

  // Meanwhile it may have been spilled or saved.
  void Keep() {
    if (!kept_values_.empty()) Check(kept_, kept_values_);
    kept_values_ = SomeValues();
    kept_ = Upload(kept_values_);
    Expect(kept_.Wait());  // GiveUp would cancel it.
  }

  // The tenant's other clients replace the name too, so any run of numbers is right.
  void Publish() {
    Expect(client_.Publish("shared", {{"x", Upload(SomeValues())}}));
    const Literal value = Got(Got(client_.Lookup("shared")).at("x").Download());
    const std::span<const int32_t> values = Got(value.values<int32_t>());
    Require(std::ranges::adjacent_find(values, [](int32_t a, int32_t b) { return b != a + 1; }) ==
                values.end(),
            "a named tensor is whole");
  }

  void GiveUp() {
    const Tensor never = Got(Got(client_.Compile(harness::kEndlessLoop)).Execute({Upload({0})}))[0];
    Expect(never.Wait(CallOptions::Timeout(std::chrono::milliseconds(20))),
           StatusCode::kDeadlineExceeded);
  }

  void AskForTheImpossible() {
    Expect(client_.Compile("ENTRY nonsense {").status(), StatusCode::kInvalidArgument);
    Expect(client_.Lookup("absent").status(), StatusCode::kNotFound);
    const Executable terabyte =
        Got(client_.Compile("ENTRY e { ROOT i = s32[500000,500000] iota(), iota_dimension=0 }"));
    Expect(Got(terabyte.Execute({}))[0].Wait(), StatusCode::kResourceExhausted);
  }

  const Client client_;
  std::mt19937& random_;
  std::vector<int32_t> kept_values_;
  Tensor kept_;
};

}  // namespace

int RunSoakClient(const std::string& profile, unsigned seed, bool may_lose_session) {
  for (std::mt19937 random(seed);;) {
    bool had_session = false;
    try {
      SoakClient client(Got(Client::Connect({.address = profile})), random);
      for (had_session = true; random() % 50 != 0;) {
        client.DoSomething();
        std::cout << '.' << std::flush;
      }
    } catch (const SessionLost& lost) {
      if (may_lose_session || !had_session) continue;
      std::cerr << "soak client " << seed << ": " << lost.cause.ToString() << '\n';
      return 1;
    } catch (const std::runtime_error& failure) {
      std::cerr << "soak client " << seed << ": " << failure.what() << '\n';
      return 1;
    }
  }
}

}  // namespace tensord::bench
