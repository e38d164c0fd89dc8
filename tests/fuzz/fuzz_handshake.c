/*
 * What a listener or a dialer hears from the first byte on. The listener lets in whom an OST does,
 * and the dialer has a key or, in the other variant, a ticket.
 */
#include "common/record.h"
#include "lnet/conn.h"
#include "oss/ost.h"
#include "tests/fuzz/stream.h"
#include "tests/fuzz/tickets.h"

#define PORT 1
#define VARIANTS 2

static struct settings settings;
/* The first frame that each end hears from a true peer. */
static struct input greetings[2][VARIANTS];

static MAY_WAIT int dial(void *peer)
{
	struct error error;
	uint64_t round_trip;

	return lnet_peer_ping(peer, clock_now() + 2 * SEC, &round_trip, &error);
}

static void keep_greeting(struct input *greeting, const struct stream *stream)
{
	struct frame frame;

	fuzz_check(!frame_decode(&frame, stream->data) && frame.kind == FRAME_GREETING);
	free(greeting->data);
	greeting->size = FRAME_HEADER_SIZE + frame.body_size;
	greeting->data = xmemdup(stream->data, greeting->size);
}

static bool starts_with(const struct stream *stream, const struct input *greeting)
{
	return greeting->size && stream->size > greeting->size &&
	       !memcmp(stream->data, greeting->data, greeting->size);
}

/*
 * The proofs cover the greetings, so a connection opens after none but a true one. That may be the
 * other variant's, since nonces repeat in this world.
 */
static void judge(const struct stream *stream)
{
	struct input *true_ones = greetings[stream->tap.at_dialer];

	if (stream->must_succeed) {
		fuzz_check(stream->tap.opened);
		keep_greeting(&true_ones[stream->variant], stream);
	}
	if (stream->tap.opened && !stream->tap.recording)
		fuzz_check(starts_with(stream, &true_ones[0]) ||
			   starts_with(stream, &true_ones[1]));
}

static MAY_WAIT void scene(void *arg)
{
	struct stream *stream = arg;
	struct ost ost = { .key = *world_key(), .access.has_issuer = true };
	struct lnet_config config = {
		.settings = &settings, .key = ost.key, .owner = &ost, .identify = access_identify
	};
	struct credential ticket = tickets_issue(1);
	struct lnet *listener = lnet_create(&config), *dialer = lnet_create(&config);
	struct nid_list nids = pipes_nids(PORT, stream->kind);
	struct lnet_peer *peer = lnet_peer_new(dialer, &nids);
	struct group dialing;

	memcpy(ost.access.issuer, tickets_issuer, SECRET_SIZE);
	if (stream->variant % VARIANTS)
		lnet_peer_set_credential(peer, &ticket);
	pipes_listen(listener, PORT, stream->kind);
	group_init(&dialing, 0);
	group_spawn(&dialing, dial, peer);
	stream_play(stream);
	group_join(&dialing);

	/* Whatever it has heard, a connection that has proved nothing is dropped in time. */
	fiber_sleep(settings.net_timeout);
	fuzz_check(!listener->stranger_count && (!stream->tap.conn || stream->tap.opened));
	lnet_peer_free(peer);
	lnet_destroy(dialer);
	lnet_destroy(listener);
	judge(stream);
}

static void prepare(void)
{
	settings_defaults(&settings);
	stream_prepare(scene, false, VARIANTS);
}

static void run(const uint8_t *data, size_t size)
{
	stream_run(scene, false, data, size);
}

const struct fuzz_target fuzz_target = { .prepare = prepare, .run = run, .mutate = stream_mutate };
