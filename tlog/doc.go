// Package tlog stores many logs on one disk. It does no networking.
//
// A log is a sequence of entries, which are its Raft log. An entry holds a command, which this package does
// not interpret, and any number of runs of records. Entries are stored in segment files as checksummed
// frames. A new segment begins at every checkpoint entry, so all replicas of a log have the same segments.
// The last segment is live and takes the writes. The others are sealed, and are opened read-only on demand.
//
// A Point is a place between two entries, expressed as entry index, record number, byte offset, time and file
// position. The index has two levels: the Point at which each segment starts, and a sparse list of Points
// within each segment. Both are kept in the table, which is the disk's key-value store.
//
// A large write is synced in its own segment. Small writes of all logs share the syncs of a write-ahead
// journal, and reach their segments at the next flush. A flush also saves each log's row in the table, after
// which the journal's space can be reused. docs/disk-format.md specifies the formats.
//
// The owner of a log is the code that writes to it, which is a Raft group.
//
// # Lock order
//
// Locks are taken in this order: Log.writing, Store.committing, the owner's lock (through the function given
// to Log.SetSnapshotter), Log.mu, room.measuring, Store.mu. The first two are held across syncs. journal.mu and fileCache.mu
// are leaves. Log.Queue never blocks on Log.writing, so the owner may call it under its own lock.
package tlog
