/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the module's files share.
 *
 * Locks, from the outermost in:
 *
 *   programs_lock	the table of programs, in program.c
 *   RTNL		the attachments, in ingress.c
 *
 * The lock of a task instance is taken with neither. Packets take no lock: they find their entry
 * under RCU, and the table keeps a program until a grace period after its last attachment has gone.
 * A request that uses a program holds a reference to it.
 */
#ifndef SPM_INTERNAL_H
#define SPM_INTERNAL_H

#undef pr_fmt
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/bpf.h>
#include <linux/kfifo.h>
#include <linux/kref.h>
#include <linux/mutex.h>
#include <linux/ratelimit.h>
#include <linux/seq_file.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "code.h"
#include "memory.h"
#include "stillpoint_ioctl.h"

struct spm_program;

struct spm_entry {
	struct spm_program *program;
	size_t index;
	bool is_xdp;
	bool resizes_packets;
	char name[STILLPOINT_NAME_SIZE];
};

struct spm_map {
	/* NULL if no code uses it, and it cannot be made. */
	struct SpSharedMap *shared;
	struct SpMapDefinition definition;
	char name[STILLPOINT_NAME_SIZE];
};

/* What the library's callbacks get. All but @program belongs to whoever has the instance. */
struct spm_context {
	struct spm_program *program;
	struct SpInstance *instance;
	u64 runs;
	u64 faults;
	/* Why a poll has stopped the current run, which is then no fault of the program's. */
	int interruption;
	u64 runs_when_idle;
	unsigned int idle_moments;
	struct SpError fault;
};

/* One CPU's instance, whose runs cannot sleep. */
struct spm_cpu {
	struct spm_context context;
	unsigned int number;
	bool is_busy;
	/* What the instance is prepared for. */
	unsigned long stack_pointer;
	u32 ifindex;
	u32 queue;

	/* These are counted outside the instance, with this_cpu_inc(). */
	u64 verdicts[XDP_TX + 1];
	u64 missed;

	struct delayed_work idle_work;
	bool is_idle_work_queued;
};

/* The instance whose runs may sleep. */
struct spm_task {
	struct spm_context context;
	struct mutex lock; /* all of this struct */
	struct delayed_work idle_work;

	/* What the current run has printed. @output_len also counts what found no room. */
	char *output;
	size_t output_size;
	size_t output_len;
};

/* Messages on their way to the kernel's log. */
struct spm_log {
	struct ratelimit_state faults;
	struct ratelimit_state prints;
	spinlock_t lock; /* @fifo and @incoming */
	STRUCT_KFIFO_REC_2(8192) fifo;
	struct work_struct work;
	char incoming[1024];
	char text[1024];
};

/* One version of a program. Once loaded, only its instances, its log and @is_retired change. */
struct spm_program {
	struct spm_cpu __percpu *cpus;
	bool has_spin_lock;
	/* It has been unloaded or replaced, and whoever still uses it is to stop. */
	bool is_retired;

	struct list_head link;
	struct kref references;
	char name[STILLPOINT_NAME_SIZE];
	struct SpProgram *compiled;
	struct spm_code code;
	struct spm_entry *entries;
	size_t entry_count;
	struct spm_map *maps;
	size_t map_count;

	wait_queue_head_t event_readers;
	struct spm_task task;
	struct spm_log log;
};

/* One ioctl, after main.c has checked that its names end. */
struct spm_request {
	union {
		struct stillpoint_head head;
		struct stillpoint_load load;
		struct stillpoint_run run;
		struct stillpoint_heap heap;
		struct stillpoint_attach attach;
		struct stillpoint_map map;
	};
	struct SpError error;
};

/* main.c */
__printf(3, 4) int spm_refuse(struct spm_request *request, int err, const char *format, ...);
int spm_outcome(struct spm_request *request, enum SpStatus status);
void *spm_copy_in(const struct stillpoint_buffer *buffer, size_t before, size_t after);
int spm_append(struct stillpoint_buffer *buffer, const void *bytes, size_t len);

/* program.c */
struct spm_program *spm_program_get(const char *name);
void spm_program_put(struct spm_program *program);
struct spm_entry *spm_find_entry(struct spm_program *program, const char *name, bool only_xdp);
struct spm_map *spm_find_map(struct spm_program *program, const char *name);
int spm_publish(struct spm_request *request, struct spm_program *new, struct spm_program *old);
int spm_unload(struct spm_request *request, struct spm_program *program);
void spm_unload_all(void);
int spm_list(struct seq_file *file, void *unused);

/* load.c */
int spm_load(struct spm_request *request, struct spm_program *old);
void spm_destroy(struct spm_program *program);

/* run.c */
extern const struct SpPlatform spm_platform;
bool spm_on_poll(void *context);
void spm_runs_init(struct spm_program *program);
void spm_runs_exit(struct spm_program *program);
int spm_run(struct spm_request *request, struct spm_program *program);
int spm_heap(struct spm_request *request, struct spm_program *program);

/* log.c */
void spm_log_init(struct spm_log *log);
void spm_log_exit(struct spm_log *log);
void spm_log(struct spm_log *log, bool is_fault, const char *text, size_t len);
void spm_make_printable(char *text, size_t len);

/* maps.c */
int spm_map_request(struct spm_request *request, struct spm_program *program, unsigned int command);

/* ingress.c */
int spm_ingress_init(void);
void spm_ingress_exit(void);
int spm_attach(struct spm_request *request, struct spm_program *program);
int spm_detach(struct spm_request *request, struct spm_program *program);
void spm_detach_all(struct spm_program *program);
int spm_move_attachments(struct spm_request *request, struct spm_program *old,
			 struct spm_program *new);
void spm_list_attachments(struct seq_file *file, struct spm_program *program);

#endif /* SPM_INTERNAL_H */
