#pragma once

#include <atomic>
#include <cstdint>

namespace sardonyx::emulator {

/// What tests read and set through sardonyx_emulator_word().
struct Words {
  using Word = std::atomic<int64_t>;

  Word uploaded_bytes, downloaded_bytes, device_copies, launches, library_calls, searches;
  Word recordings, replays, allocations, streams;
  /// Kinds of library call.
  Word fused_calls, channels_first_calls, uneven_calls, last_resort_calls;
  /// The launches of attention, in all and in 16 bits.
  Word attentions, narrow_attentions;
  /// A bit for each alternative of gpu::Job that has been launched.
  Word launched_jobs;
  /// A bit for each of TiledJob::kTiles that has been launched, and the jobs that have added up parts.
  Word launched_tiles, added_parts;
  /// How many were last timed, and the index of the one that is to win. Beyond them, that is the last.
  Word timed_candidates, fastest_candidate;
  /// The copies, kernels and calls that were put on the user's stream.
  Word user_stream_tasks;

  Word capacity = int64_t{8} << 30;
  Word capability = 90;

  /// 1 makes the libraries refuse every Finish, and 2 every problem.
  Word refusal;
  /// Of the three candidates for each problem, so many fail when they are called.
  Word late_refusals;
  /// The same for the problems that have a Finish.
  Word late_fused_refusals;
  /// Makes the libraries fail when they are asked for a candidate.
  Word fails_planning;
  /// These leave the libraries only a last resort for a Finish, for uneven padding, and for anything.
  Word fuses_badly, pads_badly, works_badly;
  Word refuses_recording;
  Word refuses_launches;
  /// As after a kernel has crashed, every call of a library and every wait fails.
  Word has_crashed;
  /// The index in gpu::Job of the kind whose first result is wrong.
  Word spoilt_job = -1;
  Word spoils_libraries;
  /// A replay then does nothing.
  Word spoils_replays;
};

inline Words words;

}  // namespace sardonyx::emulator
