/*
 * Draining the OSTs whose drives are failing. The MDS begins such a drain once for an OST, so one
 * that an administrator stops, or that finds no room, stays stopped. That is forgotten after the
 * drive has been sound for a day.
 */
#pragma once

#include "mds/map.h"

/* Begins the drains that are due and safe, and gives each failing drive its `advice`. */
void evacuate_tick(struct mds *mds);
/* An administrator has put @ost back in use. The caller saves its record. */
void evacuate_forbid(struct ost *ost);
