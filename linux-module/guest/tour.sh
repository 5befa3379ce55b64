# What `make linux` shows. It stops if a step does not end as the text says.
exec 2>&1

say() { printf '\n# %s\n' "$*"; }
show() { echo "\$ $*" && "$@"; }
# fails COMMAND...
fails() { if show "$@"; then exit 1; fi; }
# gives TEXT COMMAND...
gives() {
    local text=$1
    shift
    show "$@" | tee /tmp/shown
    tail -n +2 /tmp/shown | grep -q "$text"
}

say "This is Debian's Linux $(uname -r) in QEMU, with $(nproc) CPUs and no network card."
show insmod stillpoint.ko

say "1. Plain C that builds trees and never frees. The module compiles its eBPF in the kernel."
show stillpoint-ctl load tree tree.o
show stillpoint-ctl run tree
show stillpoint-ctl heap tree

say "2. No verifier has refused anything. With softirqs off a loop runs out of fuel, and in a task a signal ends it."
show stillpoint-ctl load mistakes mistakes.o
fails stillpoint-ctl run mistakes overrun
fails stillpoint-ctl run mistakes spin --cpu 1
fails timeout 1 stillpoint-ctl run mistakes spin

say "3. This machine routes between two namespaces, and so far anybody outside can reach the one inside."
# Each CPU has its own table of conversations. A network card keeps a flow on one CPU, and here this does.
taskset -p 1 $$ >/dev/null
. ./network.sh
mkdir www
echo "a page from inside" >www/index.html
inside httpd -p 80 -h www
gives "1 answered" outside udp ask 10.0.0.2 7 1

say "A stateful firewall goes on both ports. Only what was asked for from inside comes back in."
show stillpoint-ctl load firewall firewall.o --cpu-heap 1M
show stillpoint-ctl attach firewall lan
show stillpoint-ctl attach firewall wan
gives "^0 answered" outside udp try 10.0.0.2 7 1
gives "3000 answered" inside udp ask 192.0.2.2 7 3000
gives 0xbb8 stillpoint-ctl run firewall count --cpu 0

say "Meanwhile the collector has moved those conversations. Their next packets still find them, and add none."
gives "moved [1-9]" stillpoint-ctl heap firewall --cpu 0
gives "3000 answered" inside udp ask 192.0.2.2 7 3000
gives 0xbb8 stillpoint-ctl run firewall count --cpu 0

say "The firewall answers pings itself, and a map opens port 80."
gives "1 packets received" outside ping -q -c 1 10.0.0.2
fails outside timeout 1 wget -q -O - 10.0.0.2
show stillpoint-ctl set firewall open_ports 0050 0000000000000000
gives "from inside" outside wget -q -O - 10.0.0.2
show stillpoint-ctl get firewall open_ports
show stillpoint-ctl unload firewall

say "4. With Linux's helpers, a program answers UDP with a longer packet, and reports each as an event."
show stillpoint-ctl load refuse refuse.o
show stillpoint-ctl attach refuse wan
gives "3 refused" outside udp ask 10.0.0.2 7 3
show stillpoint-ctl events refuse refused
show stillpoint-ctl list
show rmmod stillpoint
