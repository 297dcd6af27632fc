package cluster

import "encoding/json"

// The types in this file are the JSON that the program documents. They are
// declared apart from the product's own, so that a test notices a renamed key.

// Status is a log's status attribute.
type Status struct {
	ID          uint64            `json:"id"`
	State       string            `json:"state"`
	First       uint64            `json:"first"`
	Next        uint64            `json:"next"`
	BaseOffset  uint64            `json:"base-offset"`
	Size        uint64            `json:"size"`
	Leader      string            `json:"leader"`
	Nodes       []string          `json:"nodes"`
	CloseReason string            `json:"close-reason"`
	ArchivedTo  string            `json:"archived-to"`
	Error       string            `json:"error"`
	Segments    int               `json:"segments"`
	DiskBytes   int64             `json:"disk-bytes"`
	Replicas    []ReplicaStatus   `json:"replicas"`
	Settings    map[string]string `json:"settings"`
	Pointers    []PointerStatus   `json:"pointers"`
	Readers     *ReadersStatus    `json:"readers"`
	Archive     *CopyStatus       `json:"archive"`
	Exports     []CopyStatus      `json:"exports"`
}

// ReplicaStatus is one replica as its leader sees it.
type ReplicaStatus struct {
	Node string `json:"node"`
	Role string `json:"role"`
	Up   bool   `json:"up"`
	Lag  uint64 `json:"lag"`
}

// PointerStatus is a named pointer.
type PointerStatus struct {
	Name      string `json:"name"`
	Record    uint64 `json:"record"`
	Lag       uint64 `json:"lag"`
	HeldBytes uint64 `json:"held-bytes"`
	Overtaken bool   `json:"overtaken"`
}

// ReadersStatus sums up the open readers of a log.
type ReadersStatus struct {
	Count   int    `json:"count"`
	Slowest uint64 `json:"slowest"`
}

// CopyStatus is the progress of an archive or an export.
type CopyStatus struct {
	ID          uint64 `json:"id"`
	State       string `json:"state"`
	Destination string `json:"destination"`
	URL         string `json:"url"`
	First       uint64 `json:"first"`
	Next        uint64 `json:"next"`
	CopiedBytes uint64 `json:"copied-bytes"`
	TotalBytes  uint64 `json:"total-bytes"`
	Error       string `json:"error"`
}

// Member is one element of `tlogfs node ls --json`.
type Member struct {
	Name      string `json:"name"`
	State     string `json:"state"`
	Health    string `json:"health"`
	Catalogue string `json:"catalogue"`
	Replicas  int    `json:"replicas"`
	Self      bool   `json:"self"`
	// Version is the highest cluster version that the member's build knows, or 0 if that is not known.
	Version int    `json:"version"`
	Build   string `json:"build"`
}

// StatusOf returns the status attribute of a log.
func StatusOf(path string) (Status, error) {
	return decode[Status](GetAttr(path, "status"))
}

// Members returns the cluster's members as this node sees them.
func (n *Node) Members() ([]Member, error) {
	return decode[[]Member](n.CLI("node", "ls", "--json"))
}

func decode[T any](text string, err error) (T, error) {
	var value T
	if err == nil {
		err = json.Unmarshal([]byte(text), &value)
	}
	return value, err
}
