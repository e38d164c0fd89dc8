/*
 * The file of a backup: "SHEENBAK", and then frames. A frame is a length and a CRC32C, both
 * little-endian, and a record of that length. The sum runs over every record so far, so no frame
 * can be dropped or moved. The first record is a BackupHeader; BackupPages follow, up to one that
 * says that it is the last.
 *
 * Every call blocks the thread. A struct starts zeroed, and is declared SCOPED(backup_file).
 */
#pragma once

#include <stdio.h>

#include "common/record.h"
#include "proto/backup.pb-c.h"

struct backup_file {
	const char *path;
	FILE *stream;
	char *draft; /* its name until it is whole, if it has one */
	uint32_t sum;
	uint64_t bytes; /* so far */
};

/* Only its owner can read it. Nothing is seen at @path until it is published. */
int backup_file_create(struct backup_file *file, const char *path, struct error *error);
int backup_file_write(struct backup_file *file, ProtobufCMessage *record, struct error *error);
/* Puts it in the place of what is at its path, atomically and durably. */
int backup_file_publish(struct backup_file *file, struct error *error);

int backup_file_open(struct backup_file *file, const char *path, struct error *error);
/* Starts from the top, and gives a header whose label is an MDT's. The caller frees each record. */
int backup_file_read_header(struct backup_file *file, Sheen__BackupHeader **header,
			    struct error *error);
int backup_file_read_page(struct backup_file *file, Sheen__BackupPage **page, struct error *error);
/* Words for -EUCLEAN and -EPROTONOSUPPORT from the records that were last read. */
int backup_file_refuse(const struct backup_file *file, int err, struct error *error);

/* On a terminal, says how much has been done. */
void backup_file_show_progress(const struct backup_file *file, const char *done, bool finished);
void backup_file_cleanup(struct backup_file *file);
