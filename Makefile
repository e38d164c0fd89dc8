# make            build into $(BUILD); SANITIZE=1 adds ASan and UBSan, WERROR=1 fails on warnings
# make run        start a cluster in $(CLUSTER) and leave it mounted; `make stop` ends it
# make test       run the $(STAGES) of scripts/test
# make soak       run the cluster tests longer and larger; PART=name and SEEDS=first-last select
# make fuzz       run each libFuzzer target for SECONDS=60, or ONLY=name; SECONDS=0 runs fixed inputs
# make lint       check format and style, and build with WERROR=1
# make bench      measure against four other file systems; ONLY=, SYSTEMS= and ROUNDS= select
#                 ONLY=scaleout,delay,many,aged,crowd,mmap,torch,...: see docs/testing.md
# make install    honours PREFIX and DESTDIR, as does `make uninstall`
# make deb        build the Debian packages, into $(BUILD)
# make deps       install all that building, testing and linting need, to work offline afterwards
#
# All but the first install what they lack from Debian's packages.
BUILD ?= $(if $(SANITIZE),build/sanitize,build)
CFLAGS ?= -O2 -g
PREFIX ?= /usr/local
CLUSTER ?= local
STAGES ?= unit cluster power rxe

PACKAGES := liburing libprotobuf-c yaml-0.1 libcrypto libisal fuse3 libibverbs librdmacm jansson \
	blkid mount libpq libmicrohttpd
SANITIZERS := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
PREPROCESS = -std=gnu11 -D_GNU_SOURCE -DFUSE_USE_VERSION=314 -I. -isystem $(BUILD)/gen \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES))) $(CPPFLAGS)
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wno-unused-parameter \
	$(if $(WERROR),-Werror)
COMPILE = $(CC) $(PREPROCESS) $(WARNINGS) $(SANITIZERS) $(CFLAGS) -pthread -MD -MP
LINK = $(CC) $(SANITIZERS) $(CFLAGS) $(LDFLAGS) -pthread -Wl,--as-needed
# Messages and RocksDB make many small allocations. The sanitizers bring an allocator of their own.
ALLOCATOR := $(if $(SANITIZE),,-Wl,--no-as-needed -ljemalloc)
LIBS = $(shell pkg-config --libs $(PACKAGES)) -lrocksdb -lnvme -lm $(ALLOCATOR)

sources = $(filter-out %/main.c,$(wildcard $(1)/*.c $(1)/*/*.c))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
library = $(patsubst %,$(BUILD)/lib/lib%.a,$(1))

PROTOS := $(wildcard proto/*.proto)
GENERATED := $(PROTOS:%.proto=$(BUILD)/gen/%.pb-c.c)
BASE := $(call library,lnet proto common)
PROGRAMS := $(addprefix $(BUILD)/bin/,sheen sheen-mds sheen-oss mkfs.sheen mount.sheen umount.sheen)
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))
FUZZERS := $(patsubst tests/fuzz/%.c,$(BUILD)/tests/%,$(wildcard tests/fuzz/fuzz_*.c))
BENCH_PROGRAMS := $(addprefix $(BUILD)/tests/bench_,stream files crowd)
LIBSHEEN := $(BUILD)/lib/libsheen.so.1
# Stands in for the CUDA driver.
STAND_IN := $(BUILD)/tests/cuda/libcuda.so.1

.PHONY: all unit-tests fuzzers bench-programs deps run stop test soak fuzz lint checkers bench \
	install uninstall deb clean
.SECONDARY:
.DELETE_ON_ERROR:
.SECONDEXPANSION:

all: $(PROGRAMS) $(LIBSHEEN)
unit-tests: $(UNIT_TESTS) $(STAND_IN)
fuzzers: $(FUZZERS)
bench-programs: $(BENCH_PROGRAMS) $(BUILD)/tests/bench_ring

$(GENERATED) $(GENERATED:.c=.h) &: $(PROTOS)
	@mkdir -p $(BUILD)/gen
	protoc-c --c_out=$(BUILD)/gen $(PROTOS)

$(BUILD)/obj/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(COMPILE) -c -o $@ $<

$(BUILD)/gen/%.o: $(BUILD)/gen/%.c
	@echo "CC $<"
	@$(COMPILE) -c -o $@ $<

$(call library,proto): $(GENERATED:.c=.o)
$(BUILD)/lib/lib%.a: $$(call objects,$$(call sources,$$*))
	@mkdir -p $(@D)
	@rm -f $@
	@$(AR) qcs $@ $^

# A program is the files of its folder under tools/; the files directly in tools/ are shared.
tool = $(call objects,$(wildcard tools/$(1)/*.c tools/*.c))
$(BUILD)/bin/sheen-mds: $(call objects,mds/main.c) $(call library,mds) $(BASE)
$(BUILD)/bin/sheen-oss: $(call objects,oss/main.c) $(call library,oss) $(BASE)
$(BUILD)/bin/sheen: $(call tool,sheen) $(call library,mds) $(BASE)
$(BUILD)/bin/mkfs.sheen: $(call tool,mkfs) $(call library,mds oss) $(BASE)
$(BUILD)/bin/mount.sheen: $(call tool,mount) $(call library,client-fuse) $(BASE)
$(BUILD)/bin/umount.sheen: $(call tool,umount) $(BASE)
$(BUILD)/tests/bench_stream: $(call objects,tests/bench/stream.c) $(BASE)
$(BUILD)/tests/bench_files: $(call objects,tests/bench/files.c) $(BASE)
$(BUILD)/tests/bench_crowd: $(call objects,tests/bench/crowd.c) $(call library,client-fuse) $(BASE)
$(PROGRAMS) $(BENCH_PROGRAMS):
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(LINK) -o $@ $^ $(LIBS)

# These two are loaded by programs that know nothing of the sanitizers, Python among them.
SHARED = $(CC) $(PREPROCESS) $(WARNINGS) $(CFLAGS) $(LDFLAGS) -pthread -fPIC -shared \
	-Wl,-soname,$(@F) -Wl,--no-undefined
$(LIBSHEEN): $(wildcard libsheen/*.[ch]) libsheen/exports.map proto/ring.h common/list.h common/base.h
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(SHARED) -fvisibility=hidden -Wl,--version-script=libsheen/exports.map -o $@ $(filter %.c,$^)
	@ln -sf $(@F) $(basename $@)
$(STAND_IN): tests/cluster/cuda_stand_in.c
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(SHARED) -o $@ $<
$(BUILD)/tests/bench_ring: $(call objects,tests/bench/ring.c) $(BASE) $(LIBSHEEN)
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(LINK) -o $@ $^ $(LIBS) -Wl,-rpath,'$$ORIGIN/../lib'

# tests/unit/test_FOLDER_*.c is linked with that folder's code and with all that it may use.
uses_common := common
uses_lnet := lnet proto common
uses_mds := mds $(uses_lnet)
uses_oss := oss $(uses_lnet)
uses_client := client-fuse $(uses_lnet)
folder = $(firstword $(subst _, ,$(1)))
$(BUILD)/tests/test_%: $(BUILD)/obj/tests/unit/test_%.o \
		$$(call objects,$$(wildcard tests/unit/support_$$(call folder,$$*)*.c)) \
		$$(call library,$$(uses_$$(call folder,$$*)))
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(LINK) -o $@ $^ $(LIBS) -lcmocka

# tests/fuzz/fuzz_NAME.c is linked likewise. Each __wrap_X in tests/fuzz/ takes the place of X.
fuzzes_layout := $(addprefix tools/,sheen/wish.c sheen/layout_print.c sheen/report.c cli.c) mds
fuzzes_nid := tools/mount/request.c tools/cli.c
fuzzes_handshake := oss/access.c
fuzzes_mds := mds
fuzzes_oss := oss
fuzzes_client := $(wildcard client-fuse/core/*.c)
FUZZ_SHARED := $(filter-out tests/fuzz/fuzz_%,$(wildcard tests/fuzz/*.c))
wraps = $(patsubst __wrap_%,-Xlinker --wrap=%,$(sort $(shell grep -ho '__wrap_\w*' $(1))))
$(call library,fuzz): $(call objects,$(FUZZ_SHARED))
fuzz_parts = $(call objects,tests/fuzz/fuzz.c $(filter %.c,$(1))) \
	$(call library,fuzz $(filter-out %.c,$(1)))
$(BUILD)/tests/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $$(call fuzz_parts,$$(fuzzes_$$*)) $(BASE)
	@mkdir -p $(@D)
	@echo "LINK $@"
	@$(LINK) -fsanitize=fuzzer $(call wraps,tests/fuzz/fuzz_$*.c $(FUZZ_SHARED)) -o $@ \
		-Wl,--start-group $^ -Wl,--end-group $(LIBS)

# These build in a second make, which starts only once the compiler and the libraries are there.
PARALLEL = --no-print-directory -s $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

deps:
	@scripts/deps build install deb packages test lint fuzz bench rxe siw torch

run:
	@scripts/deps build
	@$(MAKE) $(PARALLEL) all
	@scripts/demo $(BUILD)/bin "$(CLUSTER)"

stop:
	@if [ -d "$(CLUSTER)" ]; then \
		[ -x $(BUILD)/bin/sheen ] || { scripts/deps build && $(MAKE) $(PARALLEL) all; } && \
		$(BUILD)/bin/sheen local down "$(CLUSTER)"; \
	else echo "There is no cluster in $(CLUSTER)/; 'make run' starts one."; fi

# Two parts are fuzzers, for ten minutes each: 20 minutes a part on two cores.
part_fuzz := handshake,mds,oss,client
part_fuzz_parsers := frame,layout,nid,settings
ifneq ($(part_$(PART)),)
soak:
	@$(MAKE) --no-print-directory fuzz ONLY=$(part_$(PART)) SECONDS=$(or $(SECONDS),600)
endif

soak: STAGES = soak
test $(if $(part_$(PART)),,soak):
	@scripts/deps build test $(filter rxe siw,$(STAGES)) $(if $(filter cluster soak,$(STAGES)),torch) \
		$(if $(filter packages soak,$(STAGES)),deb packages) \
		$(if $(filter power,$(STAGES))$(filter soak soakpower_cuts,$(STAGES)$(PART)),rxe)
	@$(MAKE) $(PARALLEL) all unit-tests
	@SHEEN_BUILD=$(BUILD) SHEEN_PART="$(PART)" SHEEN_SEEDS="$(or $(SEEDS),$(SHEEN_SEEDS))" \
		scripts/test $(STAGES)

# Stack depth means nothing among fibers. Unwinding is for tests/fuzz/usage.c.
FUZZ_CC ?= clang
FUZZ_CFLAGS := -O1 -gline-tables-only -fexceptions -fsanitize=fuzzer-no-link \
	-fno-sanitize-coverage=stack-depth
fuzz:
	@scripts/deps build fuzz
	@$(MAKE) $(PARALLEL) BUILD=$(BUILD)/fuzz CC="$(FUZZ_CC)" CFLAGS="$(FUZZ_CFLAGS)" SANITIZE=1 fuzzers
	@tests/fuzz/run $(BUILD)/fuzz $(or $(SECONDS),60) $(ONLY)

# It has a folder of its own, because what is built already would hide its warnings.
lint:
	@scripts/deps build lint
	@$(MAKE) $(PARALLEL) BUILD=$(BUILD)/lint WERROR=1 checkers

checkers: all unit-tests bench-programs
	@scripts/lint $(PREPROCESS) $(WARNINGS)

comma := ,
WITHOUT_PEERS := idle scaleout delay many aged crowd mmap torch tuning costs protection rebuild \
	stores rails tiers fair snapshots
bench:
	@scripts/deps build bench \
		$(if $(filter-out $(WITHOUT_PEERS),$(subst $(comma), ,$(or $(ONLY),all))),peers)
	@$(MAKE) $(PARALLEL) all bench-programs
	@/usr/bin/python3 -B tests/bench/bench.py --bin $(BUILD)/bin $(if $(ONLY),--only $(ONLY)) \
		$(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(SYSTEMS),--systems $(SYSTEMS))

deb:
	@scripts/deps build install deb
	@$(MAKE) $(PARALLEL) all
	@packaging/make-debs $(BUILD)/bin $(BUILD)

install:
	@scripts/deps build install
	@$(MAKE) $(PARALLEL) all
	@PREFIX="$(PREFIX)" DESTDIR="$(DESTDIR)" scripts/install $(BUILD)/bin

uninstall:
	@PREFIX="$(PREFIX)" DESTDIR="$(DESTDIR)" scripts/install --remove

clean:
	rm -rf $(addprefix $(BUILD)/,bin fuzz gen lib lint obj tests *.deb)

# These files are built into the MDS.
$(BUILD)/obj/mds/web/assets.o: $(wildcard mds/web/assets/*)

-include $(wildcard $(BUILD)/obj/*/*.d $(BUILD)/obj/*/*/*.d)
