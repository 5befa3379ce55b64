# Builds the kernel and boots it. `make library` at the top of the repository builds the library.
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
ROOT := $(HERE)../../..
LIBRARY ?= $(ROOT)/target/kernel/libstillpoint_capi.a
OUT ?= $(ROOT)/target/c-kernel
PROGRAM ?= $(HERE)program.c
CLANG ?= $(or $(shell command -v clang),$(lastword $(wildcard /usr/bin/clang-[0-9]*)))

CFLAGS = -O2 -Wall -Wextra -ffreestanding -fno-pie -fno-stack-protector -mno-red-zone -mgeneral-regs-only
LDFLAGS = -nostdlib -static -no-pie -Wl,--gc-sections,--build-id=none,-znorelro -T$(ROOT)/linker.ld

# QEMU exits with 1 when the kernel writes 0 to the exit port.
.PHONY: boot
boot: $(OUT)/kernel.elf
	timeout 120 qemu-system-x86_64 -accel tcg -nic none -display none -no-reboot -debugcon stdio \
	    -device isa-debug-exit,iobase=0xf4 -kernel $< </dev/null; test $$? = 1

$(OUT)/kernel.elf: $(HERE)boot.S $(HERE)kernel.c $(LIBRARY) $(OUT)/program.o
	gcc $(CFLAGS) -I$(ROOT)/capi/include -Wa,-I$(OUT) $(LDFLAGS) $(filter-out %.o,$^) -o $@

$(OUT)/program.o: $(PROGRAM)
	mkdir -p $(OUT)
	$(CLANG) -target bpf -O2 -g -fno-builtin -I$(ROOT)/bpf/include -c $< -o $@
