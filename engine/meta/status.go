package meta

import (
	"time"

	"github.com/tlogfs/tlogfs/tlog"
)

// Status describes a log in full. As JSON it is the status attribute.
type Status struct {
	ID          tlog.ID  `json:"id"`
	State       string   `json:"state"`
	First       uint64   `json:"first"`
	Next        uint64   `json:"next"`
	BaseOffset  uint64   `json:"base-offset"`
	Size        uint64   `json:"size"`
	Leader      string   `json:"leader"`
	Nodes       []string `json:"nodes"`
	CloseReason string   `json:"close-reason,omitempty"`
	ArchivedTo  string   `json:"archived-to,omitempty"`
	Error       string   `json:"error,omitempty"`
	// Digest is the SHA-256 of a closed log's bytes, and Seal vouches for its archive and those before it. Both are in hex.
	Digest string `json:"digest,omitempty"`
	Seal   string `json:"seal,omitempty"`
	// Segments and DiskBytes are the leader's.
	Segments  int               `json:"segments"`
	DiskBytes int64             `json:"disk-bytes"`
	Replicas  []ReplicaStatus   `json:"replicas"`
	Settings  map[string]string `json:"settings"`
	Pointers  []PointerStatus   `json:"pointers"`
	// Readers are the open ones, on all nodes, taken together.
	Readers *ReadersStatus `json:"readers,omitempty"`
	Archive *CopyStatus    `json:"archive,omitempty"`
	Exports []CopyStatus   `json:"exports"`
	// Series is set for a log that has been rotated, or has taken the place of one.
	Series *SeriesStatus `json:"series,omitempty"`
	// Shortened says that pointers, exports and parts were left out to fit in an attribute.
	Shortened bool `json:"shortened,omitempty"`
}

// A status lists this many of the oldest logs of a series, and of the newest.
const OldestPartsListed, NewestPartsListed = 3, 9

// SeriesStatus describes the logs that rotation has made of one. All but Newest is set only in the status of that log.
type SeriesStatus struct {
	// Newest is the path of the newest log.
	Newest string `json:"newest"`
	Logs   int    `json:"logs,omitempty"`
	// Missing counts the places between them where logs have been deleted.
	Missing int `json:"missing,omitempty"`
	// Parts has the oldest logs and the newest, in order. Unlisted counts those in between.
	Parts    []PartStatus `json:"parts,omitempty"`
	Unlisted int          `json:"unlisted,omitempty"`
}

// PartStatus is one log of a series.
type PartStatus struct {
	ID   tlog.ID `json:"id"`
	Path string  `json:"path"`
	// State is unknown if the log did not answer, or is not the caller's to inspect.
	State string `json:"state"`
	First uint64 `json:"first"`
	Next  uint64 `json:"next"`
	Size  uint64 `json:"size"`
	// FirstTime and LastTime enclose the commit times of its records.
	FirstTime time.Time `json:"first-time,omitzero"`
	LastTime  time.Time `json:"last-time,omitzero"`
	// Its records are on Nodes, or in the archive.
	Nodes      []string `json:"nodes,omitempty"`
	ArchivedTo string   `json:"archived-to,omitempty"`
}

// ReplicaStatus is one replica as the leader sees it.
type ReplicaStatus struct {
	Node string `json:"node"`
	Role string `json:"role"` // leader, follower or learner
	Up   bool   `json:"up"`
	Lag  uint64 `json:"lag"` // in Raft entries
}

// PointerStatus is a named pointer and what it holds back.
type PointerStatus struct {
	Name      string `json:"name"`
	Record    uint64 `json:"record"`
	Lag       uint64 `json:"lag"`
	HeldBytes uint64 `json:"held-bytes"`
	// Overtaken says that the hard cap has removed records it had not read.
	Overtaken bool `json:"overtaken,omitempty"`
}

// ReadersStatus is the open readers of a log, but for those that have lapsed.
type ReadersStatus struct {
	Count   int    `json:"count"`
	Slowest uint64 `json:"slowest"` // the first record that one of them holds
	// Holding names the readers, the slowest first, and at most 64.
	Holding []Holder `json:"holding"`
}

// Holder is an open reader, and the first record that it holds.
type Holder struct {
	Host string `json:"host" cbor:"1,keyasint"`
	// PID is 0 if it is not known.
	PID    uint32 `json:"pid" cbor:"2,keyasint"`
	UID    uint32 `json:"uid" cbor:"3,keyasint"`
	Record uint64 `json:"record" cbor:"4,keyasint"`
}

// CopyStatus is the progress of an archive or an export.
type CopyStatus struct {
	ID          uint64 `json:"id"`
	State       string `json:"state"` // running, done or failed
	Destination string `json:"destination"`
	URL         string `json:"url,omitempty"`
	First       uint64 `json:"first"`
	Next        uint64 `json:"next"`
	CopiedBytes uint64 `json:"copied-bytes"`
	TotalBytes  uint64 `json:"total-bytes"`
	Error       string `json:"error,omitempty"`
}
