// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * For tests: has a device receive a frame in a chosen context, and so far down the stack.
 *
 *   echo DEVICE CONTEXT BYTES >/sys/module/inject/parameters/receive
 *
 * CONTEXT is task, irqs-off, softirq or hardirq. The last interrupts CPU 1.
 */

#include <linux/completion.h>
#include <linux/etherdevice.h>
#include <linux/interrupt.h>
#include <linux/module.h>
#include <linux/slab.h>

static struct sk_buff *frame;
static unsigned int depth;
static DECLARE_COMPLETION(received);

static noinline void descend(unsigned long top)
{
	char ballast[128];

	if (top - current_stack_pointer < depth)
		descend(top);
	else
		netif_receive_skb(frame);
	barrier_data(ballast);
}

static void receive_here(void *unused)
{
	descend(current_stack_pointer);
	complete(&received);
}

static void receive_in_softirq(struct tasklet_struct *tasklet)
{
	receive_here(NULL);
}

static DECLARE_TASKLET(tasklet, receive_in_softirq);

static int receive_in(const char *context)
{
	int err = 0;

	local_bh_disable();
	if (!strcmp(context, "task")) {
		receive_here(NULL);
	} else if (!strcmp(context, "irqs-off")) {
		local_irq_disable();
		receive_here(NULL);
		local_irq_enable();
	} else if (!strcmp(context, "softirq")) {
		/* It runs below, on the stack for interrupts. */
		tasklet_schedule(&tasklet);
	} else {
		err = -EINVAL;
	}
	local_bh_enable();

	if (!strcmp(context, "hardirq"))
		err = smp_call_function_single(1, receive_here, NULL, true);
	if (!err)
		wait_for_completion(&received);
	return err;
}

/* The lock of the module's parameters keeps a second writer out. */
static int set_receive(const char *text, const struct kernel_param *parameter)
{
	char name[IFNAMSIZ], context[16];
	struct net_device *dev;
	int err = -ENOMEM;

	if (sscanf(text, "%15s %15s %u", name, context, &depth) != 3)
		return -EINVAL;
	dev = dev_get_by_name(&init_net, name);
	if (!dev)
		return -ENODEV;

	frame = netdev_alloc_skb(dev, ETH_ZLEN);
	if (frame) {
		struct ethhdr *header = skb_put_zero(frame, ETH_ZLEN);

		header->h_proto = htons(ETH_P_802_EX1);
		frame->protocol = eth_type_trans(frame, dev);
		err = receive_in(context);
		if (err)
			kfree_skb(frame);
	}
	dev_put(dev);
	return err;
}
module_param_call(receive, set_receive, NULL, NULL, 0200);

/* A planted fault, for the search for leaks to find. */
static int set_leak(const char *text, const struct kernel_param *parameter)
{
	return kmalloc(100, GFP_KERNEL) ? 0 : -ENOMEM;
}
module_param_call(leak, set_leak, NULL, NULL, 0200);

static void __exit inject_exit(void)
{
	tasklet_kill(&tasklet);
}
module_exit(inject_exit);

MODULE_DESCRIPTION("Injects frames, for the tests of Stillpoint");
MODULE_LICENSE("Dual MIT/GPL");
