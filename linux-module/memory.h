/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef SPM_MEMORY_H
#define SPM_MEMORY_H

#include <stillpoint_host.h>

/* It may sleep. So whatever runs in atomic context needs SpLimits.reserved. */
extern const struct SpAllocator spm_allocator;

size_t spm_memory_held(void);

#endif /* SPM_MEMORY_H */
