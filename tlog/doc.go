// Package tlog stores many logs on one disk. It knows no network.
//
// A log is a sequence of entries, which are its Raft log. An entry holds a
// command, opaque here, and any number of runs of records. Entries lie in
// segment files as checksummed frames. A segment begins at every checkpoint
// entry, so the replicas of a log have the same segments, and the last one is
// live; the others are sealed, and opened read-only when needed.
//
// A Point is a place between two entries, in every unit at once. The first
// index level is the Point at which each segment starts, the second a sparse
// list of Points within a segment. Both are kept in the disk's table.
//
// A large write is made durable in its own segment. Small writes of all logs
// share the syncs of a journal, and reach their segments at the next flush,
// which also saves each log's row in the table and so frees the journal.
//
// Locks are taken in this order: Log.writing, Store.committing, the owner's
// lock (through Log.SetSnapshotter), Log.mu, Store.mu. The first two are held
// across syncs. Log.Queue only tries for Log.writing, so the owner may call it
// under its own lock. docs/disk-format.md draws the bytes.
package tlog
