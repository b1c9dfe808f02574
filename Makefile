BUILD ?= build
SANITIZED = $(BUILD)-sanitize
PORTABLE = $(BUILD)-portable
PREFIX ?= /usr/local
CARRY ?= build-carry
# The tests mostly wait, so more run at once than there are cores.
TEST_JOBS ?= 4
# The one that has PyTorch, JAX and CuPy, so it is looked up before the path changes.
GPU_PYTHON := $(shell command -v python3)
export PATH := $(CURDIR)/.deps/venv/bin:$(PATH)

.PHONY: all setup test check test-sanitized test-long test-races test-rdma test-gpu test-packages test-kubernetes test-latest install portable package fuzz lint demo carry clean

all:
	cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS)
	cmake --build $(BUILD)

setup:
	scripts/setup

test:
	scripts/setup --test
	$(MAKE) check

check: all
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error -j $(TEST_JOBS)
	YONDER_BUILD=$(BUILD) pytest -n $(TEST_JOBS) $(PYTEST_FLAGS)

# The CUDA programs that the tests run are compiled once, for both builds.
test-sanitized:
	YONDER_PROGRAMS=$(BUILD)/programs $(MAKE) check BUILD=$(SANITIZED) CMAKE_FLAGS=-DYONDER_SANITIZE=ON

# The full-length versions of tests that `make test` runs briefly.
test-long: all
	YONDER_BUILD=$(BUILD) pytest tests/long $(PYTEST_FLAGS)

test-races: all
	cmake -S . -B $(BUILD)-races -G Ninja -DYONDER_SANITIZE_THREADS=ON
	cmake --build $(BUILD)-races --target products
	YONDER_PROGRAMS=$(BUILD)/programs YONDER_BUILD=$(BUILD)-races pytest -n 2 tests/races $(PYTEST_FLAGS)

# Boots a kernel with soft RoCE under QEMU, which is too slow for `make test`.
test-rdma: all
	YONDER_BUILD=$(BUILD) tests/rdma/run

# Holds Yonder against NVIDIA's driver. GPU_FLAGS=--help lists the ways to choose a part.
test-gpu: all
	YONDER_BUILD=$(BUILD) $(GPU_PYTHON) tests/gpu/run.py $(GPU_FLAGS)

fuzz:
	BUILD=$(BUILD) tests/fuzz/run $(FUZZ_SECONDS)

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

# The programs as the packages have them: for glibc 2.28 and later, with a current OpenSSL.
portable:
	scripts/setup --package
	cmake -S . -B $(PORTABLE) -G Ninja --toolchain packaging/portable/toolchain.cmake --no-warn-unused-cli \
		-DYONDER_READFIX=OFF $(CMAKE_FLAGS)
	cmake --build $(PORTABLE) --target products

# A .deb, a tarball and a wheel, in $(BUILD)/packages.
package: portable
	rm -rf $(BUILD)/packages
	cpack --config $(PORTABLE)/CPackConfig.cmake -B $(abspath $(BUILD))/packages
	rm -rf $(BUILD)/packages/_CPack_Packages
	python3 -m pip wheel --quiet --no-deps --wheel-dir $(BUILD)/packages . \
		--config-settings=cmake.source-dir=packaging/portable --config-settings=build.targets=all \
		--config-settings=cmake.define.YONDER_BUILT=$(abspath $(PORTABLE)) \
		--config-settings=wheel.tags=py3-none-manylinux_2_28_x86_64

test-packages: all package
	YONDER_BUILD=$(BUILD) pytest tests/packages $(PYTEST_FLAGS)

# Runs a whole Kubernetes node in namespaces of its own, and so needs root.
test-kubernetes: all package
	scripts/setup --kubernetes
	YONDER_BUILD=$(BUILD) pytest tests/kubernetes $(PYTEST_FLAGS)

# Fetches the newest release of each framework into .deps/latest: about 20 GB, which later runs reuse.
test-latest: all
	YONDER_BUILD=$(BUILD) pytest tests/latest $(PYTEST_FLAGS)

lint: all
	BUILD=$(BUILD) scripts/lint

demo: setup
	$(MAKE) all
	YONDER_BUILD=$(BUILD) examples/demo

carry: all portable
	YONDER_BUILD=$(BUILD) scripts/carry $(PORTABLE) $(CARRY)

clean:
	rm -rf $(BUILD) $(SANITIZED) $(PORTABLE) $(BUILD)-fuzz $(BUILD)-races $(CARRY)
