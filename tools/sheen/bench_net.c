/* Measures the network to a server, with messages that lnet answers by itself. */
#include "common/fiber.h"
#include "common/record.h"
#include "lnet/frame.h"
#include "tools/remote.h"
#include "tools/sheen/bench.h"
#include "tools/sheen/worker.h"

/* Each is a new connection. The quickest counts: the others also waited for a CPU. */
#define PROBES 5
#define STREAMS 4

struct job {
	const struct bench *bench;
	const char *nids;
	struct nid_list server;
	struct buf_pool *pool;
	struct lnet_peer *peer;
	struct iovec block;
	uint64_t sent, end;
	struct error *error;
	struct sample sample;
};

static MAY_WAIT int probe(struct lnet *net, void *arg, struct error *error)
{
	struct job *job = arg;
	size_t nid = 0;

	for (unsigned answers = 0; answers < PROBES;) {
		uint64_t time, deadline = clock_now() + job->bench->timeout;
		int err = lnet_probe(net, &job->server.at[nid], deadline, &time, error);

		worker_beat();
		if (!err) {
			bench_keep_best(&job->sample, (struct sample){ 1, time });
			answers++;
		} else if (answers || ++nid == job->server.count) {
			return err;
		}
	}
	return 0;
}

static int time_round_trip(void *state, struct error *error)
{
	struct job *job = state;
	int err = nid_list_parse(&job->server, job->nids, error);

	return err ? err : remote_run(NULL, probe, job, error);
}

int bench_round_trip(const struct bench *bench, struct bench_target *target, struct error *error)
{
	struct job job = { .bench = bench, .nids = target->nids };
	/* A silent NID must reach its own deadline, so that the next is tried. */
	int err = worker_run(time_round_trip, &job, sizeof(job), 2 * bench->timeout, error);

	bench_keep_best(&target->samples[FIGURE_ROUND_TRIP], job.sample);
	return err;
}

/* The server takes a ping's bulk data into memory as it would a write's, and then drops it. */
static MAY_WAIT int stream(void *arg)
{
	struct job *job = arg;
	struct lnet_call call = { .opcode = (enum opcode)FRAME_OP_PING,
				  .send = &job->block,
				  .send_count = 1 };

	while (job->sent < job->bench->size && (!job->sent || clock_now() < job->end)) {
		job->sent += BENCH_BLOCK;

		int err = lnet_peer_call(job->peer, &call);

		if (err)
			return error_set(job->error, err, "%s", call.error.text);
		message_free(call.reply);
		worker_beat();
	}
	return 0;
}

static MAY_WAIT int run_streams(struct job *job)
{
	uint64_t start = clock_now();
	struct group group;

	job->end = start + job->bench->time;
	group_init(&group, 0);
	for (int i = 0; i < STREAMS; i++)
		group_spawn(&group, stream, job);

	int err = group_join(&group);

	if (!err)
		job->sample = (struct sample){ job->sent, clock_now() - start };
	return err;
}

static MAY_WAIT int send_blocks(struct lnet *net, void *arg, struct error *error)
{
	struct job *job = arg;
	SCOPED(buf) struct buf *buf = buf_alloc(job->pool, BENCH_BLOCK, NEVER);

	random_bytes(buf->data, BENCH_BLOCK);
	job->block = (struct iovec){ buf->data, BENCH_BLOCK };
	job->error = error;
	job->peer = lnet_peer_new(net, &job->server);

	int err = lnet_peer_ping(job->peer, 0, NULL, error);

	if (!err)
		err = run_streams(job);
	lnet_peer_free(job->peer);
	/* An OSS accepts only its own key, and a user may have too little locked memory. */
	return lnet_error_is_lasting(err) ? 0 : err;
}

static int time_bandwidth(void *state, struct error *error)
{
	struct job *job = state;
	int err = nid_list_parse(&job->server, job->nids, error);

	if (!err)
		err = buf_pool_create(&job->pool, BENCH_BLOCK, error);
	if (err)
		return err;
	err = remote_run_bulk(&job->bench->key, job->pool, send_blocks, job, error);
	buf_pool_destroy(job->pool);
	return err;
}

int bench_bandwidth(const struct bench *bench, struct bench_target *ost, struct error *error)
{
	struct job job = { .bench = bench, .nids = ost->nids };

	if (!bench->has_key)
		return 0;

	int err = worker_run(time_bandwidth, &job, sizeof(job), bench->timeout, error);

	bench_keep_best(&ost->samples[FIGURE_NETWORK], job.sample);
	return err;
}
