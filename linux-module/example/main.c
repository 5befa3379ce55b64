// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The least that a module needs to compile and run a program: it does so once, as it is loaded.
 */

#include <linux/firmware.h>
#include <linux/module.h>
#include <linux/sizes.h>

#include "code.h"
#include "memory.h"

/* It has over 1 KiB, which is too much for the stack. */
static struct SpError error;

static enum SpStatus run(const void *object, size_t len, u64 *result)
{
	struct SpSource source = { .bytes = object, .len = len };
	struct SpCompileOptions options = { .metered = true };
	struct SpLimits limits = { .heap_bytes = SZ_16M, .fuel = 1000000000 };
	struct SpInstance *instance = NULL;
	struct SpProgram *program;
	struct spm_code code = {};
	enum SpStatus status;

	status = sp_load(&spm_allocator, &source, &program, &error) ?:
		 spm_compile(program, &options, &code, &error) ?:
		 sp_instance_new(program, &limits, NULL, &instance, &error) ?:
		 sp_run(instance, 0, NULL, 0, result, &error);

	sp_instance_free(instance);
	sp_program_free(program);
	spm_code_free(&code);
	return status;
}

static int __init hello_init(void)
{
	const struct firmware *file;
	u64 result;
	int err;

	/* This is how a module reads a file: it is in /lib/firmware. */
	err = request_firmware_direct(&file, "hello.o", NULL);
	if (err)
		return err;
	err = spm_code_init();
	if (!err) {
		if (run(file->data, file->size, &result))
			pr_info("hello: %s\n", error.message);
		else
			pr_info("hello: the result is %#llx\n", result);
		spm_code_exit();
	}
	release_firmware(file);
	return err;
}
module_init(hello_init);

static void __exit hello_exit(void)
{
}
module_exit(hello_exit);

MODULE_DESCRIPTION("Runs one managed eBPF program");
MODULE_LICENSE("Dual MIT/GPL");
