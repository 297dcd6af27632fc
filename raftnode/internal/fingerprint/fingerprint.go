// Package fingerprint tells whether two replicas of a group hold the same history.
//
// Raft takes entries with the same index and term to be the same, and a leader to have all that is committed.
// Both fail once a voter has been put back in time, and Raft then joins one history to the other without a word.
package fingerprint

import (
	"hash/crc32"

	"github.com/tlogfs/tlogfs/tlog"
)

// Fingerprint stands for one entry. The zero value says that nothing is known. It travels between nodes.
type Fingerprint struct {
	_           struct{} `cbor:",toarray"`
	Index, Term uint64
	// Sum is the checksum of the entry's data, if HasSum says that it could be read.
	Sum    uint32
	HasSum bool
}

// Take returns the fingerprint of the entry at index, or of the last durable one if the log ends sooner. It reads the disk.
func Take(log *tlog.Log, index uint64) Fingerprint {
	start, end := log.Bounds()
	index = min(index, max(end.Index, 1)-1)
	term := log.Term(index)
	if term == 0 {
		return Fingerprint{}
	}
	f := Fingerprint{Index: index, Term: term}
	if index == start.Index { // Each founder encodes the first checkpoint itself, perhaps with another build.
		return f
	}
	// The log may have been cut or trimmed meanwhile.
	if entries, err := log.Entries(index, index+1, 1); err == nil && entries[0].Index == index && entries[0].Term == term {
		f.Sum, f.HasSum = crc32.ChecksumIEEE(entries[0].Data), true
	}
	return f
}

// Contradicts reports whether two logs are known to have different entries at one index.
func (f Fingerprint) Contradicts(other Fingerprint) bool {
	return f.Index != 0 && f.Index == other.Index && (f.Term != other.Term || f.HasSum && other.HasSum && f.Sum != other.Sum)
}

// Confirms reports whether two logs have the same entry, as far as can be told.
func (f Fingerprint) Confirms(other Fingerprint) bool {
	return f.Index != 0 && f.Index == other.Index && !f.Contradicts(other)
}
