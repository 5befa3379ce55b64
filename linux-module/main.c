// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Managed eBPF in Linux: the device, and the way of a request in and out.
 */

#include "internal.h"

#include <linux/capability.h>
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

/* There, turning softirqs off does not keep a task from being preempted. */
#ifdef CONFIG_PREEMPT_RT
#error "PREEMPT_RT is not supported"
#endif

/* Gives @err, and tells the caller why. */
int spm_refuse(struct spm_request *request, int err, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(request->head.message, sizeof(request->head.message), format, arguments);
	va_end(arguments);
	return err;
}

/* The error number for the status of a call that was given &request->error. */
int spm_outcome(struct spm_request *request, enum SpStatus status)
{
	static const int numbers[] = {
		[SP_STATUS_REFUSED] = ENOEXEC,
		[SP_STATUS_OUT_OF_MEMORY] = ENOMEM,
		[SP_STATUS_NOT_FOUND] = ENOENT,
		[SP_STATUS_MAP_FULL] = E2BIG,
		[SP_STATUS_EXISTS] = EEXIST,
		[SP_STATUS_BUSY] = EBUSY,
	};
	int number = status < ARRAY_SIZE(numbers) ? numbers[status] : 0;

	return status ? spm_refuse(request, -(number ?: EINVAL), "%s", request->error.message) : 0;
}

/* A copy of a buffer whose length has been checked, between so many zeros. kvfree() frees it. */
void *spm_copy_in(const struct stillpoint_buffer *buffer, size_t before, size_t after)
{
	void *copy = kvzalloc(before + buffer->len + after, GFP_KERNEL_ACCOUNT | __GFP_NOWARN);

	if (!copy)
		return ERR_PTR(-ENOMEM);
	if (copy_from_user(copy + before, u64_to_user_ptr(buffer->address), buffer->len)) {
		kvfree(copy);
		return ERR_PTR(-EFAULT);
	}
	return copy;
}

/* Writes what fits after the buffer's first @buffer->len bytes, and counts all of @len. */
int spm_append(struct stillpoint_buffer *buffer, const void *bytes, size_t len)
{
	u32 at = buffer->len;

	if (check_add_overflow(at, len, &buffer->len))
		return -EOVERFLOW;
	if (at >= buffer->size)
		return 0;
	len = min_t(size_t, len, buffer->size - at);
	return copy_to_user(u64_to_user_ptr(buffer->address) + at, bytes, len) ? -EFAULT : 0;
}

static bool ends(const char *name)
{
	return memchr(name, 0, STILLPOINT_NAME_SIZE);
}

static int dispatch(struct spm_request *request, struct spm_program *program, unsigned int command)
{
	switch (command) {
	case STILLPOINT_LOAD:
		return spm_load(request, program);
	case STILLPOINT_UNLOAD:
		return spm_unload(request, program);
	case STILLPOINT_RUN:
		return ends(request->run.entry) ? spm_run(request, program) : -ENAMETOOLONG;
	case STILLPOINT_HEAP:
		return spm_heap(request, program);
	case STILLPOINT_ATTACH:
		return ends(request->attach.entry) ? spm_attach(request, program) : -ENAMETOOLONG;
	case STILLPOINT_DETACH:
		return spm_detach(request, program);
	default:
		return ends(request->map.map) ? spm_map_request(request, program, command) :
						-ENAMETOOLONG;
	}
}

static int serve(struct spm_request *request, unsigned int command)
{
	const char *name = request->head.program;
	struct spm_program *program;
	int err;

	if (!ends(name))
		return -ENAMETOOLONG;
	if (command == STILLPOINT_LOAD && !(request->load.flags & STILLPOINT_LOAD_REPLACE))
		return spm_load(request, NULL);

	program = spm_program_get(name);
	if (!program)
		return spm_refuse(request, -ESRCH, "there is no program %s", name);
	err = dispatch(request, program, command);
	spm_program_put(program);
	return err;
}

static long spm_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	void __user *user = (void __user *)argument;
	struct spm_request *request;
	size_t size;
	int err;

	switch (command) {
	case STILLPOINT_LOAD:
	case STILLPOINT_UNLOAD:
	case STILLPOINT_RUN:
	case STILLPOINT_HEAP:
	case STILLPOINT_ATTACH:
	case STILLPOINT_DETACH:
	case STILLPOINT_MAP_INFO ... STILLPOINT_MAP_EVENT:
		/* The size is part of the command, so it is that of one of the union's members. */
		size = min(_IOC_SIZE(command), offsetof(struct spm_request, error));
		break;
	default:
		return -ENOTTY;
	}

	/* A compile needs half of the stack, so nothing large is kept there. */
	request = kzalloc(sizeof(*request), GFP_KERNEL_ACCOUNT);
	if (!request)
		return -ENOMEM;

	err = -EFAULT;
	if (!copy_from_user(request, user, size)) {
		char *message = request->head.message;

		memset(message, 0, sizeof(request->head.message));
		err = serve(request, command);
		spm_make_printable(message, strlen(message));
		/* A request that is to be made again has to stay as it was. */
		if (err != -ERESTARTSYS && copy_to_user(user, request, size))
			err = -EFAULT;
	}
	kfree(request);
	return err;
}

static int spm_open(struct inode *inode, struct file *file)
{
	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;

	/* misc_open() has left the device there, where seq_file wants nothing. */
	file->private_data = NULL;
	return single_open(file, spm_list, NULL);
}

static const struct file_operations spm_operations = {
	.owner = THIS_MODULE,
	.open = spm_open,
	.read = seq_read,
	.llseek = seq_lseek,
	.release = single_release,
	.unlocked_ioctl = spm_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice spm_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "stillpoint",
	.fops = &spm_operations,
	.mode = 0600,
};

static u64 now_ns(void)
{
	return ktime_get_ns();
}

static int __init spm_init(void)
{
	int err;

	sp_set_clock(now_ns);
	err = spm_code_init();
	if (err)
		return err;
	err = spm_ingress_init();
	if (err)
		goto no_ingress;
	err = misc_register(&spm_device);
	if (err)
		goto no_device;
	return 0;

no_device:
	spm_ingress_exit();
no_ingress:
	spm_code_exit();
	return err;
}
module_init(spm_init);

/* An open file holds the module, so no request is under way: the table has the last references. */
static void __exit spm_exit(void)
{
	misc_deregister(&spm_device);
	spm_unload_all();
	spm_ingress_exit();
	spm_code_exit();
	WARN(spm_memory_held(), "%zu bytes have leaked\n", spm_memory_held());
}
module_exit(spm_exit);

MODULE_DESCRIPTION("Managed eBPF, compiled by Stillpoint");
MODULE_LICENSE("Dual MIT/GPL");
