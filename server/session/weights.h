// Loads safetensors files from the operator's weights folder.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>
#include <string>

#include "server/runtime/buffer.h"
#include "server/runtime/options.h"
#include "server/runtime/spiller.h"

namespace tensord::server {

// Blocks. Neither `file` nor a link on its way can lead outside the folder.
absl::StatusOr<StoredTensors> LoadWeights(const ServiceOptions& options, const std::string& file,
                                          Spiller& spiller, Reclaimer reclaimer,
                                          std::stop_token stop);

}  // namespace tensord::server
