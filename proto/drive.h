/* A drive's health as a message. */
#pragma once

#include "common/drive.h"
#include "common/record.h"
#include "proto/drive.pb-c.h"

static inline Sheen__Smart drive_smart_message(const struct smart *smart)
{
	Sheen__Smart message = SHEEN__SMART__INIT;

	message.critical_warning = smart->critical_warning;
	message.temperature = smart->temperature;
	message.available_spare = smart->available_spare;
	message.spare_threshold = smart->spare_threshold;
	message.percentage_used = smart->percentage_used;
	message.media_errors = smart->media_errors;
	message.power_on_hours = smart->power_on_hours;
	message.unsafe_shutdowns = smart->unsafe_shutdowns;
	return message;
}

/* Polls @watch. The caller frees the result with message_free. */
static inline Sheen__Drive *drive_describe(struct drive_watch *watch, uint64_t interval,
					   const struct drive_counts *counts)
{
	struct drive_health health = drive_watch_poll(watch, interval, counts);
	Sheen__Drive drive = SHEEN__DRIVE__INIT;
	Sheen__Smart smart;

	if (health.smart) {
		smart = drive_smart_message(health.smart);
		drive.smart = &smart;
	}
	drive.device = health.device.name;
	drive.model = health.device.model;
	drive.serial = health.device.serial;
	drive.io_errors = counts->io_errors;
	drive.checksum_errors = counts->checksum_errors;
	drive.reads = counts->reads.count;
	drive.read_time = counts->reads.time;
	drive.writes = counts->writes.count;
	drive.write_time = counts->writes.time;
	drive.flushes = counts->flushes.count;
	drive.flush_time = counts->flushes.time;
	drive.failing = (char *)(health.failing ? health.failing : "");
	drive.warning = (char *)(health.warning ? health.warning : "");
	drive.unread = (char *)(health.unread ? health.unread : "");
	return message_copy(&drive.base);
}
