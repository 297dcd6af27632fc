// Package pb is what the API's server and its clients share: the messages of
// tlogfs.proto, the error table, the escaping of names, and the limits.
package pb

import "github.com/tlogfs/tlogfs/tlog/packed"

//go:generate ../../../scripts/generate.sh

// The limits of the protocol.
const (
	// MaxRecordBytes is the largest record.
	MaxRecordBytes = packed.MaxRecordBytes
	// MaxBatchBytes bounds one batch: its records, their lengths, and about 100 bytes for each run.
	MaxBatchBytes = 4 << 20
	// MaxMessageBytes bounds a gRPC message. It exceeds MaxBatchBytes so that a batch that is slightly too
	// large reaches the server, whose error is clearer than gRPC's.
	MaxMessageBytes = 2 * MaxBatchBytes
	// MaxBatchEntries bounds the texts, records or runs in one request. A run may hold any number of records.
	MaxBatchEntries = 1 << 16
	// BatchWindow is how many batches a producer may have in flight.
	BatchWindow = 8
)

// Both ends configure gRPC with these sizes. Its defaults of 32 and 64 KiB would stall a stream of large
// batches.
const (
	StreamWindowBytes = 2 << 20
	ConnWindowBytes   = 16 << 20
	BufferBytes       = 256 << 10
)
