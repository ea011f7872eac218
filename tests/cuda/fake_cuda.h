// A CUDA driver that is as unforgiving as the real one: the host cannot touch device memory, a call needs the right
// context, and a stream's work is done only when someone waits for it.
#pragma once

#include <cstddef>
#include <functional>

namespace fake_cuda {

/// The address by which a device knows these floats. The host crashes if it reads there.
void* device_address(float* values);
/// Queues a kernel. A stream is any pointer, and belongs to device 1.
void launch(void* stream, std::function<void()> kernel);

struct Counts {
  std::size_t pinned_now = 0;
  std::size_t bytes_to_pinned = 0;
  std::size_t bytes_to_pageable = 0;
  std::size_t bytes_on_side_streams = 0;  ///< Those that the product has created.
  std::size_t bytes_from_pinned = 0;
  std::size_t waits = 0;
  std::size_t checksums = 0;
};
Counts& counts();

/// What the next calls to pin memory, and to wait for a stream, return.
void fail_with(int pinning, int waiting);
/// Whether the calling thread is in the capture mode that every thread starts in.
bool has_default_capture_mode();
/// Does a stream's work, as a device would in its own time.
void run(void* stream);
/// While they are paused, the streams that the product has created make no progress.
void pause_side_streams(bool paused);

}  // namespace fake_cuda
