STILLPOINT = target/release/stillpoint
IMAGE = -p stillpoint-kernel --features image,stillpoint-bpf/defmt --profile kernel
BENCH = --release --manifest-path host-tests/bench/Cargo.toml

.PHONY: run shell test test-stress test-torture test-release lint lint-workspace lint-kernel lint-bench
.PHONY: bench bench-docs library command tools test-tools bench-tools portable-tools clean
.PHONY: linux linux-library linux-module linux-tools test-linux bench-linux

# Boot the kernel and take a short tour.
run: command
	@$(STILLPOINT) boot --script examples/tour.txt

# Boot the kernel and open its shell.
shell: command
	@$(STILLPOINT) boot

# Boot Debian's Linux with the module, and take a short tour, or run the file that `PROGRAM=` names.
# The name goes through the environment, so that neither make nor a shell interprets it.
unexport PROGRAM
linux: export PROGRAM_FILE := $(value PROGRAM)
linux: linux-tools
	@case "$$PROGRAM_FILE" in \
	    '') linux-module/guest/play tour ;; \
	    *) linux-module/guest/play program "$$PROGRAM_FILE" ;; \
	esac

test: test-tools
	cargo test --workspace

# Every workload that allocates, on the compiling engines, while the collector keeps moving all objects.
test-stress: test-tools
	STILLPOINT_FULL=1 STILLPOINT_ENGINES=opt,fast,plain cargo test --workspace --test programs workloads_give_their_results_under_stress

# All of GCC's torture tests that run, on every engine. `make test` takes a sample of them.
test-torture: test-tools
	STILLPOINT_FULL=1 cargo test --workspace --test command torture -- --nocapture

# The module, in a guest with two CPUs. It is loaded, used and removed so many times, and CI takes 3.
ROUNDS = 200
test-linux: linux-tools
	linux-module/guest/play check $(ROUNDS)

# What CI leaves out for time. Each step builds the compiler again.
test-release: test-tools
	cargo run --release -p stillpoint-tests --bin stack-use
	cargo test $(BENCH)
	cargo package --workspace --exclude stillpoint-tests
	STILLPOINT_FULL=1 scripts/check-packages

lint: lint-workspace lint-kernel lint-bench

lint-workspace:
	cargo fmt --all --check
	cargo fmt --check --manifest-path host-tests/fuzz/Cargo.toml
	cargo clippy --workspace --all-targets -- --deny warnings
	cargo clippy --manifest-path host-tests/fuzz/Cargo.toml --target-dir target --no-default-features --all-targets -- --deny warnings
	RUSTDOCFLAGS='--deny warnings' cargo doc --workspace --no-deps

lint-kernel:
	cargo clippy $(IMAGE) -- --deny warnings

lint-bench:
	cargo fmt --check --manifest-path host-tests/bench/Cargo.toml
	cargo clippy --manifest-path host-tests/bench/Cargo.toml --all-targets -- --deny warnings

# Measure the compilers and their code beside the peers. `ROWS=--help` says how to choose a part.
bench: bench-tools
	cargo run $(BENCH) -- $(ROWS)

# The same, written into docs/reference/performance.md and README.md.
bench-docs: bench-tools
	cargo run $(BENCH) -- --write-docs $(ROWS)

# Count the instructions of xdp-filter in the module and in Linux's JIT.
bench-linux: linux-tools
	@scripts/install /usr/include/bpf/libbpf.h=libbpf-dev
	linux-module/guest/play cost

# The freestanding C library, as target/kernel/libstillpoint_capi.a. `FEATURES=` leaves only the loader
# and the interpreter. `PROFILE=small` builds for size, into target/small.
FEATURES = opt fast asm linux
PROFILE = kernel
PROFILE_FLAGS = --profile $(PROFILE)$(if $(filter small,$(PROFILE)), --config capi/small.toml)
library:
	cargo build -p stillpoint-capi $(PROFILE_FLAGS) --no-default-features --features '$(FEATURES)'

# The same for a module of Linux, as the one object target/linux-library/libstillpoint.o.
linux-library:
	@scripts/install cc=gcc
	scripts/linux-library '$(FEATURES)'

# The module and its tool, in target/linux-module. `KDIR=` names the headers of another kernel than the guest's.
linux-module: linux-tools
	scripts/linux-module

command: tools
	cargo build --release -p stillpoint

tools:
	@scripts/install cc=gcc qemu-system-x86_64=qemu-system-x86 'clang?(-+([0-9]))=clang'

linux-tools: tools
	@scripts/install cpio=cpio /usr/lib/x86_64-linux-gnu/libelf.so.1=libelf1

test-tools: tools
	@scripts/install gdb=gdb objdump=binutils tcpdump=tcpdump 'llvm-readobj?(-+([0-9]))=llvm'
	@scripts/install cpio=cpio /usr/include/bpf/libbpf.h=libbpf-dev
	@scripts/install --optional perf=linux-perf qemu-x86_64=qemu-user
	@scripts/install --optional clang-14=clang-14 clang-19=clang-19 clang-22=clang-22
	@scripts/install --optional /usr/src/gcc-12=gcc-12-source xz=xz-utils /usr/include/uthash.h=uthash-dev \
	    /usr/include/bsd/sys/tree.h=libbsd-dev /usr/include/xxhash.h=libxxhash-dev \
	    /usr/include/stb/stb_image.h=libstb-dev /usr/share/matplotlib/mpl-data=python-matplotlib-data
	@scripts/install-clang-23

bench-tools: tools
	@scripts/install clang-19=clang-19 llc-19=llvm-19 /usr/include/gc.h=libgc-dev valgrind=valgrind \
	    lua5.4=lua5.4 luajit=luajit
	@scripts/install /usr/src/gcc-12=gcc-12-source xz=xz-utils /usr/include/uthash.h=uthash-dev \
	    /usr/include/bsd/sys/tree.h=libbsd-dev /usr/include/xxhash.h=libxxhash-dev /usr/src/libxcrypt=libxcrypt-source \
	    /usr/include/stb/stb_image.h=libstb-dev /usr/share/matplotlib/mpl-data=python-matplotlib-data
	@scripts/install-clang-23

portable-tools:
	@scripts/install qemu-aarch64=qemu-user aarch64-linux-gnu-gcc=gcc-aarch64-linux-gnu \
	    /usr/aarch64-linux-gnu/lib/libc.a=libc6-dev-arm64-cross

clean:
	cargo clean
