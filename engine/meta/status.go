package meta

import "github.com/tlogfs/tlogfs/tlog"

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
	// Shortened says that pointers and exports were left out to fit in an attribute.
	Shortened bool `json:"shortened,omitempty"`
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
