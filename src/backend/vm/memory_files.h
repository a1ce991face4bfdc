// A VM's memory, on its way to and from files. All of it blocks.
//
// A running VM has the pages of kMemory, but for those that it has written. Only the written ones
// are ever read from it, so the cost of saving follows what it did, not its size.
#pragma once

#include "backend/vm/folder_files.h"
#include "backend/vm/memory_plan.h"

namespace dsec::vm {

// The pages that may differ from the VM's kMemory.
struct WrittenPages {
  Fd source;
  uint64_t start = 0;  // Where in `source` the memory begins.
  std::vector<Extent> runs;

  // Of a VM that stands still. `process` is its folder in /proc.
  static Result<WrittenPages> of_process(int process, uint64_t address, uint64_t memory_bytes);
  static Result<WrittenPages> of_suspended(int folder);

  uint64_t bytes() const;
};

// Writes kPages and kPageRuns.
Result<> keep_pages(const WrittenPages& pages, int folder);

// Writes a new kMemory in `target`.
Result<> merge_pages(const WrittenPages& pages, int folder, int target, uint64_t memory_bytes);

// What a monitor needs to map the folder's memory. Each file is added to `descriptors`.
Result<std::vector<PlanPiece>> plan_memory(int folder, std::vector<Fd>& descriptors);

Result<> write_plan(int folder, const std::string& name, uint64_t size,
                    const std::vector<PlanPiece>& pieces);
Result<uint64_t> planned_address(int folder, const std::string& name);

// Adds a descriptor for the monitor, and gives its number there.
int pass(Fd descriptor, std::vector<Fd>& descriptors);

}  // namespace dsec::vm
