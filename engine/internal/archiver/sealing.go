package archiver

import (
	"crypto/rand"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/series"
)

// newSealing returns what a job fixes before it writes. An export is chained to nothing, and never expires.
func newSealing(p series.Part, job *logstate.Job) *logstate.Sealing {
	s := &logstate.Sealing{}
	if !job.Archive {
		return s
	}
	rand.Read(s.ExpiryKey[:])
	s.Series = uint64(p.Series())
	if p.State.Chain != nil {
		s.Chain = *p.State.Chain
	}
	return s
}

// describeSealing adds a job's sealing to the description of its archive, which is to lie in a location.
func describeSealing(d *archive.Description, job *logstate.Job, in archive.Location) {
	s := job.Sealing
	d.Sealed = true
	d.Job = job.ID
	d.Series = s.Series
	d.Break = archive.Break(s.Chain.Break)
	if l := s.Chain.Previous; l != nil {
		d.Previous = archive.Link{Seal: l.Seal, Name: l.Name, EndRecord: l.EndRecord, LastTime: l.LastTime, Expiry: l.Expiry}
		if in.Child(l.Name).String() != l.URL {
			d.Previous.Elsewhere = l.URL
		}
	}
}

// lastTime is that of the series' last record up to the end of a closed log, which may have none of its own.
func lastTime(state *logstate.State) int64 {
	if state.Origin == nil {
		return state.LastTime
	}
	return max(state.LastTime, state.Origin.Time)
}

// changeSealing gives a sealed job a changed copy of its sealing, because the log's state may share the old one.
func changeSealing(job *logstate.Job, change func(*logstate.Sealing)) {
	if job.Sealing != nil {
		job.Sealing = new(*job.Sealing)
		change(job.Sealing)
	}
}
