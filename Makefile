CLOUD ?= local
# Debian's sid has HTCondor 25, and trixie has 23.9.
TESTS = cargo test --locked --test e2e -- --test-threads 6
SHELL_SCRIPTS = .ci/run benches/*.sh benches/race/updraft benches/race/*.sh benches/race/tardis/*.sh deploy/*/*.sh examples/*/*.sh scripts/*.sh src/pool/templates/*.sh src/site/cluster/batch/scripts/*.sh tests/lab/*.sh tests/lab/openstack/*.sh
TARGET_DIR = $(or $(CARGO_TARGET_DIR),target)

.PHONY: bench build demo lint package soak test test-all test-guest

build:
	cargo build --locked --release

bench: build
	cargo build --locked --release --examples
	benches/hook.sh $(TARGET_DIR)/release/updraft sid
	benches/hook.sh $(TARGET_DIR)/release/updraft trixie
	LONGEST=6 benches/churn.sh $(TARGET_DIR)/release/updraft sid
	benches/churn.sh $(TARGET_DIR)/release/updraft sid
	$(TARGET_DIR)/release/examples/planner 1
	$(TARGET_DIR)/release/examples/planner 10
	benches/fleet.sh $(TARGET_DIR)/release/updraft $(TARGET_DIR)/release/examples/fleet sid
	benches/queue.sh $(TARGET_DIR)/release/updraft sid
	benches/claim.sh $(TARGET_DIR)/release/updraft sid
	$(TARGET_DIR)/release/examples/locality
	benches/array.sh $(TARGET_DIR)/release/updraft sid
	$(if $(TRACE),benches/sharing.sh $(TARGET_DIR)/release/updraft $(TRACE))
	benches/race/run.sh $(TARGET_DIR)/release/updraft sid

demo:
	cargo build --locked
	STAY=$(STAY) scripts/demo.sh $(TARGET_DIR)/debug/updraft $(CLOUD)

lint:
	scripts/lint.sh $(SHELL_SCRIPTS)

package:
	scripts/package.sh $(TARGET_DIR)/packages

soak: build
	cargo run --locked --release --example soak 0 20000
	benches/soak.sh $(TARGET_DIR)/release/updraft sid

test:
	scripts/test.sh $(TESTS)

test-all: test
	tests/lab/run.sh trixie $(TESTS)

test-guest:
	cargo test --locked --test e2e --no-run
	tests/lab/guest.sh sid cargo test --locked --test e2e a_real_guest -- --ignored --nocapture
