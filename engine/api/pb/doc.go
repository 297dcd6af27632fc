// Package pb is what the API's server and its clients share: the messages of
// tlogfs.proto, the error table, the escaping of names, and the limits.
package pb

//go:generate ../../../scripts/generate.sh

// The limits of the protocol.
const (
	// MaxRecordBytes is the largest record.
	MaxRecordBytes = 1_044_480
	// MaxBatchBytes bounds one batch: its records, their lengths, and about 100 bytes for each run.
	MaxBatchBytes = 4 << 20
	// MaxMessageBytes leaves room for a batch that is a little too large to be refused in plain words.
	MaxMessageBytes = 2 * MaxBatchBytes
	// MaxBatchEntries bounds the texts, records or runs in one request. A run may hold any number of records.
	MaxBatchEntries = 1 << 16
	// BatchWindow is how many of a producer's batches may be unanswered.
	BatchWindow = 8
)

// The sizes that both ends give gRPC. Its own, of 32 and 64 KiB, would stall a stream of large batches.
const (
	StreamWindowBytes = 2 << 20
	ConnWindowBytes   = 16 << 20
	BufferBytes       = 256 << 10
)
