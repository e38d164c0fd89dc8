#include "oss/drive.h"

#include "proto/drive.h"

Sheen__Drive *drive_report(struct ost *ost)
{
	static const struct drive_counts none;

	return drive_describe(ost->drive, ost->settings->oss_drive_interval,
			      ost->store ? store_drive_counts(ost->store) : &none);
}
