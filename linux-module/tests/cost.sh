# What `make bench-linux` has a guest play.
insmod stillpoint.ko
unxz veth.ko.xz
insmod veth.ko
ip link add type veth
ip link set veth0 up
ip link set veth1 up
cost
