#include "oss/traffic.h"

#include "lnet/tally.h"

/* A little less than the time between heartbeats that nobody hurries. */
#define REPORT_INTERVAL (900 * MSEC)

Sheen__Traffic *traffic_report(struct ost *ost)
{
	const struct histogram *reads = tally_calls(ost->net, OP_READ);
	const struct histogram *writes = tally_calls(ost->net, OP_WRITE);
	uint64_t now = clock_now();

	if (ost->traffic.reported_at && now < ost->traffic.reported_at + REPORT_INTERVAL)
		return NULL;

	Sheen__Traffic *traffic = tally_rails(ost->net);

	if (!ost->traffic.reported_at)
		random_bytes(&ost->traffic.run, sizeof(ost->traffic.run));
	ost->traffic.reported_at = now;
	traffic->run = ost->traffic.run;
	traffic->time = now;
	traffic->read_bytes = ost->traffic.read_bytes;
	traffic->written_bytes = ost->traffic.written_bytes;
	traffic->reads = histogram_count(reads);
	traffic->writes = histogram_count(writes);
	traffic->read_time = reads->sum;
	traffic->write_time = writes->sum;
	return traffic;
}

MAY_WAIT int traffic_watch_rails(void *arg)
{
	struct ost *ost = arg;

	while (!ost->stopping) {
		tally_look_at_links(ost->net);
		if (!ost->stopping)
			waitq_wait(&ost->stopped, clock_now() + TALLY_LOOK_INTERVAL);
	}
	return 0;
}
