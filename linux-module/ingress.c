// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * XDP programs at the ingress of a network device.
 *
 * Linux's own XDP hook takes only its own programs, so these are called from netfilter's ingress
 * hook, on an sk_buff. A frame that cannot be shown to its program is dropped.
 */

#include "run.h"

#include <linux/etherdevice.h>
#include <linux/if_arp.h>
#include <linux/netdevice.h>
#include <linux/netfilter.h>
#include <linux/nospec.h>
#include <linux/nsproxy.h>
#include <linux/rtnetlink.h>
#include <linux/sizes.h>
#include <net/dst.h>

/* The most that a frame can grow at its end. It is cleared for each, so it has a cost. */
#define MAX_TAILROOM SZ_2K

/* It holds no reference to its device or its program: it goes before either does. */
struct attachment {
	struct nf_hook_ops hook;
	const struct spm_entry __rcu *entry;
	struct list_head link;
	struct rcu_head rcu;
};

/* Under RTNL. */
static LIST_HEAD(attachments);

/* Gives a linear frame room at both ends, cleared because the program can grow over it. */
static int make_room(struct sk_buff *skb, struct SpPacket *frame)
{
	int tail = clamp_t(int, READ_ONCE(skb->dev->mtu) + ETH_HLEN - skb->len, 0, MAX_TAILROOM);
	int more_head = max_t(int, SP_HEADROOM - skb_headroom(skb), 0);
	int more_tail = max(tail - skb_tailroom(skb), 0);

	/* The place of a checksum that is left to a device would not move with the headers. */
	if (skb->ip_summed == CHECKSUM_PARTIAL && skb_csum_hwoffload_help(skb, 0))
		return -EINVAL;
	if ((more_head || more_tail) &&
	    pskb_expand_head(skb, SKB_DATA_ALIGN(more_head), more_tail, GFP_ATOMIC))
		return -ENOMEM;

	skb_metadata_clear(skb);
	memset(skb->data - SP_HEADROOM, 0, SP_HEADROOM);
	memset(skb_tail_pointer(skb), 0, tail);
	frame->offset = SP_HEADROOM;
	frame->size += SP_HEADROOM + tail;
	return 0;
}

/* Makes all of the frame linear and writable, with skb->data at its Ethernet header. */
static int open_frame(struct sk_buff *skb, bool needs_room, struct SpPacket *frame)
{
	int err;

	if (skb_shared(skb) || !skb_mac_header_was_set(skb) || skb_mac_offset(skb) > -ETH_HLEN)
		return -EINVAL;
	__skb_push(skb, -skb_mac_offset(skb));

	*frame = (struct SpPacket){ .size = skb->len, .len = skb->len };
	err = skb_linearize_cow(skb);
	if (!err && needs_room && !skb_is_gso(skb))
		err = make_room(skb, frame);
	frame->buffer = skb->data - frame->offset;
	return err;
}

/*
 * Brings the sk_buff in line with what the program has made of the frame, whose header was @was,
 * and leaves skb->data after the header. It fails if the kernel could not go on with that.
 */
static int close_frame(struct sk_buff *skb, const struct SpPacket *frame, const struct ethhdr *was)
{
	u8 *start = frame->buffer + frame->offset;
	bool is_resized = start != skb->data || frame->len != skb->len;
	__be16 protocol = skb->protocol;

	if (frame->len < ETH_HLEN)
		return -EINVAL;

	/* The program may have written any byte. */
	if (skb->ip_summed == CHECKSUM_COMPLETE)
		skb->ip_summed = CHECKSUM_NONE;
	if (skb_is_gso(skb)) {
		if (is_resized || ((struct ethhdr *)start)->h_proto != was->h_proto)
			return -EINVAL;
		skb_shinfo(skb)->gso_type |= SKB_GSO_DODGY;
	}

	if (!is_resized && !memcmp(start, was, ETH_HLEN)) {
		__skb_pull(skb, skb_network_offset(skb));
		return 0;
	}

	skb->data = start;
	skb->len = frame->len;
	skb_set_tail_pointer(skb, frame->len);
	skb->pkt_type = PACKET_HOST;
	skb->protocol = eth_type_trans(skb, skb->dev);
	skb_reset_network_header(skb);
	skb_reset_mac_len(skb);
	if (is_resized || skb->protocol != protocol) {
		skb_reset_transport_header(skb);
		skb->encapsulation = 0;
		skb_dst_drop(skb);
		skb_clear_hash(skb);
	}
	return 0;
}

static unsigned int send_back(struct sk_buff *skb)
{
	if (!is_skb_forwardable(skb->dev, skb))
		return NF_DROP;
	__skb_push(skb, -skb_mac_offset(skb));
	skb_forward_csum(skb);
	skb_clear_tstamp(skb);
	dev_queue_xmit(skb);
	return NF_STOLEN;
}

static unsigned int on_frame(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct attachment *attachment = priv;
	const struct spm_entry *entry = rcu_dereference(attachment->entry);
	struct spm_program *program = entry->program;
	u32 queue = skb_rx_queue_recorded(skb) ? skb_get_rx_queue(skb) : 0;
	enum SpStatus status = SP_STATUS_BUSY;
	struct SpPacket frame;
	struct ethhdr header;
	u32 verdict;
	u64 result;

	if (!open_frame(skb, entry->resizes_packets, &frame)) {
		memcpy(&header, skb->data, ETH_HLEN);
		status = spm_run_frame(entry, &frame, skb->dev->ifindex, queue, &result);
	}
	if (status == SP_STATUS_BUSY) {
		this_cpu_inc(program->cpus->missed);
		return NF_DROP;
	}

	/* As in Linux, a verdict has 32 bits. */
	verdict = status || (u32)result > XDP_TX ? XDP_ABORTED : result;
	verdict = array_index_nospec(verdict, XDP_TX + 1);
	if (verdict >= XDP_PASS && close_frame(skb, &frame, &header))
		verdict = XDP_ABORTED;
	this_cpu_inc(program->cpus->verdicts[verdict]);

	if (verdict == XDP_TX)
		return send_back(skb);
	return verdict == XDP_PASS ? NF_ACCEPT : NF_DROP;
}

static const struct spm_entry *entry_of(const struct attachment *attachment)
{
	return rtnl_dereference(attachment->entry);
}

/* Removes those of @program at @dev, where NULL is any, and tells whether there was one. */
static bool remove(const struct spm_program *program, const struct net_device *dev)
{
	struct attachment *it, *next;
	bool found = false;

	ASSERT_RTNL();
	list_for_each_entry_safe(it, next, &attachments, link) {
		if ((program && entry_of(it)->program != program) || (dev && it->hook.dev != dev))
			continue;
		nf_unregister_net_hook(dev_net(it->hook.dev), &it->hook);
		list_del(&it->link);
		kfree_rcu(it, rcu);
		found = true;
	}
	return found;
}

static int add(struct spm_request *request, const struct spm_entry *entry, struct net_device *dev)
{
	struct attachment *new, *it;
	int priority = 0;
	int err;

	if (entry->program->is_retired)
		return spm_refuse(request, -ESTALE, "it was unloaded or replaced meanwhile");
	if (dev->type != ARPHRD_ETHER)
		return spm_refuse(request, -EOPNOTSUPP, "%s is no Ethernet device", dev->name);

	/* The programs of a device are called in the order in which they were attached. */
	list_for_each_entry(it, &attachments, link) {
		if (it->hook.dev != dev)
			continue;
		if (entry_of(it)->program == entry->program)
			return spm_refuse(request, -EEXIST, "it is attached to %s already",
					  dev->name);
		priority = it->hook.priority + 1;
	}

	new = kzalloc(sizeof(*new), GFP_KERNEL_ACCOUNT);
	if (!new)
		return -ENOMEM;
	new->hook = (struct nf_hook_ops){
		.hook = on_frame,
		.priv = new,
		.dev = dev,
		.pf = NFPROTO_NETDEV,
		.hooknum = NF_NETDEV_INGRESS,
		.priority = priority,
	};
	RCU_INIT_POINTER(new->entry, entry);

	err = nf_register_net_hook(dev_net(dev), &new->hook);
	if (err)
		kfree(new);
	else
		list_add_tail(&new->link, &attachments);
	return err;
}

static struct net_device *device_of(const struct spm_request *request)
{
	return __dev_get_by_index(current->nsproxy->net_ns, request->attach.ifindex);
}

int spm_attach(struct spm_request *request, struct spm_program *program)
{
	const char *name = request->attach.entry;
	const struct spm_entry *entry = spm_find_entry(program, name, true);
	struct net_device *dev;
	int err;

	if (request->attach.reserved)
		return -EINVAL;
	if (!entry && *name)
		return spm_refuse(request, -ENOENT, "it has no XDP program %s", name);
	if (!entry)
		return spm_refuse(request, -ENOENT, "it has no XDP program, or several");

	rtnl_lock();
	dev = device_of(request);
	err = dev ? add(request, entry, dev) : -ENODEV;
	rtnl_unlock();
	return err;
}

int spm_detach(struct spm_request *request, struct spm_program *program)
{
	struct net_device *dev;
	int err = 0;

	if (request->attach.reserved)
		return -EINVAL;

	rtnl_lock();
	dev = device_of(request);
	if (program->is_retired)
		err = spm_refuse(request, -ESTALE, "it was unloaded or replaced meanwhile");
	else if (!dev && request->attach.ifindex)
		err = -ENODEV;
	else if (!remove(program, dev) && dev)
		err = spm_refuse(request, -ENOENT, "it is not attached to %s", dev->name);
	rtnl_unlock();

	/* The caller may count on it that the program sees no more of those packets. */
	if (!err)
		synchronize_net();
	return err;
}

void spm_detach_all(struct spm_program *program)
{
	remove(program, NULL);
}

static const struct spm_entry *successor(const struct attachment *it, struct spm_program *new)
{
	return spm_find_entry(new, entry_of(it)->name, true) ?: spm_find_entry(new, "", true);
}

/* Moves all of them or none. Each switches between two packets, so none goes unfiltered. */
int spm_move_attachments(struct spm_request *request, struct spm_program *old,
			 struct spm_program *new)
{
	struct attachment *it;

	ASSERT_RTNL();
	list_for_each_entry(it, &attachments, link) {
		if (entry_of(it)->program == old && !successor(it, new))
			return spm_refuse(request, -ENOENT,
					  "no new XDP program takes the place of %s at %s",
					  entry_of(it)->name, it->hook.dev->name);
	}
	list_for_each_entry(it, &attachments, link) {
		if (entry_of(it)->program == old)
			rcu_assign_pointer(it->entry, successor(it, new));
	}
	return 0;
}

void spm_list_attachments(struct seq_file *file, struct spm_program *program)
{
	struct attachment *it;

	rtnl_lock();
	list_for_each_entry(it, &attachments, link) {
		const char *device = it->hook.dev->name;

		if (entry_of(it)->program == program)
			seq_printf(file, "  attached %s to %*pE\n", entry_of(it)->name,
				   (int)strlen(device), device);
	}
	rtnl_unlock();
}

/* A device that moves to another namespace is unregistered too, while still in the old one. */
static int on_device_event(struct notifier_block *block, unsigned long event, void *info)
{
	if (event == NETDEV_UNREGISTER)
		remove(NULL, netdev_notifier_info_to_dev(info));
	return NOTIFY_DONE;
}

static struct notifier_block device_notifier = { .notifier_call = on_device_event };

int spm_ingress_init(void)
{
	return register_netdevice_notifier(&device_notifier);
}

void spm_ingress_exit(void)
{
	unregister_netdevice_notifier(&device_notifier);
}
