package rollback

import (
	"fmt"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// An incident is shown for this long. The data that was set aside stays until the operator deletes it.
	incidentLife = 24 * time.Hour
	maxIncidents = 256
)

// Incident is the finding that a node's history cannot be trusted.
type Incident struct {
	Node string `cbor:"1,keyasint"`
	Disk string `cbor:"2,keyasint"`
	At   int64  `cbor:"3,keyasint"` // in Unix nanoseconds
	// Entry, unless it is 0, is where the node's replica of Log disagreed with others. Otherwise the node was put back in time.
	Log   tlog.ID `cbor:"4,keyasint,omitempty"`
	Entry uint64  `cbor:"5,keyasint,omitempty"`
}

// IsConflict reports whether two committed histories were found.
func (i Incident) IsConflict() bool { return i.Entry != 0 }

// Cause says what was found.
func (i Incident) Cause() string {
	if !i.IsConflict() {
		return i.Node + " was put back from an earlier copy of its data directory"
	}
	what := fmt.Sprint("log ", i.Log)
	if i.Log == 0 {
		what = "the catalogue"
	}
	return fmt.Sprintf("%s had committed another history of %s than the other replicas, at entry %d", i.Node, what, i.Entry)
}

func (i Incident) String() string {
	text := time.Unix(0, i.At).UTC().Format(time.RFC3339) + ": " + i.Cause()
	if i.IsConflict() {
		return text + "; acknowledged changes may now be only in the data that " + i.Node + " has set aside"
	}
	return text + "; it sets that aside and joins again"
}

func (i Incident) expired(now time.Time) bool { return now.Sub(time.Unix(0, i.At)) > incidentLife }

// Report records an incident and has the other nodes told, unless it is known or old. A conflict that this node has lost condemns it.
func (l *Ledger) Report(incident Incident) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.report(incident)
}

func (l *Ledger) report(incident Incident) {
	now := l.config.Clock()
	l.row.Incidents = slices.DeleteFunc(l.row.Incidents, func(i Incident) bool { return i.expired(now) })
	known := slices.ContainsFunc(l.row.Incidents, func(i Incident) bool {
		return i.Disk == incident.Disk && i.Log == incident.Log && i.IsConflict() == incident.IsConflict()
	})
	if incident.IsConflict() && incident.Disk == l.config.Disk {
		l.condemn(&Verdict{Incident: incident})
	}
	if known || incident.expired(now) || len(l.row.Incidents) >= maxIncidents {
		return
	}
	if incident.IsConflict() {
		l.config.Logger.Error("committed histories disagree, so one node sets its data aside and joins again", "cause", incident.Cause())
	} else if incident.Disk != l.config.Disk {
		l.config.Logger.Warn("a node went back in time", "cause", incident.Cause())
	}
	l.row.Incidents = append(l.row.Incidents, incident)
	l.unsaved, l.untold = true, true
	l.due.Raise()
}

// Incidents returns those of the last day, in the order in which this node heard of them.
func (l *Ledger) Incidents() []Incident {
	if l == nil { // A node with no network has no ledger.
		return nil
	}
	now := l.config.Clock()
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.row.Incidents), func(i Incident) bool { return i.expired(now) })
}

// Warning returns a conflict, that of the log itself if there is one, or "". Any conflict concerns every log,
// because the node that gave way took all its replicas with it, compared or not.
func (l *Ledger) Warning(log tlog.ID) (text string) {
	for _, incident := range l.Incidents() {
		if incident.IsConflict() && (incident.Log == log || text == "") {
			text = incident.String()
		}
	}
	return text
}
