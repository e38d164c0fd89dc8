/*
 * Both of lnet's drivers, in memory. No socket is made and no name is looked up: a NID leads to the
 * endpoint of this process that listens on its port, whatever its host.
 */
#pragma once

#include "tests/fuzz/world.h"

/* A NID with that port. */
struct nid_list pipes_nids(uint16_t port, enum nid_kind kind);
MAY_WAIT void pipes_listen(struct lnet *net, uint16_t port, enum nid_kind kind);

/* Ends every connection that there is. */
void pipes_break_all(void);

/* Takes the place of what one end of the next connection hears, or records it. */
struct tap {
	bool at_dialer;
	bool once_open;		 /* it lets the handshake by */
	struct input *recording; /* if NULL, that end hears only what pipes_inject gives */
	struct lnet_conn *conn;	 /* that end, from when the tap is on until it has ended */
	bool opened;
};
void pipes_tap(struct tap *tap);
/* With @in_place, bytes within a frame go straight to where they belong, as TCP puts them. */
void pipes_inject(struct tap *tap, const uint8_t *data, size_t size, bool in_place);
