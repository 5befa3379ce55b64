// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A program's faults and messages in the kernel's log.
 *
 * A run only queues them, and a worker prints them. A console may take milliseconds for a line,
 * and more stack than a run has left.
 */

#include "internal.h"

#include <linux/ctype.h>

#define MAX_LINES 20

/* The program has chosen the text, and must not be able to steer a terminal with it. */
void spm_make_printable(char *text, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		if (text[i] == '\t')
			text[i] = ' ';
		else if (text[i] != '\n' && !(isascii(text[i]) && isprint(text[i])))
			text[i] = '?';
	}
}

/* A record's first byte says whether it is a fault. A program cannot pass off a message as one. */
static void print_queued(struct work_struct *work)
{
	struct spm_program *program = container_of(work, struct spm_program, log.work);
	struct spm_log *log = &program->log;

	while (!kfifo_is_empty(&log->fifo)) {
		size_t len = kfifo_out_spinlocked(&log->fifo, log->text, sizeof(log->text) - 1,
						  &log->lock);
		char *rest = log->text + 1;

		spm_make_printable(rest, len - 1);
		log->text[len] = 0;
		if (!log->text[0]) {
			pr_notice("%s prints: %s\n", program->name, strreplace(rest, '\n', ' '));
			continue;
		}
		for (int lines = 0; rest && lines < MAX_LINES; lines++)
			pr_notice("%s: %s\n", program->name, strsep(&rest, "\n"));
	}
}

/* It can be called in any context but an NMI. What is over the rate, or finds no room, is lost. */
void spm_log(struct spm_log *log, bool is_fault, const char *text, size_t len)
{
	if (!__ratelimit(is_fault ? &log->faults : &log->prints))
		return;

	len = min(len, sizeof(log->incoming) - 2);
	scoped_guard(spinlock_irqsave, &log->lock) {
		log->incoming[0] = is_fault;
		memcpy(log->incoming + 1, text, len);
		kfifo_in(&log->fifo, log->incoming, 1 + len);
	}
	schedule_work(&log->work);
}

static void init_limit(struct ratelimit_state *limit)
{
	ratelimit_default_init(limit);
	/* Otherwise it would print, in the midst of a run, how much it has dropped. */
	ratelimit_set_flags(limit, RATELIMIT_MSG_ON_RELEASE);
}

void spm_log_init(struct spm_log *log)
{
	init_limit(&log->faults);
	init_limit(&log->prints);
	spin_lock_init(&log->lock);
	INIT_KFIFO(log->fifo);
	INIT_WORK(&log->work, print_queued);
}

void spm_log_exit(struct spm_log *log)
{
	flush_work(&log->work);
}
