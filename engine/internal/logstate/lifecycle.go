// Package logstate is the replicated state of one log and the rules that change it.
package logstate

import "github.com/tlogfs/tlogfs/engine/errcode"

// Phase is a log's place in its life cycle. It only ever rises.
type Phase uint8

// The phases.
const (
	Open Phase = iota
	Closed
	Archiving
	Archived
	Deleted
)

func (p Phase) String() string {
	return [...]string{"open", "closed", "archiving", "archived", "deleted"}[min(p, Deleted)]
}

// Action is something that the life cycle allows in some phases only.
type Action uint8

// The actions.
const (
	Use Action = iota // read, export, or change attributes, pointers or locks
	Append
	AddWriteBit
	Close
	Rotate
	Archive
	FinishArchive
	Trim
	Delete
)

// outcome is the next phase, or the refusal.
type outcome struct {
	next    Phase
	refusal errcode.Code
}

func to(next Phase) outcome           { return outcome{next: next} }
func no(refusal errcode.Code) outcome { return outcome{refusal: refusal} }

// lifeCycle is every transition there is. A deleted log refuses everything.
var lifeCycle = [...]struct {
	verb string
	from [Deleted]outcome // open, closed, archiving, archived
}{
	Use:           {"use", [...]outcome{to(Open), to(Closed), to(Archiving), to(Archived)}},
	Append:        {"append to", [...]outcome{to(Open), no(errcode.Closed), no(errcode.Closed), no(errcode.Closed)}},
	AddWriteBit:   {"add a write bit to", [...]outcome{to(Open), no(errcode.Closed), no(errcode.Closed), no(errcode.Closed)}},
	Close:         {"close", [...]outcome{to(Closed), to(Closed), to(Archiving), to(Archived)}},
	Rotate:        {"rotate", [...]outcome{to(Closed), to(Closed), to(Archiving), to(Archived)}},
	Archive:       {"archive", [...]outcome{no(errcode.Busy), to(Archiving), to(Archiving), no(errcode.Already)}},
	FinishArchive: {"finish archiving", [...]outcome{no(errcode.Invalid), no(errcode.Invalid), to(Archived), no(errcode.Already)}},
	Trim:          {"trim", [...]outcome{to(Open), to(Closed), no(errcode.Busy), no(errcode.Busy)}},
	Delete:        {"delete", [...]outcome{to(Deleted), to(Deleted), no(errcode.Busy), to(Deleted)}},
}

// ErrDeleted is what any use of a deleted log gives.
var ErrDeleted = errcode.Deleted.New("the log has been deleted")

// After returns the phase that an action leads to, or why it is refused.
func (p Phase) After(action Action) (Phase, error) {
	if p >= Deleted {
		return p, ErrDeleted
	}
	row := &lifeCycle[action]
	if refusal := row.from[p].refusal; refusal != 0 {
		return p, refusal.New("cannot %s a log that is %s", row.verb, p)
	}
	return row.from[p].next, nil
}

// Allows returns nil if the action is allowed in this phase.
func (p Phase) Allows(action Action) error {
	_, err := p.After(action)
	return err
}
