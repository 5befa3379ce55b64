/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#include <err.h>

/* Ends the process unless the condition holds. Unlike assert(), it is always evaluated. */
#define CHECK(condition) do {							\
	if (!(condition))							\
		err(1, "%s:%d: %s fails; errno", __FILE__, __LINE__, #condition);	\
} while (0)
