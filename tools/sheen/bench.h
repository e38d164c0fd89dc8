/*
 * sheen bench. Targets are measured one at a time, so that none slows another. All that can wait
 * for a server runs as a step of worker.h, and all files lie in one new directory of its own.
 */
#pragma once

#include <sys/types.h>

#include "common/target.h"
#include "lnet/key.h"
#include "tools/mounts.h"

/* The size of large reads and writes, and of small reads. */
#define BENCH_BLOCK MIB
#define BENCH_SMALL (4 * KIB)

/* So many bytes or calls took so long. An amount of 0 was not measured. */
struct sample {
	uint64_t amount, time;
};

/* Causes come before their effects: a slow link makes slow writes. */
enum figure {
	FIGURE_ROUND_TRIP,
	FIGURE_NETWORK,
	FIGURE_WRITE,
	FIGURE_READ,
	FIGURE_SMALL_READ,
	FIGURE_COUNT
};

struct bench_target {
	struct target_name name;
	uint32_t index;
	const char *nids;
	const char *state; /* "ok", or a word for why it has figures missing */
	struct error why;  /* unless it is ok */
	uint64_t size;	   /* the most to write */
	struct sample samples[FIGURE_COUNT];
	/* The small reads made, and the calls to OSTs that the mount sent meanwhile. */
	uint64_t small_reads, small_read_calls;
	/* How many times slower than the others it is, where that is clear; otherwise 0. */
	double slower[FIGURE_COUNT];
};

enum bench_call {
	BENCH_CREATE,
	BENCH_STAT,
	BENCH_REMOVE,
	BENCH_CALL_COUNT
};

/* A directory that this node owns, and one that it does not. */
enum bench_place {
	BENCH_OWNED,
	BENCH_SHARED,
	BENCH_PLACE_COUNT
};

struct bench_rate {
	struct sample sample;
	uint64_t logged, mds_calls; /* by the mount, meanwhile */
};

/* The directory of its files. */
struct bench_dir {
	char name[32];
	bool may_exist;
	ino_t ino; /* 0 until it is known to be ours */
};

struct bench {
	const char *path;
	uint64_t size, time, files, timeout;
	struct mount_info mount;
	bool has_key;
	struct key key;
	struct bench_dir dir;
	const char *fsname;
	struct bench_target mdt, *osts;
	size_t ost_count;
	struct bench_rate rates[BENCH_PLACE_COUNT][BENCH_CALL_COUNT];
};

/* bench_dir.c. Removing does nothing unless the directory may exist. */
int bench_dir_make(struct bench *bench, struct error *error);
int bench_dir_remove(struct bench *bench, struct error *error);
/* For steps: makes it the working directory. */
int bench_dir_enter(const struct bench *bench, struct error *error);
/* For steps in it: one of the mount's counters; and a layout of one OST, or of any if NULL. */
int bench_dir_counter(const char *name, uint64_t *value, struct error *error);
int bench_dir_set_layout(int fd, const uint32_t *index, struct error *error);

/* Each fills in the samples that it gets to. Errors are also those of worker_run. */
int bench_round_trip(const struct bench *bench, struct bench_target *target, struct error *error);
/* It succeeds with no sample if there is no key that the server accepts. */
int bench_bandwidth(const struct bench *bench, struct bench_target *ost, struct error *error);
int bench_data(const struct bench *bench, struct bench_target *ost, struct error *error);
int bench_names(struct bench *bench, enum bench_place place, struct error *error);

/* bench_report.c. Judging sets `slower` of every OST. */
void bench_judge(struct bench *bench);
bool bench_is_ok(const struct bench_target *target);
bool bench_is_slow(const struct bench_target *target);
/* Keeps the better of the two. */
void bench_keep_best(struct sample *best, struct sample sample);
/* Fails, naming the targets, if any is slow or could not be measured. */
int bench_verdict(const struct bench *bench, struct error *error);
/* @failure is the line that the command fails with, or NULL. */
void bench_print(const struct bench *bench, bool json, const char *failure);
