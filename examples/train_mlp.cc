// Trains a small network to fit a wave. The data and the weights are uploaded once; each step's
// weights take over the memory of the previous ones, and only the loss ever comes back.
//
// It finds the daemon through TENSORD_ADDRESS; `local` starts a private one.
#include <tensord/tensord.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <utility>
#include <vector>

namespace {

using tensord::Donate;
using tensord::Tensor;

constexpr int64_t kSamples = 256;
constexpr int64_t kHidden = 64;
constexpr int kSteps = 2000;
constexpr int kStepsPerReport = 200;

// One step of gradient descent on the mean squared error of tanh(x w1 + b1) w2.
constexpr char kTrainingStep[] = R"(
HloModule training_step, input_output_alias={ {0}: (0, {}), {1}: (1, {}), {2}: (2, {}) }

sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}

ENTRY main {
  w1 = f32[2,64] parameter(0)
  b1 = f32[64] parameter(1)
  w2 = f32[64] parameter(2)
  x = f32[256,2] parameter(3)
  y = f32[256] parameter(4)
  zero = f32[] constant(0)

  product = f32[256,64] dot(x, w1), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  bias = f32[256,64] broadcast(b1), dimensions={1}
  input = f32[256,64] add(product, bias)
  hidden = f32[256,64] tanh(input)
  prediction = f32[256] dot(hidden, w2), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  error = f32[256] subtract(prediction, y)
  squared = f32[256] multiply(error, error)
  total = f32[] reduce(squared, zero), dimensions={0}, to_apply=sum
  samples = f32[] constant(256)
  loss = f32[] divide(total, samples)

  rate = f32[] constant(0.0002)
  rates = f32[256] broadcast(rate), dimensions={}
  d_prediction = f32[256] multiply(error, rates)
  d_w2 = f32[64] dot(d_prediction, hidden), lhs_contracting_dims={0}, rhs_contracting_dims={0}
  d_hidden = f32[256,64] dot(d_prediction, w2)
  hidden_squared = f32[256,64] multiply(hidden, hidden)
  saturated = f32[256,64] multiply(d_hidden, hidden_squared)
  d_input = f32[256,64] subtract(d_hidden, saturated)
  d_b1 = f32[64] reduce(d_input, zero), dimensions={0}, to_apply=sum
  d_w1 = f32[2,64] dot(x, d_input), lhs_contracting_dims={0}, rhs_contracting_dims={0}

  next_w1 = f32[2,64] subtract(w1, d_w1)
  next_b1 = f32[64] subtract(b1, d_b1)
  next_w2 = f32[64] subtract(w2, d_w2)
  ROOT next = (f32[2,64], f32[64], f32[64], f32[]) tuple(next_w1, next_b1, next_w2, loss)
})";

template <typename T>
T OrExit(tensord::Result<T> result) {
  if (result.ok()) return *std::move(result);
  std::fprintf(stderr, "train_mlp: %s\n", result.status().ToString().c_str());
  std::exit(1);
}

std::vector<float> Uniform(int64_t count, float bound, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution(-bound, bound)(random);
  return values;
}

}  // namespace

int main() {
  const tensord::Client client = OrExit(tensord::Client::Connect());
  const tensord::Executable step = OrExit(client.Compile(kTrainingStep));
  for (const tensord::DeviceInfo& device : client.devices()) {
    if (device.name != step.device()) continue;
    std::printf("Training on %s (%s) at %s\n", device.name.c_str(), device.model.c_str(),
                device.server.c_str());
  }

  const auto upload = [&](tensord::Dims dims, const std::vector<float>& values) {
    return OrExit(client.Upload(OrExit(tensord::Literal::FromValues(std::move(dims), values))));
  };
  std::mt19937 random(1);
  const std::vector<float> points = Uniform(kSamples * 2, 1, random);
  std::vector<float> heights(kSamples);
  for (int64_t i = 0; i < kSamples; ++i) {
    heights[i] = std::sin(3 * points[2 * i]) * std::cos(2 * points[2 * i + 1]);
  }
  const Tensor x = upload({kSamples, 2}, points);
  const Tensor y = upload({kSamples}, heights);
  // The weights, and after each step its loss too.
  std::vector<Tensor> state = {upload({2, kHidden}, Uniform(2 * kHidden, 3, random)),
                               upload({kHidden}, Uniform(kHidden, 2, random)),
                               upload({kHidden}, Uniform(kHidden, 0.1F, random))};

  std::vector<float> losses;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 1; i <= kSteps; ++i) {
    // This only queues the step. Reading the loss is what waits.
    state = OrExit(step.Execute({Donate(state[0]), Donate(state[1]), Donate(state[2]), x, y}));
    if (i != 1 && i % kStepsPerReport != 0) continue;
    const tensord::Literal loss = OrExit(state[3].Download());
    losses.push_back(OrExit(loss.values<float>())[0]);
    std::printf("step %4d  loss %.5f\n", i, losses.back());
  }
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  std::printf("%.1f microseconds per step\n", time.count() / kSteps);

  if (losses.back() < losses.front() / 20) return 0;
  std::fprintf(stderr, "train_mlp: the loss did not fall to a twentieth\n");
  return 1;
}
