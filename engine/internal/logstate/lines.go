package logstate

import (
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/tlog"
)

// mustEndLine reports whether an append would be joined to another writer's unfinished line.
// An append that names its own place, or copies another log, is taken as it is.
func (s *State) mustEndLine(c *Conditions) bool {
	return s.OpenLine != 0 && (c == nil || c.Stream != s.OpenLine && c.Offset == nil && c.Next == nil && !c.KeepTimes)
}

// withNewline returns an append's payload with one more record before its own, which is only a newline.
// The record that ends mid-line has been committed and cannot change, and nor may the bytes of the new ones.
func withNewline(r *request.Request, c *Conditions) ([]byte, error) {
	var first tlog.Run
	if _, err := first.Decode(r.Runs); err != nil {
		return nil, err
	}
	newline := tlog.Run{Node: first.Node, UID: first.UID}
	newline.Add([]byte("\n"))
	conditions := Conditions{}
	if c != nil {
		conditions = *c
	}
	conditions.EndsLine = true
	payload := request.Payload(&r.Header, conditions.Encode(), newline.EncodedBytes()+len(r.Runs))
	return append(tlog.AppendRun(payload, &newline), r.Runs...), nil
}
