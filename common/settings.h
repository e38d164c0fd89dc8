/*
 * Every setting, declared once. Parsing, validation and docs/settings.md come from this table.
 * In YAML, "client.cache_size" is the key cache_size in the section client.
 */
#pragma once

#include <stdio.h>

#include "common/base.h"

#define SETTINGS_DEFAULT_FILE "/etc/sheen/sheen.yaml"
/* Names the settings file when no flag or mount option does. */
#define SETTINGS_FILE_VARIABLE "SHEEN_CONFIG"

/* Atomic, because a live setting changes under the threads that read it. */
typedef _Atomic uint64_t setting_number, setting_size, setting_duration;
typedef _Atomic int setting_level; /* an enum log_level */
typedef char setting_text[512];

/* When a value that the MDS keeps takes effect. */
enum setting_scope {
	SETTING_LIVE,  /* at once; never a text */
	SETTING_START, /* as a daemon next starts */
	SETTING_HOST,  /* never: it differs by host, or is needed before the MDS's store is read */
};

/* X(section, key, type, scope, default, least, most, help) */
/* clang-format off */
#define SETTINGS(X) \
	X(log, level, level, LIVE, "info", "", "", \
	  "How much to log: error, warning, info or debug.") \
	X(net, listen, text, HOST, "", "", "", \
	  "NIDs on which a server listens, joined by commas. By default an MDS takes every " \
	  "address, and an OST a free port on each interface.") \
	X(net, interfaces, text, HOST, "", "", "", \
	  "The interfaces that may be found as rails, joined by commas. By default all are, but " \
	  "for bridges and tunnels.") \
	X(net, rail_timeout, duration, LIVE, "300ms", "40ms", "10m", \
	  "How long a rail may stay silent before the server's other rails are tried.") \
	X(net, timeout, duration, LIVE, "10s", "100ms", "10m", \
	  "How long a peer may stay silent before its connection is dropped and made again.") \
	X(net, credits, number, START, "64", "4", "1024", \
	  "Calls that a peer may have in flight on one connection.") \
	X(net, polling, duration, START, "1ms", "0us", "10ms", \
	  "How long a loop that is serving small requests polls before it sleeps, while a CPU " \
	  "is idle.") \
	X(mds, client_timeout, duration, START, "15s", "1s", "10m", \
	  "How long a silent client may block others before it is evicted.") \
	X(mds, scrub_rate, size, LIVE, "64M", "64K", "1T", \
	  "What a scrub reads of each OST in a second.") \
	X(mds, scrub_interval, duration, LIVE, "720h", "0", "8760h", \
	  "The time from the end of a scrub until the next starts by itself; 0 is never.") \
	X(mds, rebuild_delay, duration, LIVE, "10m", "0", "8760h", \
	  "How long an OST may be away before its copies and pieces are rebuilt on others.") \
	X(mds, fold_delay, duration, LIVE, "30s", "100ms", "8760h", \
	  "How long a coded file must be unchanged before its overlay is coded too.") \
	X(mds, audit_size, size, LIVE, "1G", "0", "1T", \
	  "The most that the audit log keeps; 0 turns it off, and drops what it has.") \
	X(mds, ticket_lifetime, duration, START, "1h", "1s", "24h", \
	  "How long an OST accepts the ticket that a client gets with each renewal.") \
	X(mds, failover_time, duration, HOST, "4s", "500ms", "10m", \
	  "How long an MDS on PostgreSQL may commit nothing before a standby takes over.") \
	X(mds, database, text, HOST, "", "", "", \
	  "For an MDT in PostgreSQL: the connection string, in place of the one in its label.") \
	X(mds, cached_inodes, number, LIVE, "200000", "64", "1000000000", \
	  "Inodes kept in memory.") \
	X(mds, store_cache_size, size, HOST, "128M", "1M", "1T", \
	  "Block cache of the metadata store.") \
	X(mds, drain_failing, number, LIVE, "0", "0", "2000", \
	  "How many OSTs may be draining at once because their drives are failing; 0 only warns.") \
	X(mds, drive_interval, duration, LIVE, "1m", "100ms", "24h", \
	  "How often the MDS reads the SMART log of its drive.") \
	X(web, listen, text, START, "127.0.0.1:7987", "", "", \
	  "Where the MDS serves the dashboard, the API and metrics; empty is nowhere.") \
	X(web, certificate, text, START, "", "", "", "A PEM file with the certificates for TLS.") \
	X(web, private_key, text, START, "", "", "", \
	  "A PEM file with the key of the first of those.") \
	X(web, job_series, number, LIVE, "100", "0", "1000", \
	  "The most jobs that have metrics of their own; the others are added up.") \
	X(oss, drive_interval, duration, LIVE, "1m", "100ms", "24h", \
	  "How often a target reads the SMART log of its drive.") \
	X(oss, buffer_size, size, START, "128M", "32M", "64G", \
	  "Memory for data in flight, for each target. RDMA locks it.") \
	X(oss, index_cache_size, size, START, "32M", "1M", "1T", \
	  "Block cache of each target's index.") \
	X(oss, rebuild_share, number, LIVE, "20", "1", "100", \
	  "The percentage of its time that rebuilding and moving get on an OST that is in use.") \
	X(oss, fair_depth, size, LIVE, "16M", "1M", "64G", \
	  "What a target has under way while jobs compete, unless it serves more in 20 ms.") \
	X(oss, grant_timeout, duration, START, "5m", "1s", "24h", \
	  "How long space stays granted to a client that has no connection to the target.") \
	X(oss, tombstone_time, duration, LIVE, "24h", "1m", "8760h", \
	  "How long a destroyed object is remembered, to refuse writes that arrive late.") \
	X(client, loops, number, START, "0", "0", "64", \
	  "Threads that serve a mount; 0 is one for every four CPUs, up to eight.") \
	X(client, cache_size, size, START, "256M", "32M", "1T", \
	  "Memory for read-ahead and write-behind. RDMA locks it.") \
	X(client, cached_inodes, number, LIVE, "100000", "0", "1000000000", \
	  "Unused inodes that a mount keeps, beside the kernel's directories and cached files.") \
	X(client, cached_names, number, LIVE, "500000", "0", "1000000000", \
	  "Names that a mount remembers without an inode: listed, absent or dropped ones.") \
	X(client, read_ahead, size, LIVE, "16M", "0", "4G", \
	  "How far ahead of a sequential reader to fetch, at most.") \
	X(client, stream_size, size, LIVE, "64M", "0", "1T", \
	  "A file of this size is read around the kernel's cache, the first time; 0 is never.") \
	X(client, write_behind, size, LIVE, "64M", "1M", "64G", \
	  "Written data that may wait for its OSTs; at most half the cache is used.") \
	X(client, rpc_size, size, START, "4M", "64K", "16M", \
	  "The most data in one call to an OST.") \
	X(client, rpcs_in_flight, number, LIVE, "8", "1", "256", \
	  "Reads, and writes, that one job runs at once on each OST.") \
	X(client, slow_time, duration, LIVE, "3s", "50ms", "10m", \
	  "How long a read of protected data waits for an OST before it turns to others.") \
	X(client, connect_timeout, duration, HOST, "10s", "100ms", "24h", \
	  "How long mounting waits for the MDS.") \
	X(client, max_locks, number, LIVE, "65536", "16", "262144", \
	  "File locks that a mount's processes may hold and wait for, together.") \
	X(client, disk_cache, text, HOST, "", "", "", \
	  "A directory on this node's own disk, in which to keep what is read.") \
	X(client, disk_cache_size, size, START, "0", "0", "1024T", \
	  "The most that it holds; 0 is half of its file system.") \
	X(client, rings, number, START, "256", "0", "4096", \
	  "Rings of libsheen that one user may have open; 0 leaves programs to ordinary calls.") \
	X(client, job_variable, text, START, "SLURM_JOB_ID", "", "", \
	  "The environment variable that names a process's job.") \
	X(debug, faults, text, HOST, "", "", "", "Fault points to arm, for tests.")
/* clang-format on */

enum {
#define X(section, key, ...) SETTING_##section##_##key,
	SETTINGS(X)
#undef X
	SETTING_COUNT
};

struct settings {
#define X(section, key, type, ...) setting_##type section##_##key;
	SETTINGS(X)
#undef X
	bool pinned[SETTING_COUNT]; /* by settings_assign, against what the MDS keeps */
};

struct setting {
	const char *section, *key;
	const struct setting_type *type;
	size_t offset;
	enum setting_scope scope;
	const char *preset, *least, *most, *help;
};
extern const struct setting settings_table[SETTING_COUNT];

/* "live", "start" or "host". */
const char *setting_scope_name(enum setting_scope scope);
/* The index of "section.key", or -ENOENT with an error that lists what there is. */
int settings_find_name(const char *name, struct error *error);
/* The same by its two parts, and for the first setting of a section. */
int settings_find(const char *section, const char *key, struct error *error);
int settings_find_section(const char *section, struct error *error);
int settings_set(struct settings *settings, int index, const char *value, struct error *error);
/* Copies one setting, and tells whether it differed. With @only_compare it copies nothing. */
bool settings_adopt(struct settings *to, const struct settings *from, int index, bool only_compare);

void settings_defaults(struct settings *settings);

/*
 * Applies a YAML file on top of @settings, or none of it: the error names the file and the line.
 * A NULL @path means $SHEEN_CONFIG, or else the default file if that exists.
 */
int settings_load(struct settings *settings, const char *path, struct error *error);

/* Applies "section.key=value", and pins it unless "?=" is written. -ENOENT: no such setting. */
int settings_assign(struct settings *settings, const char *assignment, struct error *error);

/* The table of docs/settings.md. */
void settings_print_reference(FILE *out);
