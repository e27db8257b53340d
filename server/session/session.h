// One client's tensors, programs and queued work, and the handlers of its requests.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <unordered_map>
#include <vector>

#include "proto/wire/protocol.h"
#include "server/session/call.h"
#include "server/session/daemon_resources.h"
#include "server/session/execute_task.h"
#include "server/session/handle_table.h"
#include "server/session/pending_writes.h"
#include "server/session/tenant_resources.h"
#include "server/session/transfers.h"

namespace tensord::server {

// What a session may learn of, and do to, other sessions. The caller must hold no lock.
class SessionDirectory {
 public:
  virtual ~SessionDirectory() = default;
  virtual void ListSessions(const TenantResources& asker, v1::ListSessionsReply& reply) = 0;
  virtual absl::Status Evict(const TenantResources& asker, uint64_t session) = 0;
};

// Thread-safe. A handler resolves the request's handles at once and queues the work, which keeps
// alive what it needs. So a release takes effect right after the work that was queued before it.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(DaemonResources& daemon, TenantResources& resources, SessionDirectory& directory,
          Reclaimer reclaimer);

  // Does not wait for the work, and may take the request's strings. An error means that the session
  // cannot go on: the request's own errors go to its reply and its results. With a `refusal`, the
  // request fails with that.
  absl::Status Handle(v1::Request& request, const std::shared_ptr<ReplySink>& sink,
                      const absl::Status& refusal = {});
  // Starts the work that was queued, maybe on this thread. Call it after handling some requests.
  void Kick();
  // While it is paused its steps get no time on any device, and keep all they hold.
  void SetPaused(bool paused);
  // Stops all work and frees all handles. Later requests give `reason`.
  void End(const absl::Status& reason);

  // For a request that does not come from the session's stream.
  uint64_t NewRequestId() { return next_request_id_++; }
  Transfers& transfers() { return *transfers_; }
  TenantResources& resources() { return resources_; }
  // Whether a step is queued or running. One that cannot be interrupted outlasts End.
  bool HasWork();
  // All that it has taken, even if a name or another session now shares it.
  Amounts CountHoldings();
  // Fills in what it holds and runs.
  void Summarize(v1::ListSessionsReply::Session& summary);

 private:
  using BufferPtr = std::shared_ptr<Buffer>;

  // For a request that adds work. Runs without the lock, and may wait for an absent client.
  void MakeRoomFor(const v1::Request& request, int64_t new_handles);

  // These, and all below, run under the lock unless they say otherwise.
  // False if the request would be refused however much room were made. They change nothing.
  bool PassesQuickChecks(const v1::Request& request, int64_t new_handles) const;
  bool CanExecute(const v1::ExecuteRequest& request) const;
  absl::Status DispatchUnlessOutOfMemory(v1::Request& request, const CallPtr& call);
  absl::Status Dispatch(v1::Request& request, const CallPtr& call);
  void Track(const CallPtr& call);
  absl::StatusOr<Quota::Ticket> TakeTicket(Quota& quota, int64_t amount = 1);
  // In the queue of the request that is being handled.
  WorkQueue& QueueOf(backends::Device& device);
  // Calls back with the value as it is at this point in the order of requests.
  void Observe(const BufferPtr& buffer, Buffer::Callback callback);
  // Runs `job` on a pool's thread, without the lock. Cancelling the call stops its token.
  void RunInBackground(JobThreads& pool, const CallPtr& call,
                       std::function<void(std::stop_token)> job);
  // Take the lock. They give daemon-picked handles, and belong in an Answer's `finish`.
  absl::StatusOr<uint64_t> Adopt(HandleTable::Entry entry);
  absl::Status Describe(uint64_t chosen_handle, const BufferPtr& buffer, v1::TensorInfo& info);

  // session.cc
  absl::Status ListDevices(const v1::ListDevicesRequest& request, const CallPtr& call);
  absl::Status Release(const v1::ReleaseRequest& request, const CallPtr& call);
  absl::Status Wait(const v1::WaitRequest& request, const CallPtr& call);
  absl::Status Synchronize(const CallPtr& call);
  absl::Status Cancel(const v1::CancelRequest& request, const CallPtr& call);
  void CancelAll(const absl::Status& reason);

  // session_programs.cc
  absl::Status Compile(v1::CompileRequest& request, const CallPtr& call);
  absl::Status Execute(const v1::ExecuteRequest& request, const CallPtr& call);
  absl::Status ReportProgress(const v1::ProgressRequest& request, const CallPtr& call);
  absl::Status ServeExchange(v1::ExchangeRequest& request, const CallPtr& call);
  absl::StatusOr<std::vector<ExecutionArgument>> FindArguments(const v1::ExecuteRequest& request,
                                                               const LoadedProgram& program,
                                                               const CallPtr& call);
  std::function<void(const absl::Status&)> ExecuteReplier(const v1::ExecuteRequest& request,
                                                          const ExecutionSpec& spec,
                                                          backends::Device& device,
                                                          const CallPtr& call,
                                                          HandleTable::Room room);
  // Gives the serial number of the execution's task.
  uint64_t Enqueue(backends::Device& device, ExecutionSpec spec);
  // `buffer`, or a queued copy of it whose elements lie as `shape` has them.
  BufferPtr InLayout(const BufferPtr& buffer, const Shape& shape, const CallPtr& call);

  // session_transfers.cc
  absl::Status Upload(v1::UploadRequest& request, const CallPtr& call);
  absl::Status Download(const v1::DownloadRequest& request, const CallPtr& call);
  absl::Status Copy(const v1::CopyRequest& request, const CallPtr& call);
  std::shared_ptr<MemoryPromise> Reserve(backends::Device& device, int64_t bytes,
                                         const CallPtr& call);
  // Binds a tensor that is filled from outside the queues, and answers `call` when it is set.
  void ExpectFilling(uint64_t chosen_handle, const BufferPtr& buffer, const CallPtr& call,
                     v1::TensorInfo& (*field)(v1::Reply&));

  // session_names.cc
  absl::Status Publish(const v1::PublishRequest& request, const CallPtr& call);
  absl::Status Lookup(const v1::LookupRequest& request, const CallPtr& call);
  absl::Status ListPublished(const CallPtr& call);
  absl::Status Unpublish(const v1::UnpublishRequest& request, const CallPtr& call);
  absl::Status LoadWeights(const v1::LoadWeightsRequest& request, const CallPtr& call);
  // Notes that the session has memory that a name has too. Needs no lock.
  void NoteShared(const StoredTensors& tensors);
  // Takes the lock.
  absl::Status AdoptAll(const StoredTensors& tensors,
                        google::protobuf::Map<std::string, v1::TensorInfo>& out);

  // session_admin.cc
  absl::Status ListSessions(const CallPtr& call);
  absl::Status Evict(const v1::EvictRequest& request, const CallPtr& call);

  DaemonResources& daemon_;
  TenantResources& resources_;
  SessionDirectory& directory_;
  const Reclaimer reclaimer_;
  const std::shared_ptr<Transfers> transfers_;
  std::atomic<uint64_t> next_request_id_ = wire::kFirstDaemonHandle;
  std::stop_source lifetime_;

  std::mutex mutex_;
  absl::Status end_reason_;
  HandleTable handles_;
  // By device and Request.queue.
  std::map<std::pair<backends::Device*, uint32_t>, std::shared_ptr<WorkQueue>> queues_;
  std::map<uint32_t, std::shared_ptr<PendingWrites>> pending_writes_;
  std::map<const Executor*, std::shared_ptr<Share>> shares_;
  bool paused_ = false;
  uint32_t queue_number_ = 0;
  uint64_t last_stream_request_ = 0;
  // Calls that can be cancelled. Those that have ended are swept out now and then.
  std::unordered_map<uint64_t, std::weak_ptr<Call>> calls_;
  size_t sweep_calls_at_ = 0;
  // By device and text.
  std::map<std::string, std::shared_ptr<ProgramPromise>> relayout_programs_;
};

// All but the handle.
void DescribeTensor(const Shape& shape, const backends::Device& device, v1::TensorInfo& info);

// Answers `call` once the device has finished the work that has been issued so far.
void ReplyWhenComputed(backends::Device& device, Call& call, Answer::Finish finish);

}  // namespace tensord::server
