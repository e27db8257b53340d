// In a loop that reads a value at every pass, the device would idle while Python records, and
// Python while the device runs. So such a pass is sent in pieces.
#pragma once

#include <algorithm>
#include <cstdint>

namespace tensord::pytorch {

// It goes by counts, never by times, so that every pass is cut in the same places.
class Overlap {
 public:
  // Whether to cut before a step whose results have this size.
  bool CutsBefore(int64_t bytes) {
    bytes_ += bytes;
    ++steps_;
    return piece_ > 0 && steps_ % piece_ == 0 && steps_ / piece_ < pieces_;
  }

  // The loop has come round with no read, so it overlaps by itself.
  void NoteRound() { has_come_round_ = true; }

  void EndPass() {
    if (steps_ < kLeastPiece) return;  // Such as a second read in one pass.
    const int64_t pieces = std::min({bytes_ / kLeastPieceBytes, steps_ / kLeastPiece, kMostPieces});
    if (has_come_round_ || pieces < 2 || bytes_ / steps_ > kMostStepBytes) {
      piece_ = 0;
    } else if (const int64_t wanted = steps_ / pieces; wanted > 2 * piece_ || 2 * wanted < piece_) {
      piece_ = wanted;
      pieces_ = pieces;
    }
    steps_ = bytes_ = 0;
    has_come_round_ = false;
  }

 private:
  static constexpr int64_t kMostPieces = 8;
  static constexpr int64_t kLeastPiece = 64;
  // Less work than this does not pay for another request.
  static constexpr int64_t kLeastPieceBytes = int64_t{512} << 20;
  // With more, recording is a small part of a pass, and fusing across the cuts is worth more.
  static constexpr int64_t kMostStepBytes = int64_t{64} << 20;

  int64_t piece_ = 0;  // In steps.
  int64_t pieces_ = 0;
  int64_t steps_ = 0;
  int64_t bytes_ = 0;
  bool has_come_round_ = false;
};

}  // namespace tensord::pytorch
