/* The process's counters, declared once. Safe from any thread. */
#pragma once

#include <stdatomic.h>

#include "common/base.h"

/* X(name, help) */
/* clang-format off */
#define COUNTERS(X) \
	X(net_calls_sent, "Calls made to peers.") \
	X(net_calls_served, "Calls answered.") \
	X(net_tcp_connections, "TCP connections that passed the handshake.") \
	X(net_verbs_connections, "RDMA connections that passed the handshake.") \
	X(net_refused_connections, "Connections ended for a bad key or a malformed message.") \
	X(net_rails_failed, "Silent connections given up for another rail.") \
	X(net_rdma_reads, "RDMA READ work requests.") \
	X(net_rdma_writes, "RDMA WRITE work requests.") \
	X(net_registrations, "Memory regions registered.") \
	X(net_bulk_bytes_copied, "Bulk bytes copied between buffers of this process.") \
	X(mds_commits, "Flushes of the metadata store.") \
	X(mds_changes, "Changes committed.") \
	X(mds_recalls, "Leases recalled.") \
	X(mds_evictions, "Clients evicted.") \
	X(mds_migrations, "Files given a new layout, or folded.") \
	X(mds_spills, "Components placed in another pool because theirs was full.") \
	X(oss_bytes_written, "Object bytes written.") \
	X(oss_bytes_read, "Object bytes read.") \
	X(oss_bytes_copied, "Object bytes that the store copied: tiny or unaligned pieces.") \
	X(oss_bytes_mended, "Object bytes rebuilt, caught up or moved here.") \
	X(oss_flushes, "Flushes of data files.") \
	X(oss_commits, "Flushes of the index.") \
	X(checksum_errors, "Blocks whose checksum did not match.") \
	X(client_kernel_requests, "Requests read from the kernel.") \
	X(client_read_calls, "Reads sent to OSTs.") \
	X(client_write_calls, "Writes sent to OSTs.") \
	X(client_files_fetched_ahead, "Small files fetched before anybody read them.") \
	X(client_ring_operations, "Reads and writes that came through libsheen's rings.") \
	X(client_files_by_name, "Whole files read for libsheen, with no open.") \
	X(client_direct_bytes, "Bytes moved straight between OSTs and processes' buffers.") \
	X(client_gpu_bytes, "Those of them that RDMA moved to or from GPU memory.") \
	X(client_disk_hit_bytes, "Bytes read from the disk cache.") \
	X(client_disk_missed_bytes, "Bytes that the disk cache lacked.") \
	X(client_disk_stored_bytes, "Bytes written to the disk cache.") \
	X(client_disk_errors, "Reads and writes of the disk cache that met damage or failed.") \
	X(client_rows_coded, "Rows of erasure-coded files written with their parity.") \
	X(client_failed_fetches, "Reads of a copy or a piece that failed, and were left to others.") \
	X(client_slowed_writes, "Writes delayed because earlier ones were over a second old.") \
	X(client_logged_changes, "Changes made through the log, with no wait for the MDS.") \
	X(client_mds_calls, "Calls to the MDS, but for renewals.")
/* clang-format on */

enum counter {
#define X(name, help) COUNTER_##name,
	COUNTERS(X)
#undef X
	COUNTER_COUNT
};

extern _Atomic uint64_t counter_values[COUNTER_COUNT];
extern const char *const counter_names[COUNTER_COUNT], *const counter_helps[COUNTER_COUNT];

#define counter_add(name, n)                                                                       \
	atomic_fetch_add_explicit(&counter_values[COUNTER_##name], n, memory_order_relaxed)
