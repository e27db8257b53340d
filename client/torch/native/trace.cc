#include "client/torch/native/trace.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "client/torch/native/session.h"

namespace tensord::pytorch {
namespace {

constexpr size_t kMostPrograms = 512;
// A trace keeps its leaves on the device, such as the batches of a loop that reads nothing.
constexpr int64_t kMostUploadedBytes = int64_t{512} << 20;
// Whether a small argument is dropped in time varies, and should not make another program.
constexpr int64_t kLeastDonatedBytes = int64_t{16} << 10;
// A program that takes this much memory is waited for the first time that it runs, so that a lack
// of memory shows while the old values can still be put back.
constexpr int64_t kLeastWatchedBytes = int64_t{64} << 20;

std::atomic<int64_t> compiles = 0;

template <typename T>
Tensor UploadVector(const std::vector<T>& numbers, Dims dims, const std::string& device) {
  return Take(Session().Upload(Take(Literal::FromValues(std::move(dims), numbers)), device));
}

// What was written in place goes back to what it was, so that a script can try a smaller batch.
void GiveUp(Value& value, const c10::Error& error) {
  const ValuePtr earlier = value.replaces.lock();
  value.is_pending = false;
  if (earlier != nullptr && earlier->buffer && earlier->form == value.form) {
    value.buffer = earlier->buffer;
  } else {
    value.error = Status(StatusCode::kFailedPrecondition,
                         "the tensor was never computed, after this error: " + error.msg());
  }
}

}  // namespace

Trace& Trace::Of(int device) {
  static const auto* const traces = [] {
    auto all = std::make_unique<std::vector<std::unique_ptr<Trace>>>();
    for (int i = 0; i < std::ssize(Devices()); ++i) all->push_back(std::make_unique<Trace>(i));
    return all.release();
  }();
  if (device < 0 || device >= std::ssize(*traces)) DeviceAt(device);  // Throws.
  return *(*traces)[device];
}

int64_t Trace::compile_count() { return compiles; }

void Trace::BeginOp(const Fragment& fragment, std::span<const at::Tensor> operands) {
  const auto cuts = [&] {
    const std::lock_guard lock(mutex_);
    c10::SmallVector<uint64_t, 6> older;
    for (const at::Tensor& operand : operands) {
      if (const uint64_t id = CellOf(operand).id; id < first_new_cell_) older.push_back(id);
    }
    const bool has_come_round = cutter_.CutsBefore(fragment.id + 1, {older.data(), older.size()});
    if (has_come_round) overlap_.NoteRound();
    return !is_exporting_ && (has_come_round || uploaded_bytes_ > kMostUploadedBytes);
  };
  if (!cuts()) return;
  Flush();
  cuts();  // The op is the first of the next trace.
}

int32_t Trace::SlotOf(const ValuePtr& value) {
  if (value->trace == serial_) return value->slot;
  recording_.words.insert(recording_.words.end(), {Recording::kLeaf, value->form->id});
  leaves_.push_back(value);
  value->trace = serial_;
  return value->slot = slot_count_++;
}

void Trace::Append(const Fragment& fragment, const Values& operands, const StepNumbers& numbers,
                   const Values& results) {
  std::unique_lock lock(mutex_);
  const bool ends_piece =
      overlap_.CutsBefore(results.empty() ? 0 : results[0]->form->shape.byte_size());
  if ((churn_.CutsBefore(fragment.id) || ends_piece) && !is_exporting_) {
    lock.unlock();
    Flush();
    lock.lock();
  }
  for (const ValuePtr& operand : operands) Check(operand->error);
  for (const ValuePtr& operand : operands) SlotOf(operand);
  has_just_waited_ = false;
  recording_.words.push_back(fragment.id);
  for (const ValuePtr& operand : operands) recording_.words.push_back(operand->slot);
  std::ranges::copy(numbers.reals, std::back_inserter(recording_.reals));
  std::ranges::copy(numbers.integers, std::back_inserter(recording_.integers));
  std::ranges::copy(numbers.positions, std::back_inserter(recording_.positions));
  finds_faults_ |= !fragment.fault.empty();
  for (const ValuePtr& result : results) {
    result->is_pending = true;
    result->trace = serial_;
    result->slot = slot_count_++;
    pending_.push_back(result);
  }
}

void Trace::Flush() {
  std::unique_lock lock(mutex_);
  TORCH_CHECK(!is_exporting_,
              "a model that is being saved cannot read the values that it computes");
  const size_t values = pending_.size();
  const Ends ends = FindEnds();
  if (ends.results.empty() && !finds_faults_) return Reset();
  const int64_t earlier_compiles = compiles;
  const std::vector<ValuePtr> kept_leaves = leaves_;
  Program& program = Send(ends);
  const bool is_first_run = !std::exchange(program.has_run, true);
  int64_t bytes = is_first_run ? program.executable.info().scratch_bytes : 0;
  lock.unlock();
  if (compiles != earlier_compiles)
    Report("compiled a program of " + std::to_string(values) + " values");
  if (!is_first_run || ends.results.empty()) return;
  for (const ValuePtr& result : ends.results) bytes += result->form->shape.byte_size();
  if (bytes >= kLeastWatchedBytes) Watch(ends);
}

Trace::Program& Trace::Send(const Ends& ends) {
  try {
    Program& program = ProgramFor(ends);
    std::vector<Tensor> buffers = Run(program, ends);
    for (size_t i = 0; i < ends.results.size(); ++i) {
      ends.results[i]->buffer = std::move(buffers[i]);
      ends.results[i]->is_pending = false;
    }
    if (finds_faults_) fault_ = std::move(buffers.back());
    Reset();
    return program;
  } catch (const c10::Error& error) {
    for (const ValuePtr& result : ends.results) GiveUp(*result, error);
    Reset();
    throw;
  }
}

void Trace::Watch(const Ends& ends) {
  try {
    Await(BufferOf(*ends.results.front()).Ready());
  } catch (const c10::Error& error) {
    const std::lock_guard lock(mutex_);
    for (const ValuePtr& result : ends.results) GiveUp(*result, error);
    fault_.reset();
    for (auto& [key, program] : programs_) program.has_run = false;
    throw;
  }
}

void Trace::Reset() {
  ++serial_;
  first_new_cell_ = NextCellId();
  recording_.words.clear();
  recording_.reals.clear();
  recording_.integers.clear();
  recording_.positions.clear();
  slot_count_ = 0;
  leaves_.clear();
  pending_.clear();
  finds_faults_ = false;
  uploaded_bytes_ = 0;
  cutter_.Reset();
}

Trace::Ends Trace::FindEnds() const {
  Ends ends;
  std::multiset<int64_t> result_bytes;
  for (const std::weak_ptr<Value>& weak : pending_) {
    ValuePtr value = weak.lock();
    if (value == nullptr) continue;
    result_bytes.insert(value->form->shape.byte_size());
    ends.result_slots.push_back(value->slot);
    ends.results.push_back(std::move(value));
  }
  for (int64_t i = 0; i < std::ssize(leaves_); ++i) {
    const int64_t bytes = leaves_[i]->form->shape.byte_size();
    if (leaves_[i].use_count() > 1 || bytes < kLeastDonatedBytes) continue;
    if (result_bytes.extract(bytes)) ends.donated.push_back(i);
  }
  return ends;
}

Trace::Program& Trace::ProgramFor(const Ends& ends) {
  Key key;
  for (const std::vector<int32_t>* words : {&std::as_const(recording_).words, &ends.result_slots}) {
    key.Add({reinterpret_cast<const char*>(words->data()), words->size() * sizeof(int32_t)});
  }
  key.Add(c10::IntArrayRef(ends.donated));
  const std::vector<int64_t>& positions = recording_.positions;
  std::vector<bool> varying(positions.size());
  if (const auto found = programs_.find(key.bytes()); found != programs_.end()) {
    Program& known = found->second;
    known.last_use = serial_;
    varying = known.varying_positions;
    const bool has_varied = std::ranges::count(varying, true) > 0;
    for (size_t i = 0; i < positions.size(); ++i) {
      if (positions[i] != known.positions[i]) varying[i] = true;
    }
    if (varying == known.varying_positions) return known;
    if (has_varied) varying.assign(varying.size(), true);  // So there is no fourth compile.
  }

  ProgramLayout layout = {.leaf_parameters = std::vector<int32_t>(leaves_.size()),
                          .result_slots = ends.result_slots,
                          .varying_positions = varying,
                          .reports_faults = finds_faults_};
  std::iota(layout.leaf_parameters.begin(), layout.leaf_parameters.end(), 0);
  for (const ValuePtr& leaf : leaves_) layout.parameters.push_back(leaf->form->shape);
  Executable executable =
      Take(Session().Compile(ProgramText(recording_, layout), {.donated_parameters = ends.donated},
                             DeviceAt(device_).name));
  ++compiles;
  if (programs_.size() >= kMostPrograms) {
    programs_.erase(std::ranges::min_element(
        programs_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }
  return programs_[key.bytes()] = {std::move(executable), positions, std::move(varying), serial_};
}

std::vector<Tensor> Trace::Run(const Program& program, const Ends& ends) {
  const std::string& device = DeviceAt(device_).name;
  std::vector<Argument> arguments;
  auto donated = ends.donated.begin();
  for (int64_t i = 0; i < std::ssize(leaves_); ++i) {
    const bool is_donated = donated != ends.donated.end() && *donated == i;
    arguments.push_back(is_donated ? Donate(*leaves_[i]->buffer) : *leaves_[i]->buffer);
    donated += is_donated ? 1 : 0;
  }
  std::vector<int64_t>& integers = recording_.integers;
  for (size_t i = 0; i < recording_.positions.size(); ++i) {
    if (program.varying_positions[i]) integers.push_back(recording_.positions[i]);
  }
  const std::vector<double>& reals = recording_.reals;
  if (!reals.empty()) arguments.emplace_back(UploadVector(reals, {std::ssize(reals)}, device));
  if (!integers.empty())
    arguments.emplace_back(UploadVector(integers, {std::ssize(integers)}, device));
  if (finds_faults_)
    arguments.emplace_back(fault_ ? *fault_ : UploadVector<int32_t>({0}, {}, device));
  return Take(program.executable.Execute(arguments));
}

bool Trace::IsPending(const Value& value) {
  const std::lock_guard lock(mutex_);
  return value.is_pending;
}

Tensor Trace::BufferOf(const Value& value) {
  if (IsPending(value)) Flush();
  const std::lock_guard lock(mutex_);
  Check(value.error);
  return value.buffer.value();
}

void Trace::Upload(Value& value, const at::Tensor& data) {
  const std::lock_guard lock(mutex_);
  if (value.buffer) return;
  // The link's thread drops the owner. A tensor might need Python's lock for that.
  HostArray array = {.shape = value.form->shape,
                     .bytes = {static_cast<const std::byte*>(data.const_data_ptr()), data.nbytes()},
                     .owner = std::make_shared<c10::Storage>(data.storage())};
  value.buffer = Take(Session().Upload(std::move(array), DeviceAt(device_).name));
  uploaded_bytes_ += recording_.words.empty() ? 0 : value.form->shape.byte_size();
}

void Trace::AwaitAndCheck(const Event& event) {
  std::unique_lock lock(mutex_);
  const std::optional<Tensor> fault = fault_;
  const uint64_t serial = serial_;
  has_just_waited_ = recording_.words.empty();
  churn_.EndPass();
  overlap_.EndPass();
  lock.unlock();
  Report("waited for the device");
  if (!fault) return Await(event);
  const auto code = std::make_shared<int32_t>();
  const Event downloaded = fault->DownloadInto(std::as_writable_bytes(std::span(code.get(), 1)));
  downloaded.OnDone([code](const Status&) {});
  const auto forget = [&] {
    const std::lock_guard relock(mutex_);
    if (serial == serial_ || *code != 0) fault_.reset();
  };
  try {
    Await(event);
    Await(downloaded);
  } catch (const c10::Error&) {
    forget();
    throw;
  }
  forget();
  if (*code == 0) return;
  const Fragment& fragment = Fragment::At(*code - 1);
  C10_THROW_ERROR(IndexError, c10::str(fragment.name, ": ", fragment.fault,
                                       ". The op was recorded since the last read, and what has "
                                       "been computed from its result is wrong"));
}

void Trace::CheckBefore(const Event& event) {
  std::unique_lock lock(mutex_);
  if (!fault_) return;
  lock.unlock();
  AwaitAndCheck(event);
}

bool Trace::HasJustWaited() {
  const std::lock_guard lock(mutex_);
  return has_just_waited_ && !is_exporting_;
}

Event Trace::Marker() {
  Flush();
  const std::lock_guard lock(mutex_);
  if (!marker_program_) {
    marker_program_ = Take(
        Session().Compile("ENTRY marker { c = s32[] constant(0) }", {}, DeviceAt(device_).name));
  }
  return Take(marker_program_->Execute(std::span<const Tensor>())).front().Ready();
}

void Trace::BeginExport() {
  Flush();
  const std::lock_guard lock(mutex_);
  is_exporting_ = true;
}

std::string Trace::EndExport(std::vector<ValuePtr>& inputs, const std::vector<ValuePtr>& outputs) {
  const std::lock_guard lock(mutex_);
  is_exporting_ = false;
  ProgramLayout layout;
  for (const ValuePtr& output : outputs) layout.result_slots.push_back(SlotOf(output));
  for (const ValuePtr& leaf : leaves_) {
    layout.leaf_parameters.push_back(std::ranges::find(inputs, leaf) - inputs.begin());
    if (layout.leaf_parameters.back() == std::ssize(inputs)) inputs.push_back(leaf);
  }
  for (const ValuePtr& input : inputs) layout.parameters.push_back(input->form->shape);
  return ProgramText(recording_, layout);
}

}  // namespace tensord::pytorch
