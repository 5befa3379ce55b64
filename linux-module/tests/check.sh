# The module's tests, which `make test-linux` has a guest play. They stop at the first failure.
# The kernel option ONLY=PATTERN chooses among them.

ctl() { stillpoint-ctl "$@"; }

fail() {
    echo "FAILED: $*"
    dmesg | tail -n 80
    exit 1
}

# gives PATTERN COMMAND...: it succeeds, and prints a line that matches.
gives() {
    local pattern=$1 said
    shift
    said=$("$@" 2>&1) && echo "$said" | grep -Eq -- "$pattern" || fail "$*: wanted '$pattern', got: $said"
}

# ends STATUS PATTERN COMMAND...: the same for one that fails.
ends() {
    local wanted=$1 pattern=$2 said status=0
    shift 2
    said=$("$@" 2>&1) || status=$?
    [ $status = "$wanted" ] && echo "$said" | grep -Eq -- "$pattern" ||
        fail "$*: wanted $wanted and '$pattern', got $status: $said"
}

# soon PATTERN COMMAND...: as `gives`, within half a minute or so.
soon() {
    local pattern=$1
    shift
    for _ in $(seq 150); do
        "$@" 2>&1 | grep -Eq -- "$pattern" && return
        usleep 200000
    done
    gives "$pattern" "$@"
}

# figure PROGRAM WORD: the number after that word in its listing.
figure() { ctl list | grep -A 1 "^$1:" | grep -Eo "\b$2 [0-9]+" | cut -d ' ' -f 2; }

# receive CONTEXT DEPTH: one frame, at a device that gets no other.
receive() { echo spare "$@" >/sys/module/inject/parameters/receive; }

# The firewall has a table for each CPU, so answers must be sent on the one that has asked.
answer_on_cpu_1() { for server in $(pidof udp); do taskset -p 2 "$server" >/dev/null; done; }

has_warnings() {
    # Its taints are those of an unsigned module from outside the tree.
    [ "$(cat /proc/sys/kernel/tainted)" != 12288 ] ||
        dmesg | grep -E 'WARNING|BUG|Oops|Call Trace|stall|lockup|csum failure|callthunks: Invalid|NOHZ tick-stop'
}

test_the_example_runs_its_program() {
    mkdir -p /lib/firmware
    cp vector.o /lib/firmware/hello.o
    insmod hello.ko
    rmmod hello
    gives "hello: the result is $(awk '/vector/ { print $2 }' workloads)\$" dmesg
}

test_workloads_give_their_results() {
    local file result
    while read -r file result; do
        ctl load workload "$(basename "$file" .c).o"
        gives "^$result\$" ctl run workload
        if [ "$file" = managed/trie.c ]; then
            ctl replace workload trie.o --fast
            gives "^$result\$" ctl run workload
        fi
        ctl unload workload
    done <workloads
    [ "$(wc -l <workloads)" -ge 6 ] || fail "there are no workloads"
}

test_a_frame_that_grows_is_saved_whole() {
    # It sets the last byte to "x", and puts 16 before the first.
    printf '%s\n' '.section xdp' 'grow: ldxw r2, [r1+4]' 'stb [r2-1], 0x78' 'mov r2, -16' 'call 44' exit >grow.s
    ctl load grow grow.s
    gives '^0x0$' ctl run grow --save grown
    gives '^ *1048592 ' wc -c grown
    gives '^x$' tail -c 1 grown
    ctl unload grow
}

test_faulty_cases_are_stopped_while_packets_go_on() {
    local file kind passed asker
    answer_on_cpu_1
    ctl load firewall firewall.o
    ctl attach firewall lan
    ctl attach firewall wan
    touch asking
    (while [ -e asking ]; do gives '^5 answered' inside taskset 2 udp ask 192.0.2.2 7 5 && usleep 50000; done) &
    asker=$!

    while read -r file kind; do
        passed=$(figure firewall pass)
        ctl load faulty "${file%.c}.o" --heap 2M --cpu-heap 1M --fuel 10000000
        ends 3 "faulty: $kind" ctl run faulty --cpu 1
        if [ "$kind" = timeout ]; then
            ends 143 '^' timeout 1 stillpoint-ctl run faulty
        else
            ends 3 "faulty: $kind" ctl run faulty
        fi
        ctl unload faulty
        while [ "$(figure firewall pass)" = "$passed" ]; do kill -0 $asker; done
    done <faults
    [ "$(wc -l <faults)" -ge 34 ] || fail "there are no faulty cases"

    rm asking
    wait $asker
    gives '^0$' figure firewall faults
    ctl unload firewall
    gives 'stillpoint: faulty: +at .*host-tests/cases/faulty/past_array.c:[0-9]+ in entry: ' dmesg
}

test_an_endless_loop_is_stopped_in_every_context() {
    ctl load loop hostile.o --entry spin
    ctl attach loop spare
    for context in task irqs-off softirq hardirq; do receive $context 0; done
    gives '^4$' figure loop aborted
    soon '^4$' sh -c "dmesg | grep -c 'stillpoint: loop: timeout'"

    # Real packets too, whose faults are not all logged.
    gives '^1 answered' inside udp ask 192.0.2.2 7 1
    ctl attach loop lan
    inside udp send 10.0.0.1 9 30
    [ "$(figure loop faults)" -ge 34 ] || fail "they have not all come"
    [ "$(dmesg | grep -c 'stillpoint: loop: timeout')" -lt 30 ] || fail "the log has no limit"
    ctl unload loop
}

test_an_interrupt_does_not_enter_a_running_instance() {
    local runner
    ctl load busy counter.o
    ctl attach busy spare
    stillpoint-ctl run busy litter --cpu 1 --repeat 1G 2>/dev/null &
    runner=$!
    until [ "$(figure busy missed)" -gt 0 ]; do kill -0 $runner && receive hardirq 0; done
    gives '^0$' figure busy faults
    ctl unload busy
    ! wait $runner || fail "the run has outlived its program"
}

test_recursion_faults_however_deep_it_starts() {
    local runs=0
    ctl load deep hostile.o --entry recurse --cpu-heap 512K
    ctl attach deep spare
    for context in task irqs-off softirq hardirq; do
        for depth in $(seq 0 512 12288); do
            receive $context "$depth"
            runs=$((runs + 1))
        done
    done
    gives "^$runs\$" figure deep aborted
    soon 'stillpoint: deep: +at .*hostile.c:[0-9]+ in descend' dmesg
    ctl unload deep

    # The kind of fault 8 KiB down, in a program whose log has not reached its limit.
    ctl load at8k hostile.o --entry recurse
    ctl attach at8k spare
    for context in task irqs-off softirq hardirq; do receive $context 8192; done
    ctl unload at8k
    gives '^4$' sh -c "dmesg | grep -c 'stillpoint: at8k: stack overflow'"

    ctl load shallow pass.o
    ctl attach shallow spare
    for context in task irqs-off softirq hardirq; do receive $context 4096; done
    gives '^0$' figure shallow faults
    ctl unload shallow
}

test_a_task_yields_and_can_be_traced_and_killed() {
    local runner
    ctl load mistakes mistakes.o
    taskset 1 stillpoint-ctl run mistakes spin &
    runner=$!
    # This shares the CPU, and the trace leads through the compiled code.
    soon 'spm_compiled_code.*spm_ioctl' taskset 1 sh -c "cat /proc/$runner/stack | xargs"
    kill -STOP $runner
    usleep 300000
    kill -CONT $runner
    usleep 300000
    soon spm_compiled_code taskset 1 cat /proc/$runner/stack
    kill -9 $runner
    ! wait $runner 2>/dev/null || fail "it was not killed"
    gives '^0$' figure mistakes faults

    ends 1 'unloaded or replaced' taskset 1 stillpoint-ctl run mistakes spin &
    runner=$!
    soon spm_compiled_code taskset 1 sh -c 'cat /proc/$(pidof stillpoint-ctl)/stack'
    ends 1 . rmmod stillpoint
    ctl unload mistakes
    wait $runner
}

test_a_replacement_loses_no_packet_and_no_count() {
    local senders
    ctl load counter counter.o
    ctl attach counter lan
    gives '^1 answered' inside udp ask 192.0.2.2 7 1
    ctl set counter packets 00000000 0000000000000000
    for _ in $(seq 5); do
        inside taskset 1 udp send 10.0.0.1 9 1000 &
        senders=$!
        inside taskset 2 udp send 10.0.0.1 9 1000 &
        ctl replace counter counter.o --cpu-heap 512K
        wait $senders $!
    done
    gives '^00000000=8813000000000000 8813000000000000 0{16}$' ctl get counter packets
    gives '^0x1388$' ctl run counter counted --cpu 1

    ends 1 'map packets is defined otherwise' ctl replace counter wider_counter.o
    ends 1 'no new XDP program' ctl replace counter mistakes.o
    gives '^8813000000000000 ' ctl get counter packets 00000000
    ctl replace counter wider_counter.o --discard
    gives '^0x0$' ctl run counter counted
    gives 'attached count to lan' ctl list
    ctl unload counter
}

test_a_task_loses_no_count_of_the_packets_that_interrupt_it() {
    local runner
    ctl load counter counter.o
    ctl attach counter lan
    taskset 1 stillpoint-ctl run counter dawdle --repeat 1G 2>/dev/null &
    runner=$!
    soon '^[1-9][0-9]{3}' figure counter runs
    for _ in $(seq 8); do inside taskset 1 udp send 10.0.0.1 9 25 && usleep 20000; done
    gives '^00000000=c800000000000000 ' ctl get counter packets
    ctl unload counter
    ! wait $runner || fail "the run has outlived its program"
}

test_idle_collectors_find_garbage() {
    ctl load idle counter.o
    for place in '' '--cpu 1'; do
        ctl run idle litter $place >/dev/null
        soon 'moved [1-9][0-9]* bytes [0-9]{1,3} ' ctl heap idle $place
    done
    ctl unload idle
}

test_maps_and_events_reach_user_space() {
    local reader
    ctl load filter xdpfilt_alw_all.o
    ctl attach filter lan
    # UDP to port 7, with its hits above the flags.
    ctl set filter filter_ports 00070000 0a00000000000000
    gives '^0 answered' inside taskset 1 udp try 192.0.2.2 7 1
    gives '^4a00000000000000 0a00000000000000 ' ctl get filter filter_ports 00070000
    ctl set filter filter_ipv4 c0000263 0200000000000000
    gives '^c0000263=02' ctl get filter filter_ipv4
    ctl unset filter filter_ipv4 c0000263
    ends 1 . ctl get filter filter_ipv4 c0000263
    ctl detach filter lan
    gives '^1 answered' inside udp ask 192.0.2.2 7 1
    ctl unload filter

    ctl load refuse refuse.o
    ctl attach refuse wan
    ctl events refuse refused --wait 3 >events &
    reader=$!
    gives ' 1 refused' outside udp ask 10.0.0.2 7 1
    soon . cat events
    ctl replace refuse refuse.o
    gives ' 2 refused' outside udp ask 10.0.0.2 7 2
    wait $reader
    gives '^3$' grep -c '^c0000202002e004a$' events
    ctl unload refuse
}

test_hostile_frames_do_no_harm() {
    mkdir www
    dd if=/dev/urandom of=www/big bs=1k count=512 2>/dev/null
    inside httpd -p 80 -h www
    ctl load hostile hostile.o

    ctl attach hostile lan pry
    gives '^100 answered' inside udp ask 192.0.2.2 7 100
    ctl detach hostile

    ctl load second hostile.o --entry unwrap
    ctl attach hostile lan wrap
    ctl attach second lan
    gives '^20 answered' inside udp ask 192.0.2.2 7 20
    ctl detach hostile
    ctl unload second

    # TCP's segments are cloned, in pages, and larger than the MTU.
    ctl attach hostile lan shout
    outside wget -q -O fetched 10.0.0.2/big
    cmp fetched www/big
    soon 'stillpoint: hostile prints: \?\[2Jwiped' dmesg
    ctl detach hostile

    ctl replace hostile hostile.o
    ctl attach hostile lan mangle
    inside udp send 192.0.2.2 7 3000
    outside timeout 2 wget -q -O fetched 10.0.0.2/big 2>/dev/null || true
    for verdict in pass drop tx aborted; do gives '^[1-9]' figure hostile $verdict; done
    ctl unload hostile
    inside ip neigh flush all >/dev/null
}

test_a_device_can_go_while_it_is_attached() {
    ctl load first pass.o
    ctl load second pass.o
    for way in 'delete veth0' "set veth0 netns $inside"; do
        ip link add type veth
        ctl attach first veth0
        ctl attach second veth0
        ends 1 already ctl attach first veth0
        gives 'attached pass to veth0' ctl list
        ip link $way
        ends 1 '^0$' sh -c 'stillpoint-ctl list | grep -c attached'
    done
    inside ip link delete veth0
    ctl unload first
    ctl unload second
}

test_a_cpu_can_go_and_come_back() {
    ctl load moved counter.o
    ctl attach moved lan
    gives '^1 answered' inside taskset 2 udp ask 192.0.2.2 7 1
    echo 0 >/sys/devices/system/cpu/cpu1/online
    gives '^1 answered' inside udp ask 192.0.2.2 7 1
    echo 1 >/sys/devices/system/cpu/cpu1/online
    gives '^1 answered' inside taskset 2 udp ask 192.0.2.2 7 1
    ctl unload moved
}

test_bad_requests_are_refused() {
    ctl load counter counter.o
    requests || fail "some were not"
    ctl unload counter
}

# What has been allocated through code that is in no module any more.
blocks_left() {
    {
        cat /sys/kernel/debug/slab/kmalloc-*/alloc_traces |
            awk '$1 ~ /^[0-9]+$/ { count = $1 } /0xffffffffc/ { sum += count; count = 0 } END { print sum + 0 }'
        grep -c ' 0xffffffffc[0-9a-f]* ' /proc/vmallocinfo
    } | xargs
}

# Large blocks have no such record, so these sums, in KiB, must stay about the same too.
kernel_memory() {
    echo 3 >/proc/sys/vm/drop_caches
    awk '/^(SUnreclaim|VmallocUsed|Percpu):/ { sum += $2 } END { print sum }' /proc/meminfo
}

round() {
    local other
    insmod stillpoint.ko
    ctl load firewall firewall.o --cpu-heap 1M
    ctl attach firewall lan
    ctl attach firewall wan
    outside taskset 1 udp send 10.0.0.2 7 200 &
    other=$!
    gives '^50 answered' inside taskset 2 udp ask 192.0.2.2 7 50
    # It is removed in each state, and the other CPU may still be sending.
    case $(($1 % 3)) in
    0) ctl detach firewall && ctl unload firewall ;;
    1) ctl detach firewall ;;
    esac
    rmmod stillpoint
    wait $other
}

test_rounds_leave_nothing_behind() {
    local memory
    answer_on_cpu_1
    gives '^memory 0 code 0$' ctl list
    rmmod inject stillpoint
    mount -t debugfs debug /sys/kernel/debug
    round 0
    memory=$(kernel_memory)
    for number in $(seq "$ROUNDS"); do round "$number"; done
    # kfree_rcu() may take some seconds.
    soon '^0 0$' blocks_left
    memory=$(($(kernel_memory) - memory))
    echo "after $ROUNDS rounds: no block is left, and kernel memory grew by $memory KiB"
    [ $memory -lt 400 ] || fail "that is a leak"

    insmod inject.ko
    echo 1 >/sys/module/inject/parameters/leak
    rmmod inject
    gives '^[1-9]' blocks_left
}

. ./network.sh
ip link add type veth
ip link set veth0 name spare
ip link set veth1 name spare-peer
insmod stillpoint.ko
insmod inject.ko
tests=$(grep -Eo '^test_[a-z_]+' /script | grep -E "${ONLY-.}") || fail "no test matches"
for test in $tests; do
    echo "$(cut -d . -f 1 /proc/uptime) s: ${test#test_}"
    $test
    ! has_warnings || fail "the kernel has complained"
done
echo "passed"
