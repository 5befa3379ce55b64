/* The least that an XDP program can do. */
#define STILLPOINT_XDP
#include <stillpoint.h>

SEC("xdp") int pass(struct xdp_md *context)
{
    return XDP_PASS;
}
