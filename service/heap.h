// The server's heap, which is tcmalloc's. Requests are allocated by one thread
// and freed by another, by the megabyte: glibc is slower at that, and strands
// free memory in its arenas.
#ifndef STEPSCOPE_SERVICE_HEAP_H_
#define STEPSCOPE_SERVICE_HEAP_H_

#include <cstddef>

namespace stepscope {

// Call it before any thread starts.
void TuneHeap(size_t memory_limit_bytes);

// Returns free memory to the system, but for what the next requests will want.
// Call it regularly.
void TrimHeap(size_t memory_limit_bytes);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HEAP_H_
