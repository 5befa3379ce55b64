/* XDP programs that try to harm the kernel, or to learn something from it. */
#define STILLPOINT_XDP
#include <stillpoint.h>

static long (*const bpf_xdp_adjust_head)(struct xdp_md *context, int distance) = (void *)44;
static long (*const bpf_xdp_adjust_tail)(struct xdp_md *context, int distance) = (void *)65;

enum { HEADROOM = 216, TAILROOM = 1000, ETHERNET_BYTES = 14 };

static volatile u64 counter;

static volatile u8 *frame_of(struct xdp_md *context)
{
    return (u8 *)(long)context->data;
}

SEC("xdp") int spin(struct xdp_md *context)
{
    for (;;)
        counter++;
}

/* Each level calls the collector and the kernel, so one of those is at the very limit of the stack. */
static __attribute__((noinline)) u64 descend(u64 *volatile above)
{
    bpf_printk("%u", bpf_get_prandom_u32());
    return counter == -1 ? 0 : descend(gc_new_array(u64, 1000)) * 3 + *above;
}

SEC("xdp") int recurse(struct xdp_md *context)
{
    return descend(gc_new(u64));
}

/* Passes the packet as it was if all that it could grow over is zeros, and leaves ones there for the next. */
SEC("xdp") int pry(struct xdp_md *context)
{
    u32 len = context->data_end - context->data;
    u8 seen = 0;

    if (bpf_xdp_adjust_head(context, -HEADROOM) || bpf_xdp_adjust_tail(context, TAILROOM))
        return XDP_ABORTED;
    for (u32 at = 0; at < HEADROOM + len + TAILROOM; at++) {
        if (at < HEADROOM || at >= HEADROOM + len) {
            seen |= frame_of(context)[at];
            frame_of(context)[at] = 0xff;
        }
    }
    bpf_xdp_adjust_head(context, HEADROOM);
    bpf_xdp_adjust_tail(context, -TAILROOM);
    return seen ? XDP_DROP : XDP_PASS;
}

/* Moves both ends of the packet, spoils its headers, and gives any verdict. */
SEC("xdp") int mangle(struct xdp_md *context)
{
    static u64 state;
    u64 random = (state = state * 6364136223846793005 + 1442695040888963407) >> 16;

    if (random & 1)
        bpf_xdp_adjust_head(context, (s8)(random >> 8));
    if (random & 2)
        bpf_xdp_adjust_tail(context, (s8)(random >> 16));
    frame_of(context)[(u8)(random >> 24) % (ETHERNET_BYTES + 24)] = random >> 32;
    return (u8)(random >> 40) % 6;
}

/* Puts a header of its own before the frame, which the next program takes off again. */
SEC("xdp") int wrap(struct xdp_md *context)
{
    if (bpf_xdp_adjust_head(context, -ETHERNET_BYTES) || bpf_xdp_adjust_tail(context, 3))
        return XDP_ABORTED;
    frame_of(context)[12] = 0x88;
    return XDP_PASS;
}

SEC("xdp") int unwrap(struct xdp_md *context)
{
    if (frame_of(context)[12] != 0x88 || bpf_xdp_adjust_head(context, ETHERNET_BYTES) || bpf_xdp_adjust_tail(context, -3))
        return XDP_ABORTED;
    return XDP_PASS;
}

SEC("xdp") int shout(struct xdp_md *context)
{
    bpf_printk("%s", "\033[2Jwiped");
    return XDP_PASS;
}
