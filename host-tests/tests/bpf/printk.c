/* Each line prints a message, and then what that call returned. printk.txt is what Linux 6.12.122
 * traced in a test run of this program, with long runs of a byte shown as counts. */
#define STILLPOINT_XDP
#include <stillpoint.h>

#define TRY(format, ...)                                                                    \
    do {                                                                                    \
        static const char text[] = format;                                                  \
        static const char result[] = " = %d\n";                                             \
        bpf_trace_printk(result, sizeof result, bpf_trace_printk(text, sizeof text, ##__VA_ARGS__)); \
    } while (0)

char LICENSE[] SEC("license") = "Dual MIT/GPL";
char long_text[601] = { [0 ... 599] = 'a' };
u8 ip[16] = { 10, 0, 20, 255, [15] = 0xfe };
char hi[] = "hi";

/* The last `n` letters of `long_text`. */
#define LETTERS(n) (long_text + 600 - (n))

SEC("xdp") int formats(struct xdp_md *md)
{
    TRY("%d %i %u", -1, -2, -1);
    TRY("%ld %lld %llu", 1ull << 63, -(1ll << 40), -1ll);
    TRY("%d %x %lX", 0x100000005ull, 0x1000000abull, 0xabcdef012ull);
    TRY("%+d % d %+ d", 5, 5, 0);
    TRY("%+d %+u % x", -5, 5, 255);
    TRY("%5d|%-5x|%08llX", -3, 255, 255);
    TRY("%05d|%+05d|% 05d", -42, 42, 42);
    TRY("%-05d|%0-+5d|%002d", 42, 42, 123);
    TRY("%c|%03c|%-3c|", 'x', 0x179, 'z');
    TRY("cut%cshort", 0);
    TRY("%s|%05s|%-5s|", hi, hi, hi);
    TRY("[%s] [%3s] [%s]", 0, 0, 1 << 20);
    TRY("%pks|%9pks|[%pus]", hi, hi, 0);
    TRY("%p %pK %p", 0, 0, -5ll);
    TRY("%px|%8px|%-px|", 0x1234, 0x1234, 0x1234);
    TRY("%08px %pxtra %pKb.", 0x1234, 1, 0);
    TRY("%ps|%8pS|%8pB|", 0x1234, 0x1234, 0x1234);
    TRY("%pI4 %pi4 %15pI4|", ip, ip, ip);
    TRY("%pI6 %pi6 %pI6c", ip, ip, ip);
    TRY("%pI4h %pI4 %pi6", ip, 0, 0);
    TRY("100%% %%d\t\xc3\xa9");
    TRY("%px\xc3\xa9", 1);
    TRY("");
    TRY("%zu", 5);
    TRY("%hu", 5);
    TRY("%llld", 5);
    TRY("%f", 5);
    TRY("%o", 5);
    TRY("%#x", 5);
    TRY("%.2d", 5);
    TRY("%*d", 5, 5);
    TRY("%5-d", 5);
    TRY("%5%");
    TRY("%lc", 'x');
    TRY("%ls", hi);
    TRY("%sx", hi);
    TRY("%s\xc3\xa9", hi);
    TRY("%pksx", hi);
    TRY("%pM", ip);
    TRY("%pI5", ip);
    TRY("%pe", 0);
    TRY("ends in %");
    TRY("%d %d %d %d", 1, 2, 3);
    TRY("\033[2J");
    TRY("\177");
    TRY("%s", long_text);
    TRY("%s %s", LETTERS(500), long_text);
    TRY("%s %s", long_text, hi);
    TRY("%s %c", LETTERS(510), 'x');
    TRY("%s %c", LETTERS(511), 'x');
    TRY("%s %d", LETTERS(507), 1);
    TRY("%s %d", LETTERS(508), 1);
    TRY("%s %ld", LETTERS(504), 1);
    TRY("%s %pI4", LETTERS(505), ip);
    TRY("%s %pI4", LETTERS(508), ip);
    TRY("%s %d %f", long_text, 1);
    TRY("%1023d", 1);
    TRY("%-2000d|", 1);
    TRY("%8388607d", 1);
    TRY("%8388608d|%16777219d", 1, 2);

    static const char unterminated[2] = "no";
    TRY("%d", bpf_trace_printk(unterminated, sizeof unterminated));
    return XDP_PASS;
}
