// Takes up what an earlier daemon saved of one tenant.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <utility>

#include "server/session/mailbox.h"
#include "server/session/session.h"
#include "server/store/state_folder.h"

namespace tensord::server {

// It reads no tensor, and compiles no program: both happen when they are first used. Tensors that
// were shared are shared again. Not thread-safe.
class SessionRestorer {
 public:
  SessionRestorer(DaemonResources& daemon, TenantResources& tenant)
      : daemon_(daemon),
        tenant_(tenant),
        nobody_(std::make_shared<SessionHoldings>(kNoSession, tenant.devices)) {}

  void RestoreName(const Inheritance::Name& name);
  // Into a new session. A handle that cannot be restored gives the reason when it is used.
  void RestoreHandles(const Inheritance::Session& saved, Session& session, Mailbox& mailbox);
  // Carries out the requests that were open. Call it once, before the client's next request.
  static absl::Status Replay(state::Session& record, Session& session, Mailbox& mailbox);

 private:
  absl::StatusOr<StoredTensor> RestoreTensor(const state::Tensor& record,
                                             const RecordExtents& extents, backends::Device& device,
                                             const std::shared_ptr<SessionHoldings>& holder);
  absl::StatusOr<StoredTensor> RestoreTensor(const state::Tensor& record,
                                             const RecordExtents& extents, Session& session);
  absl::StatusOr<HandleTable::Entry> RestoreEntry(const state::Session::Handle& handle,
                                                  const RecordExtents& extents, Session& session);

  DaemonResources& daemon_;
  TenantResources& tenant_;
  const std::shared_ptr<SessionHoldings> nobody_;  // Owns what only names have.
  std::map<std::pair<const Extent*, const backends::Device*>, std::shared_ptr<Storage>> storages_;
};

}  // namespace tensord::server
