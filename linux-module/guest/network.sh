# Two network namespaces, between which the first one routes:
#
#   inside, 10.0.0.2 ---- lan, 10.0.0.1 | wan, 192.0.2.1 ---- outside, 192.0.2.2
#
# `inside COMMAND` and `outside COMMAND` run something there. Both answer UDP on port 7.

inside() { nsenter -t "$inside" -n "$@"; }
outside() { nsenter -t "$outside" -n "$@"; }

# add_side NAME DEVICE PREFIX
add_side() {
    unshare -n sleep 1000000 &
    local holder=$!
    eval "$1=$holder"
    while [ "$(readlink /proc/$holder/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do usleep 1000; done

    ip link add type veth
    ip link set veth0 name "$2"
    ip link set veth1 netns $holder
    ip address add "$3.1/24" dev "$2"
    ip link set "$2" up
    "$1" sh -ec "ip address add $3.2/24 dev veth1; ip link set veth1 up; ip route add default via $3.1"
    "$1" udp echo 7
}

echo 1 >/proc/sys/net/ipv4/ip_forward
unxz veth.ko.xz
insmod veth.ko
add_side inside lan 10.0.0
add_side outside wan 192.0.2
