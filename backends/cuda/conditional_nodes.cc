#include "backends/cuda/conditional_nodes.h"

#include <cuda.h>

#if CUDA_VERSION >= 13000

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <utility>
#include <vector>

#include "backends/runtime/shared_library.h"
#include "core/base/status_macros.h"

namespace tensord::backends {
namespace {

constexpr int kLeastCudaForSwitches = 12080;

// One thread runs it. `kind` is a Decision::Kind, and `state` a DecisionState. The driver itself
// provides the function that sets a condition.
constexpr char kDecidingKernel[] = R"(
.version 7.1
.target sm_70
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 condition, .param .b32 value);
.visible .global .align 8 .b8 state[<bytes>];
.visible .entry decide(.param .u32 kind, .param .u64 condition, .param .u64 address,
                       .param .u64 limit, .param .u64 depth, .param .u64 number) {
  .reg .pred %p, %goes_on, %stops;
  .reg .u32 %kind, %value, %last;
  .reg .u64 %address, %limit, %number, %now, %deadline, %stopped_at, %counter, %passes, %x;

  ld.param.u32 %kind, [kind];
  ld.param.u64 %address, [address];
  ld.param.u64 %limit, [limit];
  mov.u64 %now, %globaltimer;
  setp.ne.u32 %p, %kind, 0;
  @%p bra not_start;
  add.u64 %deadline, %now, <budget>;
  st.global.u64 [state], %deadline;
  st.global.u64 [state+8], 0;
  st.global.u64 [state+16], %limit;
  ret;
not_start:
  setp.ne.u32 %p, %kind, 2;
  @%p bra not_branch;
  ld.global.u32 %value, [%address];
  cvt.u32.u64 %last, %limit;
  min.u32 %value, %value, %last;
  bra set;
not_branch:
  ld.global.u64 %deadline, [state];
  ld.global.u64 %stopped_at, [state+8];
  ld.param.u64 %x, [depth];
  mov.u64 %counter, state;
  mad.lo.u64 %counter, %x, 8, %counter;
  ld.global.u64 %passes, [%counter+16];
  setp.eq.u32 %p, %kind, 4;
  selp.u64 %passes, 0, %passes, %p;
  setp.lt.s64 %goes_on, %passes, %limit;
  setp.eq.u32 %p, %kind, 3;
  @%p ld.global.u8 %value, [%address];
  @%p setp.ne.u32 %goes_on, %value, 0;
  // A guard's one block is number 0, and a loop ends at 0.
  setp.ne.u64 %stops, %stopped_at, 0;
  selp.u32 %value, 1, 0, %stops;
  setp.eq.u32 %p, %kind, 1;
  @%p bra set;
  mov.u32 %value, 0;
  @%stops bra set;
  ld.param.u64 %number, [number];
  setp.ne.and.u64 %stops, %number, 0, %goes_on;
  setp.gt.and.u64 %stops, %now, %deadline, %stops;
  @%stops st.global.u64 [state+8], %number;
  xor.pred %goes_on, %goes_on, %stops;
  selp.u32 %value, 1, 0, %goes_on;
  cvt.u64.u32 %x, %value;
  add.u64 %passes, %passes, %x;
  st.global.u64 [%counter+16], %passes;
set:
  ld.param.u64 %x, [condition];
  {
    .param .b64 first;
    .param .b32 second;
    st.param.b64 [first], %x;
    st.param.b32 [second], %value;
    call.uni cudaGraphSetConditional, (first, second);
  }
  ret;
}
)";

struct GraphApi {
  static absl::Status Check(const char* call, CUresult result) {
    if (result == CUDA_SUCCESS) return absl::OkStatus();
    return absl::InternalError(absl::StrCat(call, " failed with code ", static_cast<int>(result)));
  }

  SharedLibrary library;
  TD_LIBRARY_FUNCTION(cuCtxGetCurrent);
  TD_LIBRARY_FUNCTION(cuGraphAddNode);
  TD_LIBRARY_FUNCTION(cuGraphConditionalHandleCreate);
  TD_LIBRARY_FUNCTION(cuGraphCreate);
  TD_LIBRARY_FUNCTION(cuGraphDestroy);
  TD_LIBRARY_FUNCTION(cuGraphExecDestroy);
  TD_LIBRARY_FUNCTION(cuGraphInstantiateWithFlags);
  TD_LIBRARY_FUNCTION(cuStreamBeginCaptureToGraph);
  TD_LIBRARY_FUNCTION(cuStreamEndCapture);
  TD_LIBRARY_FUNCTION(cuStreamGetCaptureInfo);
};

#define TD_GRAPH(function, ...) GraphApi::Check(#function, api_.function(__VA_ARGS__))

class ConditionalGraph final : public DecidingGraph {
 public:
  ConditionalGraph(const GraphApi& api, CudaDriver& driver, CUcontext context, CUgraph whole)
      : api_(api), driver_(driver), context_(context), blocks_{{whole}} {}
  ConditionalGraph(const ConditionalGraph&) = delete;
  ConditionalGraph& operator=(const ConditionalGraph&) = delete;
  ~ConditionalGraph() override {
    // NVIDIA does not say whether a capture that fails leaves its graph alive.
    if (!has_failed_capture_) api_.cuGraphDestroy(blocks_[0].graph);
  }

  absl::Status Record(int block, Stream stream, absl::FunctionRef<absl::Status()> issue) override {
    auto& [graph, last] = blocks_[block];
    auto* native = reinterpret_cast<CUstream>(stream);
    TD_RETURN_IF_ERROR(TD_GRAPH(cuStreamBeginCaptureToGraph, native, graph, last.data(), nullptr,
                                last.size(), CU_STREAM_CAPTURE_MODE_RELAXED));
    absl::Status status = issue();
    CUstreamCaptureStatus capturing = {};
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    status.Update(TD_GRAPH(cuStreamGetCaptureInfo, native, &capturing, nullptr, nullptr, &nodes,
                           &edges, &count));
    if (status.ok()) last.assign(nodes, nodes + count);
    CUgraph same = nullptr;
    status.Update(TD_GRAPH(cuStreamEndCapture, native, &same));
    has_failed_capture_ |= same == nullptr;
    return status;
  }

  absl::StatusOr<uint64_t> NewCondition(int block) override {
    CUgraphConditionalHandle condition = 0;
    TD_RETURN_IF_ERROR(
        TD_GRAPH(cuGraphConditionalHandleCreate, &condition, blocks_[block].graph, context_, 0, 0));
    return condition;
  }

  absl::StatusOr<int> AddLoop(int block, uint64_t condition) override {
    return AddNode(block, {.handle = condition, .type = CU_GRAPH_COND_TYPE_WHILE, .size = 1});
  }

  absl::StatusOr<int> AddChoice(int block, uint64_t condition, int count) override {
    return AddNode(block, {.handle = condition,
                           .type = CU_GRAPH_COND_TYPE_SWITCH,
                           .size = static_cast<unsigned>(count)});
  }

  absl::StatusOr<Owned<OpaqueGraph>> Finish() override {
    CUgraphExec executable = nullptr;
    TD_RETURN_IF_ERROR(TD_GRAPH(cuGraphInstantiateWithFlags, &executable, blocks_[0].graph, 0));
    return Owned<OpaqueGraph>(reinterpret_cast<OpaqueGraph*>(executable),
                              [&api = api_, &driver = driver_](OpaqueGraph* owned) {
                                driver.MakeCurrent();
                                api.cuGraphExecDestroy(reinterpret_cast<CUgraphExec>(owned));
                              });
  }

 private:
  struct Block {
    CUgraph graph = nullptr;
    std::vector<CUgraphNode> last;  // What comes next waits for these.
  };

  absl::StatusOr<int> AddNode(int block, const CUDA_CONDITIONAL_NODE_PARAMS& conditional) {
    CUgraphNodeParams parameters = {};
    parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    parameters.conditional = conditional;
    parameters.conditional.ctx = context_;
    auto& [graph, last] = blocks_[block];
    CUgraphNode node = nullptr;
    TD_RETURN_IF_ERROR(
        TD_GRAPH(cuGraphAddNode, &node, graph, last.data(), nullptr, last.size(), &parameters));
    last = {node};
    const auto first = static_cast<int>(blocks_.size());
    for (unsigned i = 0; i < conditional.size; ++i) {
      blocks_.push_back({parameters.conditional.phGraph_out[i]});
    }
    return first;
  }

  const GraphApi& api_;
  CudaDriver& driver_;
  CUcontext context_;
  std::vector<Block> blocks_;
  bool has_failed_capture_ = false;
};

class ConditionalNodes final : public DecidingGraphs {
 public:
  ConditionalNodes(const SharedLibrary& library, CudaDriver& driver)
      : api_{library}, driver_(driver) {}

  absl::Status Load() {
    TD_RETURN_IF_ERROR(api_.library.status());
    const std::string text = absl::StrReplaceAll(
        kDecidingKernel, {{"<bytes>", absl::StrCat(sizeof(DecisionState))},
                          {"<budget>", absl::StrCat(static_cast<int64_t>(kPartNanoseconds))}});
    TD_ASSIGN_OR_RETURN(module_, driver_.LoadModule(text));
    TD_ASSIGN_OR_RETURN(decide_, driver_.FindFunction(module_.get(), "decide"));
    TD_ASSIGN_OR_RETURN(state_, driver_.FindVariable(module_.get(), "state"));
    return TD_GRAPH(cuCtxGetCurrent, &context_);
  }

  absl::StatusOr<std::unique_ptr<DecidingGraph>> NewGraph() override {
    driver_.MakeCurrent();
    CUgraph graph = nullptr;
    TD_RETURN_IF_ERROR(TD_GRAPH(cuGraphCreate, &graph, 0));
    return std::make_unique<ConditionalGraph>(api_, driver_, context_, graph);
  }

  absl::Status Decide(const Decision& decision, Stream stream) override {
    auto [kind, condition, address, limit, depth, number] = decision;
    auto wide_kind = static_cast<uint32_t>(kind);
    void* arguments[] = {&wide_kind, &condition, static_cast<void*>(&address),
                         &limit,     &depth,     &number};
    return driver_.Launch(decide_, {}, arguments, stream);
  }

  const std::byte* state() const override { return state_.data(); }

 private:
  const GraphApi api_;
  CudaDriver& driver_;
  CUcontext context_ = nullptr;
  Owned<OpaqueModule> module_;
  OpaqueFunction* decide_ = nullptr;
  std::span<std::byte> state_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DecidingGraphs>> OpenConditionalNodes(CudaDriver& driver,
                                                                     const CudaProperties& gpu) {
  if (gpu.driver_version < kLeastCudaForSwitches) {
    return absl::FailedPreconditionError("the driver is older than CUDA 12.8");
  }
  TD_ASSIGN_OR_RETURN(const SharedLibrary library, SharedLibrary::Open({"libcuda.so.1"}));
  auto nodes = std::make_unique<ConditionalNodes>(library, driver);
  TD_RETURN_IF_ERROR(nodes->Load());
  return nodes;
}

}  // namespace tensord::backends

#else

absl::StatusOr<std::unique_ptr<tensord::backends::DecidingGraphs>>
tensord::backends::OpenConditionalNodes(CudaDriver& /*driver*/, const CudaProperties& /*gpu*/) {
  return absl::FailedPreconditionError("this daemon was built with a header from before CUDA 13");
}

#endif
